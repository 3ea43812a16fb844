"""Continuous refinement: Gauss-Newton steps on local correlation, with a penalty that lets organs slide."""

import torch
from torch import Tensor

from medengine_registration import _kernels
from medengine_registration.descriptors import NOISE_VARIANCE
from medengine_registration.fields import Field
from medengine_registration.midway import View

# A window counts by |r| / (1 + BEST_MATCH - r^2): the slope of a Gaussian's mutual information, capped.
BEST_MATCH = 0.2
# The weights of the first and second differences between control points.
STRETCH_WEIGHT, BEND_WEIGHT = 0.03, 0.15
SLIDING_STRAIN = 0.15
DAMPING = 0.003
SOLVER_STEPS = 20
# Where the 3 x 3 matrix's entries are among the kernel's six.
SYMMETRIC = [0, 3, 5, 3, 1, 4, 5, 4, 2]


def refine(view: View, half: Field, smoothness: float, steps: int) -> Field:
    half = half.on(view.nodes)
    weight = torch.logical_and(*view.known(half)).float()
    for _ in range(steps):
        a, b = view.values(half)
        curvature, force, trust = _image_terms(a, b, weight, view.spacing)
        # From fixed to moving, in voxels.
        whole = 2 * half.bends(trust.square().clamp(max=1)) / view.voxel_mm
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


def _image_terms(a: Tensor, b: Tensor, weight: Tensor, spacing: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each window counts by how well it matches, so that noise and what only one image shows count little."""
    found = windows(a, b, weight, spacing)
    trust = found[10] * found[9].abs() / (1 + BEST_MATCH - found[9].square())
    curvature = (found[SYMMETRIC] * trust).unflatten(0, (3, 3))
    for axis in range(3):
        curvature[axis, axis] += DAMPING
    return curvature, found[6:9] * trust, trust


class Penalty:
    """Stretching and bending. Links that `field` already strains hard give way, as at the pleura."""

    def __init__(self, field: Tensor, spacing: int, smoothness: float) -> None:
        self.stiffness, self.diagonal = [], torch.zeros_like(field[0])
        for axis in range(3):
            strain = field.diff(dim=axis + 1).square().sum(dim=0) / (spacing * SLIDING_STRAIN) ** 2
            self.stiffness.append((1 + strain).rsqrt())
            for end in (0, 1):
                self.diagonal.narrow(axis, end, field.shape[axis + 1] - 1).add_(self.stiffness[-1])
        self.stretch, self.bend = smoothness * STRETCH_WEIGHT, smoothness * BEND_WEIGHT
        self.diagonal = self.stretch * self.diagonal + self.bend * self.diagonal.square() * 7 / 6

    def gradient(self, field: Tensor) -> Tensor:
        first = self._laplacian(field)
        return self._laplacian(first).mul_(self.bend).add_(first, alpha=self.stretch)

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
