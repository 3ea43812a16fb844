"""Tensors on grids. Points and vectors here are (3, z, y, x) in millimetres, with components z, y, x."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medengine import Array, Grid, ops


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

    def affine_part(self, weights: Tensor, rounds: int = 1) -> tuple[Tensor, Tensor]:
        """The 3 x 3 slope and the vectors of the nearest affine field. Further rounds discount outliers."""
        points = self.points().flatten(1)
        points = (points - points.mean(dim=1, keepdim=True)) / self.step_mm
        basis = torch.cat([points, torch.ones_like(points[:1])]).double()
        vectors, given = self.vectors.flatten(1).double(), weights.flatten() + 1e-6
        trust = given
        for _ in range(rounds):
            weighted = basis * trust
            fit = torch.linalg.solve(weighted @ basis.T, weighted @ vectors.T).T
            misses = (fit @ basis - vectors).square().sum(dim=0)
            trust = given / (1 + misses / (0.5 * (misses * trust).sum() / trust.sum() + 1e-6))
        return (fit[:, :3] / self.step_mm).float(), (fit @ basis).float().view_as(self.vectors)


def determinant(m: Tensor) -> Tensor:
    """Of matrices (3, 3, ...)."""
    return (m[0] * torch.linalg.cross(m[1], m[2], dim=0)).sum(dim=0)
