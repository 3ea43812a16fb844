"""An image at the sizes that registration works at."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medengine import Array, CaseFailed, Grid, Image, Labels, ops
from medengine_registration.fields import along_axes, gaussian, sample

# Scanners fill the corners outside their field of view with a value far below air's.
AIR_HU, PADDING_HU = -1024, -1500
MASK_MARGIN_MM = 5.0
MIN_SLICES = 4
SLAB_VOXELS = 1 << 23
# The blur, as a standard deviation in voxels, that an image is taken to have and is given when shrunk.
BLUR = 0.5


@dataclass(frozen=True)
class Layer:
    grid: Grid
    values: Tensor
    """(1, z, y, x), scaled so that nearly all lie within a range of 1."""
    known: Tensor
    """(1, z, y, x): 1 where the values count and 0 where they do not."""

    def values_at(self, points: Tensor, size: tuple[int, ...]) -> Tensor:
        return sample(self.values, self.grid, points, size)[0]

    def known_at(self, points: Tensor, size: tuple[int, ...]) -> Tensor:
        return sample(self.known, self.grid, points, size, padding="zeros")[0]


def region(image: Image, mask: Labels | None, role: str) -> Image:
    """The part of an image that is to be matched."""
    if min(image.grid.shape) < MIN_SLICES:
        raise CaseFailed("too_thin", f"the {role} image has fewer than {MIN_SLICES} voxels along one axis")
    if mask is None:
        return image.upright()
    if (box := mask.nonzero_box()) is not None:
        margin = np.array([[-1], [1]]) * (2 * MASK_MARGIN_MM + MIN_SLICES * image.grid.spacing_mm.max())
        part = image[image.grid.box_around(mask.grid[box].bounds_mm + margin)]
        if min(part.grid.shape) >= MIN_SLICES:
            return part.upright()
    raise CaseFailed("empty_mask", f"the {role} mask covers nothing of the {role} image")


class Pyramid:
    def __init__(self, image: Image, mask: Labels | None, voxel_mm: float, device: torch.device) -> None:
        sparse = image.array[tuple(slice(None, None, size // 48 + 1) for size in image.grid.shape)]
        lowest = image.array.min()
        padded = (
            lowest <= PADDING_HU and np.mean(sparse == lowest) > 1e-3 and np.mean(sparse < PADDING_HU) < 0.9
        )
        low, high = np.percentile(np.maximum(sparse, AIR_HU) if padded else sparse, (0.5, 99.5))
        span = (high - low) or (float(image.array.max()) - float(lowest)) or 1.0
        self.grid, matrices = _shrinkers(image.grid, image.grid.spacing_mm, voxel_mm)
        self._resolution = np.maximum(image.grid.spacing_mm, voxel_mm)
        self._values = _shrunk(image.array, matrices, device, AIR_HU if padded else None).sub_(low).div_(span)
        self._padding = _shrunk(image.array < PADDING_HU, matrices, device) if padded else None
        self._mask = None
        if mask is not None:
            inside = ops.resample(Image(mask.array != 0, mask.grid), self.grid, antialias=True)
            self._mask = torch.from_numpy(inside.array).to(device)
        self._layers: dict[float, Layer] = {}

    def at(self, voxel_mm: float) -> Layer:
        if voxel_mm not in self._layers:
            grid, matrices = _shrinkers(self.grid, self._resolution, voxel_mm)
            values = along_axes(self._values, matrices)
            known = torch.ones_like(values)
            if self._padding is not None:
                known *= (
                    along_axes(self._padding, _shrinkers(self.grid, 0 * self._resolution, voxel_mm, 2)[1])
                    < 0.02
                )
            if self._mask is not None:
                widen = max(1, MASK_MARGIN_MM / voxel_mm)
                known *= (
                    along_axes(self._mask, _shrinkers(self.grid, 0 * self._resolution, voxel_mm, widen)[1])
                    > 0.05
                )
            self._layers[voxel_mm] = Layer(grid, values[None], known[None])
        return self._layers[voxel_mm]


def _shrinkers(
    grid: Grid, resolution_mm: Array, voxel_mm: float, widen: float = 1
) -> tuple[Grid, list[Array | None]]:
    """A grid with voxels of at most `voxel_mm`, and for each axis the Gaussian matrix that leads to it."""
    matrices: list[Array | None] = []
    move, shape = np.eye(4), []
    for axis, (size, spacing) in enumerate(zip(grid.shape, grid.spacing_mm, strict=True)):
        stride = max(int(voxel_mm / spacing + 0.01), 1)
        count = -(-size // stride)
        move[axis, axis], move[axis, 3] = stride, (size - 1 - (count - 1) * stride) / 2
        sigma = widen * BLUR * np.sqrt(max(voxel_mm**2 - resolution_mm[axis] ** 2, 0)) / spacing
        places = move[axis, 3] + stride * np.arange(count)
        matrices.append(gaussian(size, places, max(sigma, 0.3)) if sigma > 0.3 or stride > 1 else None)
        shape.append(count)
    return Grid(tuple(shape), grid.affine @ move), matrices


def _shrunk(
    array: Array, matrices: list[Array | None], device: torch.device, floor: float | None = None
) -> Tensor:
    """Slab by slab, so that a large scan is never held as floats."""
    slabs = []
    for slab in np.array_split(array, min(array.size // SLAB_VOXELS + 1, len(array))):
        values = torch.from_numpy(np.array(slab, np.float32, order="C")).to(device)
        slabs.append(along_axes(values if floor is None else values.clamp_(min=floor), [None, *matrices[1:]]))
    return along_axes(torch.cat(slabs), [matrices[0], None, None])
