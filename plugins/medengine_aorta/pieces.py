"""From a raw mask to its large pieces: specks dropped, holes filled."""

import numpy as np
from scipy import ndimage

from medengine import Array, Image

LEAST_ML = 2.0
MOST_PIECES = 4


def large_pieces(mask: Image) -> list[Image]:
    """Largest first, each on the same box of the mask's grid. Probabilities keep their soft edge."""
    soft = mask.array.dtype.kind == "f"
    solid = Image(mask.array > 0.5, mask.grid) if soft else mask
    if (box := solid.nonzero_box(margin=3)) is None:
        return []
    part = mask[box].upright()
    inside = np.ascontiguousarray(solid[box].upright().array)
    inside = inside | (holes := _holes(inside))
    numbers, _ = ndimage.label(inside)
    volumes_ml = np.bincount(numbers[inside]) * mask.grid.voxel_volume_mm3 / 1000
    large = [number for number in np.argsort(-volumes_ml)[:MOST_PIECES] if volumes_ml[number] >= LEAST_ML]
    if not soft:
        return [Image(numbers == number, part.grid) for number in large]
    filled = np.where(holes, 1, part.array)
    return [Image(filled * ((numbers == number) | ~inside), part.grid) for number in large]


def _holes(inside: Array) -> Array:
    """What is enclosed within an axial slice: cavities, and channels along the vessel."""
    enclosed = ~inside
    for axis in (1, 2):
        enclosed &= np.logical_or.accumulate(inside, axis)
        if not enclosed.any():
            return enclosed
        enclosed &= np.flip(np.logical_or.accumulate(np.flip(inside, axis), axis), axis)
    for level in np.flatnonzero(enclosed.any(axis=(1, 2))):
        enclosed[level] &= ndimage.binary_fill_holes(inside[level])
    return enclosed
