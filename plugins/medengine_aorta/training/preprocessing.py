"""From a CT to what a network sees. A model's card holds these settings, so training and use agree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from medengine import Array, Grid, Image, Runtime, Settings, ops

if TYPE_CHECKING:
    from torch import Tensor

AIR_HU = -1000.0
DENSEST_HU = 1500.0

Spacing = Annotated[float, Field(ge=0.5, le=10)]


class Preprocessing(Settings):
    spacing_mm: tuple[Spacing, Spacing, Spacing] = (2.0, 2.0, 2.0)
    window_hu: tuple[float, float] = (-160.0, 240.0)
    full_range: bool = True
    """Whether a second channel holds all densities, compressed."""
    width_voxels: int | None = Field(default=None, ge=16, le=1024)
    """A fixed size of the axial crop; otherwise it is the chest's box."""

    slices: int = Field(default=256, ge=16, le=256)
    """The most that the network sees at once. One that was trained on slabs is run on slabs."""

    def grid(self, bounds_mm: Array) -> Grid:
        bounds = np.array(bounds_mm, float)
        if self.width_voxels:
            half = (self.width_voxels - 1) / 2 * np.array(self.spacing_mm[:0:-1])
            bounds[:, :2] = bounds[:, :2].mean(axis=0) + np.outer([-1, 1], half)
        return Grid.covering(bounds[0], bounds[1], self.spacing_mm)

    def channels(self, hu: Tensor) -> Tensor:
        """Hounsfield units (N, 1, ...) to the network's input (N, C, ...)."""
        import torch

        low, high = self.window_hu
        window = (hu.clamp(low, high) - (low + high) / 2) / ((high - low) / 4)
        if not self.full_range:
            return window
        return torch.cat([window, torch.asinh(hu.clamp(AIR_HU, DENSEST_HU) / 200) / 1.5], dim=1)


def resample_ct(ct: Image, grid: Grid, runtime: Runtime) -> Image:
    return ops.resample(
        ct, grid, fill=AIR_HU, antialias=True, threads=runtime.threads, device=runtime.kernel_device
    )
