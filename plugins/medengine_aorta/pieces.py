"""From a raw mask to its large pieces: specks dropped, holes filled."""

import numpy as np
from scipy import ndimage

from medengine import Array, Image

LEAST_ML = 2.0
MOST_PIECES = 4
# A lesser piece with a lower mean probability is a network's stray mark.
SURE = 0.88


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
    large = large[:1] + [number for number in large[1:] if part.array[numbers == number].mean() > SURE]
    filled = np.where(holes, 1, part.array)
    return [Image(filled * ((numbers == number) | ~inside), part.grid) for number in large]


def _holes(inside: Array) -> Array:
    """What is enclosed within an axial slice: cavities, and channels along the vessel."""
    holes = np.zeros_like(inside)
    # Only a slice that one of its rows enters twice can hold one.
    entries = np.flatnonzero(inside.ravel()[1:] > inside.ravel()[:-1]) + 1
    rows = np.concatenate([entries // inside.shape[2], np.flatnonzero(inside[:, :, 0])])
    for level in np.unique(np.flatnonzero(np.bincount(rows) > 1) // inside.shape[1]):
        regions = ndimage.label(np.pad(~inside[level], 1, constant_values=True))[0]
        holes[level] = regions[1:-1, 1:-1] > 1
    return holes
