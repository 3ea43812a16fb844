"""A tube whose true centreline and diameters are known, for phantoms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from medengine.curves import frames, lengths_along
from medengine.grid import Array, Grid

FAR_MM = 8.0
SEARCH_MM = 4.0


@dataclass(frozen=True, eq=False)
class Tube:
    """An ellipse swept along a curve, with flat ends. The points are evenly spaced, at most 1 mm apart."""

    points_mm: Array
    long_mm: Array
    """The ellipse's long diameter at each point."""
    short_mm: Array

    @property
    def s_mm(self) -> Array:
        return lengths_along(self.points_mm)

    def nearest(self, points_mm: Array) -> Array:
        """The index of the centreline point nearest to each of `points_mm`."""
        return np.asarray(KDTree(self.points_mm).query(points_mm)[1])

    def distance_mm(self, grid: Grid) -> Array:
        """About each voxel's distance from the wall: negative inside, exactly zero on it, at most FAR_MM."""
        index, guess = self._voxels_near(grid)
        points = grid.to_world(index)
        axes = frames(self.points_mm)
        step, last = self.s_mm[1], len(self.points_mm) - 1
        for _ in range(5):
            along = np.einsum("ni,ni->n", points - self.points_mm[guess], axes[guess, 0])
            guess = np.clip(guess + np.rint(0.8 * along / step).astype(int), 0, last)
        along, u, v = np.einsum("ni,nki->kn", points - self.points_mm[guess], axes[guess])
        at = guess + along / step
        a, b = (np.interp(at, np.arange(last + 1), size) / 2 for size in (self.long_mm, self.short_mm))
        wall = (np.hypot(u / a, v / b) - 1) * b
        ends = np.maximum(-at, at - last) * step
        distance = np.full(grid.shape, FAR_MM, np.float32)
        distance[tuple(index.T)] = np.minimum(np.maximum(wall, ends), FAR_MM)
        return distance

    def _voxels_near(self, grid: Grid) -> tuple[Array, Array]:
        """The voxels that may be near the wall, each with a centreline point close to its own."""
        reach = self.long_mm / 2 + FAR_MM
        box = grid.box_around([self.points_mm.min(0) - reach.max(), self.points_mm.max(0) + reach.max()])
        corner, size = np.array([(part.start, part.stop - part.start) for part in box]).T
        stride = np.maximum(SEARCH_MM // grid.spacing_mm, 1).astype(int)
        cells = np.argwhere(np.ones(-(-size // stride), bool)) * stride + corner
        apart, guess = KDTree(self.points_mm).query(grid.to_world(cells + (stride - 1) / 2))
        near = apart < reach[guess]
        index = (cells[near, None] + np.argwhere(np.ones(stride, bool))).reshape(-1, 3)
        inside = (index < grid.shape).all(axis=1)
        return index[inside], np.repeat(guess[near], stride.prod())[inside]
