"""Where voxels lie. World coordinates are LPS millimetres (x, y, z); array indices are z, y, x."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]

SAME_PLACE_MM = 1e-3


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape and one 4 x 4 matrix from a voxel's index (z, y, x, 1) to its centre in LPS mm (x, y, z, 1).

    The matrix may rotate, flip and shear. Everything else is derived from it.
    """

    shape: tuple[int, ...]
    affine: Array

    def __post_init__(self) -> None:
        affine = np.array(self.affine, dtype=np.float64)
        if len(self.shape) != 3 or affine.shape != (4, 4):
            raise ValueError(f"a grid needs 3 sizes and a 4 x 4 matrix, not {self.shape} and {affine.shape}")
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise ValueError(f"a grid's matrix must be finite and invertible, not {affine[:3].tolist()}")
        affine.flags.writeable = False
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", affine)

    @classmethod
    def upright(cls, shape: tuple[int, ...], spacing_mm: ArrayLike, origin_mm: ArrayLike = 0.0) -> Grid:
        """Axes z, y, x run to the head, back and left. Spacing is z, y, x; the origin is a world point."""
        affine = np.eye(4)
        affine[:3, :3] = np.diag(np.broadcast_to(np.asarray(spacing_mm, float), 3))[::-1]
        affine[:3, 3] = origin_mm
        return cls(shape, affine)

    @classmethod
    def covering(cls, low_mm: ArrayLike, high_mm: ArrayLike, spacing_mm: ArrayLike) -> Grid:
        """The smallest upright grid, centred on a world box, whose voxel centres span it."""
        low, high = np.asarray(low_mm, float), np.asarray(high_mm, float)
        step = np.broadcast_to(np.asarray(spacing_mm, float), 3)[::-1]
        steps = np.ceil((high - low) / step - 1e-4).astype(int)
        return cls.upright(tuple(steps[::-1] + 1), spacing_mm, (low + high - steps * step) / 2)

    @property
    def spacing_mm(self) -> Array:
        """The step along array axes z, y, x."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_volume_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def corners_mm(self) -> Array:
        """The centres (8, 3) of the corner voxels, in the order of their indices."""
        return self.to_world(list(itertools.product(*[(0, size - 1) for size in self.shape])))

    def centres_mm(self) -> Array:
        """The centre (z, y, x, 3) of every voxel."""
        return self.to_world(np.moveaxis(np.indices(self.shape), 0, -1))

    @property
    def bounds_mm(self) -> Array:
        """The lowest and highest world corner (2, 3) of the box around the voxel centres."""
        corners = self.corners_mm
        return np.stack([corners.min(axis=0), corners.max(axis=0)])

    def to_world(self, index: ArrayLike) -> Array:
        """Indices (..., 3) as z, y, x to LPS points (..., 3)."""
        return np.asarray(index, float) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: ArrayLike) -> Array:
        """LPS points (..., 3) to fractional indices (..., 3) as z, y, x."""
        return (np.asarray(points_mm, float) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def contains(self, points_mm: ArrayLike) -> Array:
        index = self.to_index(points_mm)
        return np.asarray(((index >= -0.5) & (index <= np.subtract(self.shape, 0.5))).all(axis=-1))

    def box_around(self, bounds_mm: ArrayLike) -> Box:
        """The slices that hold every voxel within a world box (2, 3). They are empty if it lies outside."""
        index = self.to_index(list(itertools.product(*np.asarray(bounds_mm, float).T)))
        low = np.clip(np.floor(index.min(axis=0)), 0, self.shape).astype(int)
        high = np.clip(np.ceil(index.max(axis=0)) + 1, 0, self.shape).astype(int)
        return tuple(slice(int(a), int(b)) for a, b in zip(low, high, strict=True))

    def __getitem__(self, box: Box) -> Grid:
        """The grid of `array[box]`; steps, also negative ones, are allowed."""
        axes = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        move = np.diag([*(axis.step for axis in axes), 1.0])
        move[:3, 3] = [axis.start for axis in axes]
        return Grid(tuple(len(axis) for axis in axes), self.affine @ move)

    def matches(self, other: Grid) -> bool:
        """Whether every voxel of the two grids lies in the same place."""
        corners = list(itertools.product(*[(0, size) for size in self.shape]))
        apart = np.abs(self.to_world(corners) - other.to_world(corners)).max()
        return self.shape == other.shape and bool(apart < SAME_PLACE_MM)

    def overlaps(self, other: Grid) -> bool:
        ours, theirs = self.bounds_mm, other.bounds_mm
        return bool((np.maximum(ours[0], theirs[0]) <= np.minimum(ours[1], theirs[1])).all())

    def describe_extent(self) -> str:
        spans = zip("xyz", *self.bounds_mm, strict=True)
        return ", ".join(f"{axis} {low:.0f} to {high:.0f}" for axis, low, high in spans) + " mm"
