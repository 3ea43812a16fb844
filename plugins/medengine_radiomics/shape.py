"""PyRadiomics' shape features without its comparison of every pair of surface points.

Its mesh has a piece in each cell of 2 x 2 x 2 voxels, so area and volume are sums over the 256 kinds of cell.
The values of each kind come from PyRadiomics itself.
"""

import itertools
from typing import Any

import numpy as np
from radiomics import cShape
from radiomics.shape import RadiomicsShape
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from medengine import Array, Image, io

CORNERS = list(itertools.product((0, 1), repeat=3))


class Shape(RadiomicsShape):
    """Takes a boolean mask on an upright grid, cropped to its box."""

    def __init__(self, mask: Image) -> None:
        self._inside, self.pixelSpacing = np.pad(mask.array, 1), mask.grid.spacing_mm
        super().__init__(*[io.to_sitk(mask)] * 2)

    def _initSegmentBasedCalculation(self) -> None:
        inside, spacing = self._inside, self.pixelSpacing
        self.labelledVoxelCoordinates: Any = np.nonzero(inside)
        self.SurfaceArea, self.Volume = area_and_volume(inside, spacing)
        self.diameters = diameters(inside, spacing)
        spread = np.cov(np.multiply(self.labelledVoxelCoordinates, spacing[:, None]), bias=True)
        self.eigenValues = np.linalg.eigvalsh(spread).clip(min=0)


def area_and_volume(inside: Array, spacing: Array) -> tuple[float, float]:
    kinds = _kinds(inside)
    places = np.argwhere((kinds > 0) & (kinds < 255))
    areas, volumes, slopes = _cell_values(spacing)
    found = kinds[tuple(places.T)]
    return float(areas[found].sum()), float(volumes[found].sum() + (slopes[found] * places).sum())


def _kinds(inside: Array) -> Array:
    """For each cell, a bit for each of its corners that is inside."""
    kinds = np.zeros(np.subtract(inside.shape, 1), np.uint8)
    for bit, corner in enumerate(CORNERS):
        box = tuple(slice(at, at + size) for at, size in zip(corner, kinds.shape, strict=True))
        kinds |= inside[box].view(np.uint8) << bit
    return kinds


def _cell_values(spacing: Array) -> tuple[Array, Array, Array]:
    """Each kind's area, the volume of its cone to the origin, and how that grows with the cell's index."""
    cells = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").reshape(-1, 2, 2, 2)
    areas, volumes = np.transpose([cShape.calculate_coefficients(cell, spacing)[:2] for cell in cells])
    slopes = np.zeros((256, 3))
    for axis in range(3):
        moved = np.insert(cells, 0, 0, axis + 1)
        for kind, pair in enumerate(moved):
            slopes[kind, axis] = cShape.calculate_coefficients(pair, spacing)[1] - volumes[_kinds(pair)].sum()
    return areas, volumes, slopes


def diameters(inside: Array, spacing: Array) -> list[float]:
    """The longest distances between the mesh's vertices: within planes across z, y and x, and in space."""
    # A vertex lies between a voxel inside and one outside. In half voxels its place is whole.
    halves = np.concatenate(
        [2 * np.argwhere(np.diff(inside, axis=axis)) + np.eye(3, dtype=int)[axis] for axis in range(3)]
    )
    points, outermost = halves * spacing / 2, np.stack([_outermost(halves, axis) for axis in range(3)])
    found = []
    for axis in range(3):
        kept = np.delete(outermost, axis, 0).all(axis=0)
        planes, candidates = halves[kept, axis], points[kept]
        found.append(max(pdist(candidates[planes == at]).max(initial=0) for at in np.unique(planes)))
    candidates = points[outermost.all(axis=0)]
    return [*found, pdist(candidates[ConvexHull(candidates).vertices]).max()]


def _outermost(places: Array, axis: int) -> Array:
    """Which are the first or last of their line along an axis. No other can end a longest distance."""
    across, along = np.delete(places, axis, 1), places[:, axis]
    lines = across[:, 0] * (across[:, 1].max() + 1) + across[:, 1]
    low, high = np.full(lines.max() + 1, along.max()), np.zeros(lines.max() + 1, int)
    np.minimum.at(low, lines, along)
    np.maximum.at(high, lines, along)
    return np.asarray((along == low[lines]) | (along == high[lines]))
