"""A sample while it is being made, and the soft shapes that are painted into it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from medengine import Array

EDGE_MM = 0.45


@dataclass
class Patch:
    hu: Tensor
    distance_mm: Tensor
    """To the aorta's wall, negative inside. Where the scan was stretched, so was this."""
    branches: Tensor
    """(3, z, y, x): each one's share of a voxel."""
    spacing_mm: Array
    blood_hu: float
    random: np.random.Generator
    aneurysm: tuple[Array, float] | None = None
    """Its centre in the patch and its radius, in mm."""

    @property
    def contrast(self) -> bool:
        return self.blood_hu > 110

    def axes_mm(self) -> tuple[Tensor, ...]:
        """z, y and x of the voxels, shaped to broadcast."""
        steps = zip(self.hu.shape, self.spacing_mm, ((-1, 1, 1), (1, -1, 1), (1, 1, -1)), strict=True)
        return tuple((torch.arange(n, device=self.hu.device) * float(mm)).view(to) for n, mm, to in steps)

    def squared_mm(self, centre_mm: Array, stretch: Array | tuple[float, ...] = (1, 1, 1)) -> Tensor:
        parts = zip(self.axes_mm(), centre_mm, stretch, strict=True)
        z, y, x = (((axis - float(at)) / float(by)).square() for axis, at, by in parts)
        return z + y + x

    def lumps(self, size_mm: float) -> Tensor:
        """Smooth noise with a standard deviation of about 1."""
        shape = [int(n * mm / size_mm) + 2 for n, mm in zip(self.hu.shape, self.spacing_mm, strict=True)]
        return upsample(torch.randn(1, *shape, device=self.hu.device) * 1.8, self.hu.shape)[0]

    def noise(self, deviation: float) -> Tensor:
        return torch.randn_like(self.hu) * deviation

    def wall_point(self) -> tuple[Array, Array] | None:
        """A random point of the wall and the outward direction there, if the patch holds any."""
        inner = self.distance_mm[2:-2:2, 2:-2:2, 2:-2:2]
        if not len(found := (inner.abs() < 1).nonzero()):
            return None
        z, y, x = index = found[self.random.integers(len(found))].cpu().numpy() * 2 + 2
        around = self.distance_mm[z - 1 : z + 2, y - 1 : y + 2, x - 1 : x + 2].cpu().numpy()
        normal = np.array([slope.mean() for slope in np.gradient(around, *self.spacing_mm)])
        return index * self.spacing_mm, normal / (np.linalg.norm(normal) + 1e-6)

    def target(self) -> Tensor:
        """(5, z, y, x): the share of background, aorta and each branch."""
        aorta = within(self.distance_mm)
        branches = self.branches * ((1 - aorta) / self.branches.sum(0).clamp(min=1e-6)).clamp(max=1)
        return torch.cat([(1 - aorta - branches.sum(0)).clamp(min=0)[None], aorta[None], branches])


def within(distance_mm: Tensor, edge_mm: float = EDGE_MM) -> Tensor:
    """The share of a voxel that lies inside a shape, from its signed distance."""
    return torch.sigmoid((distance_mm * (-1 / edge_mm)).clamp_(-20, 20))


def upsample(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """(C, z, y, x) to another size, trilinearly with the corners kept: one small product for each axis."""
    for size in shape:
        identity = torch.eye(field.shape[1], device=field.device)[None]
        weights = functional.interpolate(identity, size, mode="linear", align_corners=True)[0]
        field = field.movedim(1, -1) @ weights
    return field
