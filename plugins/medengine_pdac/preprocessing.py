"""From scans to the networks' input, the same in training and in use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from medengine import Array, Grid, Image, Runtime, Settings, ops

if TYPE_CHECKING:
    from torch import Tensor

LOW_HU, HIGH_HU = -100, 240


class Preprocessing(Settings):
    """A model's card records it."""

    spacing_mm: float = Field(ge=0.25, le=8)
    patch_voxels: int = Field(ge=8, le=256)
    mean_hu: float
    """Of the training scans after clipping. A scan's own would change with its field of view."""
    sd_hu: float = Field(gt=0)

    def normalised(self, hu: Tensor) -> Tensor:
        return (hu - self.mean_hu) / self.sd_hu


def shared_grid(images: Iterable[Image], spacing_mm: float) -> Grid:
    """An upright grid over the part of the patient that all the images cover."""
    bounds = np.stack([image.grid.bounds_mm for image in images])
    return Grid.covering(bounds[:, 0].max(axis=0), bounds[:, 1].min(axis=0), spacing_mm)


def clipped(image: Image, grid: Grid, runtime: Runtime) -> Array:
    """Hounsfield units on `grid`, as float32 within the paper's window."""
    where = {"threads": runtime.threads, "device": runtime.kernel_device}
    hu = ops.resample(image, grid, fill=LOW_HU, antialias=True, **where).array  # type: ignore[arg-type]
    return np.clip(hu, LOW_HU, HIGH_HU, out=hu)
