"""Continuous refinement: Gauss-Newton steps on local correlation, with a penalty that lets organs slide."""

import torch
from torch import Tensor

from medengine_registration import _kernels
from medengine_registration.fields import Field
from medengine_registration.midway import View

NOISE_VARIANCE = 0.003**2
BEST_MATCH = 0.05
STRETCH_WEIGHT = 0.05
BEND_WEIGHT = 0.2
SLIDING_STRAIN = 0.1
DAMPING = 0.003
SOLVER_STEPS = 16
POWER = 2
SYMMETRIC = [0, 3, 5, 3, 1, 4, 5, 4, 2]


def refine(view: View, half: Field, smoothness: float, steps: int, mode: str = "linear") -> Field:
    half = half.on(view.nodes)
    weight = torch.logical_and(*view.known(half)).float()
    slope = half.affine_part(view.at_nodes(weight))[0]
    for _ in range(steps):
        curvature, force = _image_terms(*view.values(half, mode), weight, view.spacing)
        # The whole displacement from fixed to moving, in voxels, less its affine part.
        whole = 2 * (half.vectors - (slope @ half.points().flatten(1)).view_as(force)) / view.voxel_mm
        penalty = Penalty(whole, view.spacing, smoothness)
        step = _solve(curvature, penalty, force - penalty.gradient(whole))
        step /= step.square().sum(dim=0).sqrt().clamp(min=1)
        half = Field(half.grid, half.vectors + step * (view.voxel_mm / 2))
    return half


def windows(a: Tensor, b: Tensor, weight: Tensor, spacing: int) -> Tensor:
    """The eleven values of csrc/deeds/windows.h at every `spacing`th voxel."""
    out = a.new_empty(11, *((size - 1) // spacing + 1 for size in a.shape))
    dense = [part.contiguous() for part in (a, b, weight, out)]
    where = (a.get_device(), torch.cuda.current_stream(a.device).cuda_stream) if a.is_cuda else (-1, 0)
    addresses = [part.data_ptr() for part in dense]
    _kernels.windows(addresses, list(a.shape), spacing, NOISE_VARIANCE, torch.get_num_threads(), *where)
    return out


def _image_terms(a: Tensor, b: Tensor, weight: Tensor, spacing: int) -> tuple[Tensor, Tensor]:
    """Each window counts by how well it matches, so that noise and what only one image shows count little."""
    found = windows(a, b, weight, spacing)
    trust = found[10] * found[9].abs() ** POWER / (1 + BEST_MATCH - found[9].square())
    curvature = (found[SYMMETRIC] * trust).unflatten(0, (3, 3))
    for axis in range(3):
        curvature[axis, axis] += DAMPING
    return curvature, found[6:9] * trust


class Penalty:
    """A quadratic bound, at `field`, on a cost that grows with the square of small strains and linearly with
    large ones."""

    def __init__(self, field: Tensor, spacing: int, smoothness: float) -> None:
        self.stiffness, self.diagonal = [], torch.zeros_like(field[0])
        for axis in range(3):
            strain = field.diff(dim=axis + 1).square().sum(dim=0) / (spacing * SLIDING_STRAIN) ** 2
            self.stiffness.append((1 + strain).rsqrt())
            for end in (0, 1):
                self.diagonal.narrow(axis, end, field.shape[axis + 1] - 1).add_(self.stiffness[-1])
        self.stretch = smoothness * STRETCH_WEIGHT * 9 / spacing**2
        self.bend = smoothness * BEND_WEIGHT * 81 / spacing**4
        self.diagonal = self.stretch * self.diagonal + self.bend * self.diagonal.square() * 7 / 6

    def gradient(self, field: Tensor) -> Tensor:
        first = self._laplacian(field)
        return (
            self._laplacian(first).mul_(self.bend).add_(first, alpha=self.stretch)
            if self.bend
            else first * self.stretch
        )

    def _laplacian(self, field: Tensor) -> Tensor:
        out = torch.zeros_like(field)
        for axis, stiffness in enumerate(self.stiffness, start=1):
            pull = field.diff(dim=axis).mul_(stiffness)
            out.narrow(axis, 0, pull.shape[axis]).sub_(pull)
            out.narrow(axis, 1, pull.shape[axis]).add_(pull)
        return out


def _solve(curvature: Tensor, penalty: Penalty, force: Tensor) -> Tensor:
    """Preconditioned conjugate gradients on `(curvature + penalty) step = force`."""
    scale = 1 / (torch.stack([curvature[axis, axis] for axis in range(3)]) + penalty.diagonal)
    step, residual, direction = torch.zeros_like(force), force, force * scale
    size = _dot(residual, direction)
    for _ in range(SOLVER_STEPS):
        response = penalty.gradient(direction)
        for axis in range(3):
            response.addcmul_(curvature[:, axis], direction[axis])
        length = size / _dot(direction, response)
        step.addcmul_(direction, length)
        residual.addcmul_(response, -length)
        scaled = residual * scale
        size, before = _dot(residual, scaled), size
        direction = scaled.addcmul_(direction, size / before)
    return step


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a.flatten(), b.flatten()) + 1e-20
