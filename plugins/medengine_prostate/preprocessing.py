"""What the networks see: each scan's own slices, at pixels of a fixed size, scaled and equalised."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

import medengine
from medengine import Array, Grid, Image, Labels, ops

AnyImage = TypeVar("AnyImage", bound=Image)

SLICE_MM = 3.0
# How much of T2 is kept around the gland, and the side of the square that is kept of ADC and DWI.
SURROUNDINGS_MM = 15.0
WINDOW_MM = 160.0
CLAHE_TILE_MM = 40.0
CLAHE_LIMIT = 0.01
WHITE_PERCENTILE = 99.5
CROP_MARGIN_PIXELS = 10
HIGHEST_RATIO = 4.0


class Preprocessing(medengine.Settings):
    """A model's card records these."""

    field_mm: float = Field(128, ge=64, le=256, description="the side of the square that a gland net sees")
    gland_pixel_mm: float = Field(0.5, ge=0.25, le=4, description="the gland networks' pixel")
    patch_pixel_mm: float = Field(1, ge=0.25, le=4, description="the patch networks' pixel")
    ratios: bool = Field(
        False, description="the patch networks also see each sequence divided by its median in the gland"
    )

    def gland_view(self, image: Image, centre_mm: ArrayLike) -> Image:
        """A gland network's input: the field around a point, on every slice."""
        side = round(self.field_mm / self.gland_pixel_mm)
        grid = slice_grid(image, centre_mm, (side, side), self.gland_pixel_mm)
        values = ops.resample(image, grid, fill=math.nan, antialias=True).array
        # Diffusion scans have bright artefacts towards their edges, so white is set in the middle.
        middle = values[:, side // 4 : -side // 4, side // 4 : -side // 4]
        return Image(equalised(values, middle, self.gland_pixel_mm), grid)

    def patch_grid(self, gland: Image) -> Grid:
        """The gland's box, with a margin within the slices."""
        upright = gland.upright()
        part = upright[upright.nonzero_box() or ()]
        sides = np.multiply(part.grid.shape, part.grid.spacing_mm)[1:] / self.patch_pixel_mm
        rows, columns = np.ceil(sides - 1e-3).astype(int) + 2 * CROP_MARGIN_PIXELS
        return slice_grid(part, middle_mm(part.grid), (rows, columns), self.patch_pixel_mm)

    def patch_view(self, image: Image, gland: Labels) -> Array:
        """One sequence's channels (C, z, y, x) for the patch networks, on the grid of `gland`."""
        values = ops.resample(image, gland.grid, antialias=True).array
        channels = [equalised(values, values, self.patch_pixel_mm)]
        if self.ratios:
            known = values[(gland.array > 0) & (values > 0)]
            ratio = values / (np.median(known) if known.size else 1)
            channels.append(np.clip(ratio, 0, HIGHEST_RATIO) - 1)
        return np.stack(channels).astype(np.float32)

    def patch_channels(self, images: Mapping[str, Image], sequences: str) -> tuple[Array, Labels]:
        """The patch networks' input, and the gland on its grid. `images` holds the gland too."""
        gland = ops.resample(as_labels(images["gland"]), self.patch_grid(images["gland"]))
        return np.concatenate([self.patch_view(images[name], gland) for name in sequences.split("+")]), gland


def equalised(values: Array, reference: Array, pixel_mm: float) -> Array:
    """Scaled to [0, 1], then CLAHE. A tile spans all slices, so that they keep the same greys."""
    from skimage.exposure import equalize_adapthist

    known = reference[np.isfinite(reference)]
    low, high = np.percentile(known, (0, WHITE_PERCENTILE)) if known.size else (0, 0)
    if high <= low:
        return np.zeros(values.shape, np.float32)
    scaled = np.clip(np.nan_to_num((values - low) / (high - low)), 0, 1)
    tile = round(CLAHE_TILE_MM / pixel_mm)
    # With a row from each slice in turn, that is a problem in two dimensions.
    woven = scaled.transpose(1, 0, 2).reshape(-1, values.shape[2])
    flat = equalize_adapthist(woven, (tile * len(values), tile), CLAHE_LIMIT)
    unwoven = flat.reshape(values.shape[1], len(values), -1).transpose(1, 0, 2)
    return np.ascontiguousarray(unwoven, np.float32)


def slice_grid(image: Image, centre_mm: ArrayLike, shape: tuple[int, int], pixel_mm: float) -> Grid:
    """The image's slices, upright and joined if they are thin, with other pixels around a point."""
    grid = image.upright().grid
    joined = max(int(SLICE_MM / grid.spacing_mm[0] + 0.25), 1)
    steps = np.array([joined, *(pixel_mm / grid.spacing_mm[1:])])
    move = np.diag([*steps, 1.0])
    move[:3, 3] = (joined - 1) / 2, *(grid.to_index(centre_mm)[1:] - steps[1:] * np.subtract(shape, 1) / 2)
    slices = max(round(grid.shape[0] / joined), 1)
    return Grid((slices, *shape), grid.affine @ move)


def window(image: AnyImage, centre_mm: ArrayLike, side_mm: float) -> AnyImage:
    """An upright view of all slices, cut to a square around a point or to what there is of it."""
    upright = image.upright()
    grid = upright.grid
    centre = np.clip(grid.to_index(centre_mm), 0, np.subtract(grid.shape, 1))
    reach = side_mm / 2 / grid.spacing_mm
    spans = [slice(max(round(at - by), 0), round(at + by) + 1) for at, by in zip(centre, reach, strict=True)]
    return upright[slice(None), *spans[1:]]


def surroundings(gland: Image) -> tuple[slice, ...]:
    return gland.nonzero_box(margin_mm=SURROUNDINGS_MM) or ()


def widened(mask: Image, margin_mm: float) -> Array:
    """A mask on upright slices, grown within each slice."""
    from scipy import ndimage
    from skimage.morphology import disk

    return ndimage.binary_dilation(mask.array, disk(round(margin_mm / mask.grid.spacing_mm[2]))[None])


def middle_mm(grid: Grid) -> Array:
    return grid.to_world(np.subtract(grid.shape, 1) / 2)


def centroid_mm(mask: Image) -> Array:
    return mask.grid.to_world(np.argwhere(mask.array).mean(axis=0))


def as_labels(mask: Image) -> Labels:
    """Every non-zero voxel as gland."""
    return Labels((mask.array != 0).view(np.uint8), mask.grid, {"gland": 1}, source=mask.source)
