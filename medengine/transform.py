"""What a registration returns, and what can be done with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from medengine.grid import Array, Grid
from medengine.image import Image, Labels
from medengine.ops._resample import displaced
from medengine.result import Flag

AnyImage = TypeVar("AnyImage", bound=Image)

# Small enough for a slab's temporaries to stay in the cache.
SLAB_VOXELS = 1 << 19
NEWTON_STEPS = 40
SOLVED_MM = 0.01
MAX_FOLDING_PERCENT = 0.1


@dataclass(frozen=True, eq=False)
class Transform:
    """Fixed to moving: the point `p` of the fixed image lies at `p + displacement(p)` in the moving one.

    The displacement is trilinear between the voxel centres of `grid` and keeps its edge value beyond them.
    """

    grid: Grid
    displacement_mm: Array
    """(z, y, x, 3) vectors in LPS millimetres on `grid`, which may be coarser than the fixed image."""
    values: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[Flag, ...] = ()
    inverse: Transform | None = None
    """Moving to fixed, from a method that finds it."""

    def __post_init__(self) -> None:
        vectors = np.require(self.displacement_mm, np.float32, ["C", "W"])
        if vectors.shape != (*self.grid.shape, 3):
            raise ValueError(f"a field on a grid of {self.grid.shape} cannot have the shape {vectors.shape}")
        if not np.isfinite(vectors).all():
            raise ValueError("a displacement field must be finite")
        object.__setattr__(self, "displacement_mm", vectors)

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, grid: Grid) -> Transform:
        """A 4 x 4 matrix from fixed to moving LPS points, exact on `grid`. `np.eye(4)` moves nothing."""
        low, high = grid.bounds_mm + np.array([[-1], [1]]) * grid.spacing_mm.max()
        corners = Grid.upright((2, 2, 2), (high - low)[::-1], low)
        points, affine = corners.centres_mm(), np.asarray(matrix, float)
        return cls(corners, points @ affine[:3, :3].T + affine[:3, 3] - points)

    def on(self, grid: Grid) -> Transform:
        """The same transform with its field sampled on another grid."""
        if grid.matches(self.grid):
            return self
        vectors = np.empty((*grid.shape, 3), np.float32)
        for box in _slabs(grid):
            vectors[box] = np.moveaxis(
                self._sample(np.moveaxis(self.displacement_mm, -1, 0), grid[box]), 0, -1
            )
        return replace(self, grid=grid, displacement_mm=vectors)

    def slabs_on(self, grid: Grid, threads: int | None = None) -> Iterator[Array]:
        """The field on `grid` a few slices at a time: all of its x, then of its y, then of its z."""
        for component in np.moveaxis(self.displacement_mm, -1, 0):
            values = np.ascontiguousarray(component)[None]
            for box in _slabs(grid):
                yield self._sample(values, grid[box], threads)[0]

    def warp(self, image: AnyImage, grid: Grid, *, fill: float = 0.0, threads: int | None = None) -> AnyImage:
        """The moving `image` on a `grid` in the fixed space: nearest for `Labels`, else trilinear float32.

        As in ITK, the image ends half a voxel past its outer voxel centres; beyond that lies `fill`.
        """
        labels = isinstance(image, Labels)
        dtype = image.array.dtype if labels else np.dtype(np.float32)
        voxels = np.require(image.array, dtype, ["C", "A"])[None]
        to_voxels = np.linalg.inv(image.grid.affine[:3, :3]).astype(np.float32)
        moves = (to_voxels @ self.displacement_mm.reshape(-1, 3).T).reshape(3, *self.grid.shape)
        out = np.empty(grid.shape, dtype)
        for box in _slabs(grid):
            part = grid[box]
            shift = self._sample(moves, part, threads)
            _add_shift_between(image.grid, part, shift)
            out[box] = displaced(voxels, shift, part.shape, labels, threads)[0]
            out[box][_leaves(shift, image.grid.shape)] = fill
        return replace(image, array=out, grid=grid)

    def to_moving(self, points_mm: ArrayLike) -> Array:
        """Where LPS points (..., 3) of the fixed image lie in the moving one."""
        from scipy.ndimage import map_coordinates

        points = np.asarray(points_mm, float)
        index = self.grid.to_index(points).reshape(-1, 3).T
        parts = np.moveaxis(self.displacement_mm, -1, 0)
        vectors = [map_coordinates(part, index, float, order=1, mode="nearest") for part in parts]
        return points + np.stack(vectors, axis=-1).reshape(points.shape)

    def to_fixed(self, points_mm: ArrayLike) -> Array:
        """Where LPS points (..., 3) of the moving image lie in the fixed one; NaN where none is found."""
        targets = np.asarray(points_mm, float).reshape(-1, 3)
        points = self.inverse.to_moving(targets) if self.inverse else self._affine_guess(targets)
        misses, reach = targets - self.to_moving(points), np.ones((len(points), 1))
        for _ in range(NEWTON_STEPS):
            if not (open_ := np.flatnonzero(np.linalg.norm(misses, axis=1) > SOLVED_MM / 10)).size:
                break
            trial = points[open_] + reach[open_] * self._newton_step(points[open_], misses[open_])
            miss = targets[open_] - self.to_moving(trial)
            better = np.linalg.norm(miss, axis=1) < np.linalg.norm(misses[open_], axis=1)
            points[open_[better]], misses[open_[better]] = trial[better], miss[better]
            reach[open_] = np.where(better[:, None], 1, reach[open_] / 2)
        points[~(np.linalg.norm(misses, axis=1) <= SOLVED_MM)] = np.nan
        return points.reshape(np.shape(points_mm))

    def inverted(self, grid: Grid) -> Transform:
        """Moving to fixed on a `grid` in the moving space. Without `inverse` each voxel is solved for."""
        if self.inverse:
            return self.inverse.on(grid)
        centres = grid.centres_mm()
        vectors = self.to_fixed(centres) - centres
        if np.isnan(vectors).any():
            raise ValueError("the transform folds, so it has no inverse")
        return Transform(grid, vectors, inverse=self)

    def jacobian(self) -> Image:
        """The moving volume per fixed volume on `grid`, by central differences. At 0 or less it folds."""
        out = np.empty(self.grid.shape, np.float32)
        axes = self.grid.affine[:3, :3].astype(np.float32)
        for rows, *_ in _slabs(self.grid):
            first = max(rows.start - 1, 0)
            part = self.displacement_mm[first : rows.stop + 1]
            z, y, x = (
                (np.gradient(part, axis=axis) if part.shape[axis] > 1 else 0 * part) + axes[:, axis]
                for axis in range(3)
            )
            volume = np.einsum("...i,...i", z, np.cross(y, x)) / np.linalg.det(axes)
            out[rows] = volume[rows.start - first : rows.stop - first]
        return Image(out, self.grid)

    def checked(self) -> Transform:
        """The transform with the range of its Jacobian in `values`, and a flag if it folds."""
        if "folding_percent" in self.values:
            return self
        volume = self.jacobian().array
        percent = 100 * float(np.mean(volume <= 0))
        found = {"folding_percent": percent, "min_jacobian": volume.min(), "max_jacobian": volume.max()}
        message = f"the registration folds over itself in {percent:.2g}% of the image"
        flags = (Flag("folding", message),) if percent >= MAX_FOLDING_PERCENT else ()
        values = {**self.values, **{key: float(value) for key, value in found.items()}}
        return replace(self, values=values, flags=self.flags + flags)

    def _sample(self, values: Array, grid: Grid, threads: int | None = None) -> Array:
        """`values` (C, z, y, x) on the transform's grid, at the voxels of `grid`."""
        corners = grid.corners_mm
        shift = (self.grid.to_index(corners) - grid.to_index(corners).round()).T.reshape(3, 2, 2, 2)
        knots = shift[:, *(slice(min(size, 2)) for size in grid.shape)].astype(np.float32, order="C")
        return displaced(values, knots, grid.shape, False, threads)

    def _affine_guess(self, targets: Array) -> Array:
        sparse = self.grid[tuple(slice(None, None, size // 8 + 1) for size in self.grid.shape)].centres_mm()
        points = sparse.reshape(-1, 3)
        moved = self.to_moving(points)
        back = np.linalg.lstsq(moved - moved.mean(axis=0), points - moved - (points - moved).mean(axis=0))[0]
        return np.asarray(targets + (targets - moved.mean(axis=0)) @ back + (points - moved).mean(axis=0))

    def _newton_step(self, points: Array, misses: Array) -> Array:
        nudges = np.eye(3) * SOLVED_MM
        slopes = (self.to_moving(points[:, None] + nudges) - self.to_moving(points)[:, None]) / SOLVED_MM
        normal = slopes @ slopes.transpose(0, 2, 1) + 1e-6 * np.eye(3)
        return np.asarray(np.linalg.solve(normal, slopes @ misses[..., None])[..., 0])


def _slabs(grid: Grid) -> Iterator[tuple[slice, ...]]:
    """Boxes of whole slices, which bound the memory that a large grid takes."""
    slices = max(SLAB_VOXELS // (grid.shape[1] * grid.shape[2]), 1)
    for first in range(0, grid.shape[0], slices):
        yield slice(first, first + slices), slice(None), slice(None)


def _add_shift_between(source: Grid, target: Grid, shift: Array) -> None:
    """Adds to `shift` (3, z, y, x) how far each voxel's index in `source` is from that in `target`."""
    matrix = np.linalg.solve(source.affine, target.affine)[:3] - np.eye(3, 4)
    z, y, x = np.ix_(*map(np.arange, target.shape))
    for part, (along_z, along_y, along_x, start) in zip(shift, matrix, strict=True):
        for ramp in (start + along_z * z + along_y * y, along_x * x):
            if ramp.any():
                part += ramp.astype(np.float32)


def _leaves(shift: Array, shape: tuple[int, ...]) -> Array:
    """Where a shift (3, z, y, x) in voxels points past the edge of an image."""
    outside = np.zeros(shift.shape[1:], bool)
    indices: tuple[Array, ...] = np.indices(shift.shape[1:], np.float32, sparse=True)
    for part, index, size in zip(shift, indices, shape, strict=True):
        outside |= part < -0.5 - index
        outside |= part >= size - 0.5 - index
    return outside
