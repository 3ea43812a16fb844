"""The prostate's part of the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from medengine import Array, Grid, Image, Result, Segmentation, learning, ops, report
from medengine_prostate.findings import spoken
from medengine_prostate.preprocessing import middle_mm, slice_grid

PIXELS = 256
OPACITY = 0.7
# Those of the outlines of labels 2 and 3.
COLOURS = {"non_aggressive": (0, 200, 255), "aggressive": (255, 70, 110)}


def sections(result: Result, images: Mapping[str, Image], found: Segmentation) -> Iterator[report.Section]:
    if (lesions := result.tables.get("lesions")) is not None:
        yield report.Section(
            "Lesions", report.table(lesions) if len(lesions["lesion"]) else "None was found."
        )
    yield report.Section("Slices", _slices(result, images, found))
    if rows := [{"sequence": name.upper(), **one} for name, one in result.measurements["alignment"].items()]:
        yield report.Section("Alignment to T2", report.table(learning.columns(rows)))


def _slices(result: Result, images: Mapping[str, Image], found: Segmentation) -> str:
    grid = _view(found)
    labels = ops.resample(found.labels, grid).array
    greys = {name: _grey(ops.resample(image, grid).array, labels) for name, image in images.items()}
    maps = {name: np.nan_to_num(ops.resample(one, grid).array) for name, one in found.probabilities.items()}
    points = [lesion["point_mm"] for lesion in result.measurements["lesions"] or ()]
    homes = np.rint(grid.to_index(np.reshape(points, (-1, 3)))[:, 0])
    slices = []
    for z in np.flatnonzero(labels.any(axis=(1, 2))):
        pictures = {"heat": _heat(greys["t2"][z], labels[z], {name: one[z] for name, one in maps.items()})}
        pictures |= {name: report.outline(grey[z], labels[z]) for name, grey in greys.items()}
        place = f"z {middle_mm(grid[z : z + 1, :, :])[2]:.0f} mm"
        caption = ", ".join([place, *(f"lesion {index + 1}" for index in np.flatnonzero(homes == z))])
        slices.append((caption, {view: report.data_url(pixels) for view, pixels in pictures.items()}))
    views = {"heat": "Heat maps over T2"} | {name: name.upper() for name in images}
    colours = {spoken(name): COLOURS[name] for name in maps}
    return report.render("medengine_prostate", "slices.html", slices=slices, views=views, colours=colours)


def _view(found: Segmentation) -> Grid:
    grid = found.labels.upright().grid
    side_mm = np.multiply(grid.shape, grid.spacing_mm)[1:].min()
    gland = found.labels.upright()
    widest = np.multiply(gland[gland.nonzero_box() or ()].grid.shape, grid.spacing_mm)[1:].max()
    return slice_grid(gland, middle_mm(grid), (PIXELS, PIXELS), max(side_mm, widest + 10) / PIXELS)


def _grey(values: Array, labels: Array) -> Array:
    return report.grey(values, 0, 1.2 * np.percentile(values[labels > 0], 99.5))


def _heat(grey: Array, labels: Array, maps: Mapping[str, Array]) -> Array:
    plain = report.outline(grey, np.minimum(labels, 1))
    tint = sum(OPACITY * one[..., None] * (np.array(COLOURS[name]) - plain) for name, one in maps.items())
    return np.asarray(np.clip(plain + tint, 0, 255), np.uint8)
