"""A mask as a smooth field whose 0.5 level is its wall, between voxels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from medengine._native import sweep as native
from medengine.grid import Array, Grid
from medengine.image import Image, Labels
from medengine.runtime import usable_cores

LEVEL = 0.5
SIGMA_VOXELS = 1.3
WIDER = 1.4
# The rest of the shift offsets the ripple that is left, whose crests a longest diameter picks.
CANCELLED = 0.68
# Trilinear sampling blurs by this variance, in voxels squared. It counts as part of each Gaussian.
TRILINEAR_VARIANCE = 1 / 6
THICK_SLICE_MM = 3.0


@dataclass(frozen=True, eq=False)
class Surface:
    field: Image
    """Contiguous float32 around the mask, and zero along its faces."""
    extent: Grid
    """The mask's own grid. A wall that runs along one of its faces is a cut, not a wall."""

    @classmethod
    def of(cls, mask: Image | Surface, threads: int | None = None, extent: Grid | None = None) -> Surface:
        """From probabilities, or from a boolean or integer mask, whose non-zero voxels are inside.

        `extent` is the whole image's grid, if `mask` was cropped from it.
        """
        if isinstance(mask, Surface):
            return mask
        soft = mask.array.dtype.kind == "f" and not isinstance(mask, Labels)
        box = (Image(mask.array > LEVEL, mask.grid) if soft else mask).nonzero_box(margin=3)
        if box is None:
            raise ValueError("the mask is empty")
        part = mask[box]
        array = np.zeros(np.add(part.grid.shape, 4), np.float32)
        array[2:-2, 2:-2, 2:-2] = np.nan_to_num(part.array).clip(0, 1) if soft else part.array != 0
        _smooth(array, part.grid.spacing_mm, threads or usable_cores())
        array[[0, -1]] = array[:, [0, -1]] = array[:, :, [0, -1]] = 0
        affine = part.grid.affine.copy()
        affine[:3, 3] = part.grid.to_world((-2, -2, -2))
        return cls(Image(array, Grid(array.shape, affine)), extent or mask.grid)


def _smooth(array: Array, spacing_mm: Array, threads: int) -> None:
    """Remove the voxels' steps in place, without shrinking the vessel.

    A Gaussian moves a curved wall inwards by its variance times the curvature. In this difference of two
    Gaussians the two shifts all but cancel, whichever way the wall faces.
    """
    sigmas = SIGMA_VOXELS * np.clip(THICK_SLICE_MM / spacing_mm, 0.5, 1)
    wide, share = array.copy(), CANCELLED / (WIDER - 1)
    native.filter(array, [_gaussian(sigma, np.cbrt(1 + share)) for sigma in sigmas], threads)
    native.filter(wide, [_gaussian(WIDER * sigma, np.cbrt(share)) for sigma in sigmas], threads)
    array -= wide


def _gaussian(sigma: float, total: float) -> list[float]:
    reach = int(np.ceil(3.5 * sigma))
    weights = np.exp(-0.5 * np.arange(-reach, reach + 1) ** 2 / (sigma**2 - TRILINEAR_VARIANCE))
    return list((weights * total / weights.sum()).tolist())
