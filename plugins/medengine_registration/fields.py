"""Tensors on grids. Points and vectors here are (3, z, y, x) in millimetres, with components z, y, x."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medengine import Array, Grid, ops

SLOPE_PRIOR = 0.1


def tensor(values: Array, like: Tensor) -> Tensor:
    return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32, device=like.device)


def lattice(matrix: Array, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """`matrix` (3, 4) times (z, y, x, 1), at each index of `shape`."""
    z, y, x = (tensor(np.outer(matrix[:, axis], np.arange(size)), like) for axis, size in enumerate(shape))
    return (z + tensor(matrix[:, 3:], like))[:, :, None, None] + y[:, None, :, None] + x[:, None, None, :]


def centres(grid: Grid, like: Tensor) -> Tensor:
    return lattice(grid.affine[2::-1], grid.shape, like)


def times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (matrix @ vectors.flatten(1)).view(-1, *vectors.shape[1:])


def sample(
    values: Tensor, grid: Grid, points: Tensor, size: tuple[int, ...] | None = None, **options: str
) -> Tensor:
    """`values` (C, z, y, x) on `grid`, read at `points`, or at `size` voxels spread evenly between them."""
    knots = points.shape[1:]
    size = size or tuple(knots)
    to_index = np.linalg.inv(grid.affine)[:3]
    strides = np.diag([(full - 1) / max(count - 1, 1) for full, count in zip(size, knots, strict=True)])
    shift = times(tensor(to_index[:, 2::-1], points), points)
    shift += lattice(np.c_[-strides, to_index[:, 3]], knots, points)
    return ops.warp(values[None], shift[None], size=size, **{"padding": "border"} | options)[0]  # type: ignore[arg-type]


@dataclass(frozen=True)
class Field:
    """Vectors on an upright grid of equal steps, trilinear within it and constant beyond."""

    grid: Grid
    vectors: Tensor

    @property
    def step_mm(self) -> float:
        return float(self.grid.spacing_mm[0])

    def points(self) -> Tensor:
        return centres(self.grid, self.vectors)

    def at(self, points: Tensor) -> Tensor:
        return sample(self.vectors, self.grid, points)

    def on(self, grid: Grid) -> Field:
        return Field(grid, self.at(centres(grid, self.vectors)))

    def slopes(self) -> Tensor:
        """(component, axis, z, y, x), by central differences."""
        return torch.stack(torch.gradient(self.vectors, spacing=self.step_mm, dim=(1, 2, 3)), dim=1)

    def fit(self, weights: Tensor, rounds: int = 1) -> Affine:
        """The nearest affine field. Further rounds discount outliers."""
        points, vectors = self.points().flatten(1).double(), self.vectors.flatten(1).double()
        trust = given = weights.flatten().double() + 1e-6
        # Where the weight lies within a step or two, the slope is left open; this holds it at none.
        held = torch.eye(3, device=points.device) * SLOPE_PRIOR * self.step_mm**2
        for _ in range(rounds):
            shares = trust / trust.sum()
            centre, mean = points @ shares, vectors @ shares
            apart, moved = points - centre[:, None], vectors - mean[:, None]
            slope = torch.linalg.solve(apart * shares @ apart.T + held, apart * shares @ moved.T).T
            misses = (slope @ apart - moved).square().sum(dim=0)
            trust = given / (1 + misses / (0.5 * misses @ shares + 1e-6))
        return Affine(slope.float(), centre.float().view(3, 1, 1, 1), mean.float().view(3, 1, 1, 1))

    def bends(self, weights: Tensor) -> Tensor:
        """What is left without the overall shift, rotation and scale, which no penalty should resist."""
        return self.vectors - self.fit(weights).without_shear().at(self.points())


@dataclass(frozen=True)
class Affine:
    slope: Tensor
    centre: Tensor
    mean: Tensor

    def at(self, points: Tensor) -> Tensor:
        return times(self.slope, points - self.centre) + self.mean

    def without_shear(self) -> Affine:
        scale = torch.diag(self.slope.diagonal().mean().expand(3))
        return Affine((self.slope - self.slope.T) / 2 + scale, self.centre, self.mean)


def determinant(m: Tensor) -> Tensor:
    """Of matrices (3, 3, ...)."""
    return (m[0] * torch.linalg.cross(m[1], m[2], dim=0)).sum(dim=0)


def gaussian(size: int, places: Array, sigma: float) -> Array:
    """The matrix that takes `size` voxels to their Gaussian means around `places`."""
    weights = np.exp(-0.5 * ((np.arange(size) - places[:, None]) / sigma) ** 2)
    weights[weights < 1e-6] = 0
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def along_axes(values: Tensor, matrices: Sequence[Array | None]) -> Tensor:
    """`values` (..., z, y, x) with a matrix applied along each axis. This beats convolution on a CPU."""
    z, y, x = (None if matrix is None else tensor(matrix, values) for matrix in matrices)
    values = values if z is None else (z @ values.flatten(-2)).unflatten(-1, values.shape[-2:])
    values = values if y is None else y @ values
    return values if x is None else values @ x.T


def blurred(values: Tensor, sigmas: Sequence[float] | Array) -> Tensor:
    sides = zip(values.shape[-3:], sigmas, strict=True)
    return along_axes(values, [gaussian(size, np.arange(size), sigma) for size, sigma in sides])
