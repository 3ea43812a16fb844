"""Calls PyRadiomics. It reads only a grid's spacing, so it gets arrays that are upright and free of shear."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from radiomics.featureextractor import RadiomicsFeatureExtractor

from medengine import Grid, Image, Labels, Missing, io, ops
from medengine_radiomics.shape import Shape

INTENSITY_CLASSES = ("firstorder", "glcm", "gldm", "glrlm", "glszm", "ngtdm")
# The texture matrices grow with the square of the grey levels, and their time with the cube.
MOST_GREY_LEVELS = 512
MOST_OUTSIDE = 0.01
RIGHT_ANGLE_COSINE = 1e-3
EMPTY = Missing("the label is empty")

Features = dict[str, float | Missing]


def shape_features(mask: Image) -> Features | Missing:
    if (box := mask.nonzero_box(margin=1)) is None:
        return EMPTY
    inside = _labels_on(mask[box], _square(mask[box].upright().grid))
    inside = inside[inside.nonzero_box() or (slice(1),) * 3]
    if min(inside.grid.shape) < 2:
        return Missing("the label is only one voxel thick, so PyRadiomics gives it no shape")
    with _quiet():
        found = Shape(
            Image(inside.array > 0, Grid.upright(inside.grid.shape, inside.grid.spacing_mm))
        ).execute()
    return _values({f"shape_{name}": value for name, value in found.items()})


def intensity_features(mask: Image, scan: Image, bin_width: float) -> Features | Missing:
    """On the scan's own voxels, since interpolation changes texture. Only a sheared scan is resampled."""
    if (box := mask.nonzero_box(margin=1)) is None:
        return EMPTY
    mask = mask[box]
    if scan.grid.contains(mask.grid.to_world(np.argwhere(mask.array))).mean() < 1 - MOST_OUTSIDE:
        return Missing("the label reaches beyond the image")
    part = scan[scan.grid.box_around(mask.grid.bounds_mm)].upright()
    grid = _square(part.grid)
    inside = _labels_on(mask, grid)
    if grid is not part.grid:
        part = ops.resample(part, grid, fill=np.nan)
        inside.array[np.isnan(part.array)] = 0
    if not (values := part.array[inside.array > 0].astype(float)).size:
        return Missing("the label holds none of the image's voxels")
    if (levels := np.ptp(values) / bin_width) > MOST_GREY_LEVELS:
        return Missing(
            f"it spans {levels:.0f} grey levels, over {MOST_GREY_LEVELS}; raise measurement.bin_width"
        )
    return _extract(Image(np.nan_to_num(part.array), grid), inside, bin_width)


def _square(grid: Grid) -> Grid:
    """The grid itself, or if it is sheared one with the same slices and right angles that covers it."""
    steps = grid.affine[:3, :3]
    directions = steps / grid.spacing_mm
    if np.abs(directions.T @ directions - np.eye(3)).max() < RIGHT_ANGLE_COSINE:
        return grid
    turn, lengths = np.linalg.qr(steps[:, ::-1])
    square = (turn * lengths.diagonal())[:, ::-1]
    reach = np.linalg.solve(square, steps) * np.subtract(grid.shape, 1)
    low, high = np.floor(reach.clip(max=0).sum(axis=1)), np.ceil(reach.clip(min=0).sum(axis=1))
    affine = np.eye(4)
    affine[:3] = np.column_stack([square, grid.affine[:3, 3] + square @ low])
    return Grid(tuple((high - low + 1).astype(int)), affine)


def _labels_on(mask: Image, grid: Grid) -> Labels:
    return ops.resample(Labels(mask.array.astype(np.uint8), mask.grid, {"inside": 1}), grid)


def _extract(image: Image, inside: Labels, bin_width: float) -> Features | Missing:
    grid = Grid.upright(inside.grid.shape, inside.grid.spacing_mm)
    with _quiet():
        extractor = RadiomicsFeatureExtractor(additionalInfo=False, binWidth=bin_width)
        extractor.disableAllFeatures()
        for name in INTENSITY_CLASSES:
            extractor.enableFeatureClassByName(name)
        try:
            found = extractor.execute(*(io.to_sitk(Image(one.array, grid)) for one in (image, inside)))
        except ValueError as error:
            return Missing(f"PyRadiomics refuses the label: {error}")
    return _values(found)


def _values(found: Mapping[str, Any]) -> Features:
    undefined = Missing("PyRadiomics gives no value for it")
    return {
        name.removeprefix("original_"): float(np.real(value)) if np.isfinite(value) else undefined
        for name, value in found.items()
    }


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyRadiomics logs each step, and prints a warning about its own GLCM on every call."""
    logger = logging.getLogger("radiomics")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
