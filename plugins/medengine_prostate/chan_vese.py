"""One region from a slice's probabilities: Chan-Vese, grown from a seed, with the paper's stopping rule."""

import numpy as np
from scipy import ndimage

from medengine import Array

SEED_PIXELS = 10
SEED_PROBABILITY = 0.5
SMOOTHING_PIXELS = 2.0
# The likeliest pixels go first, so that the stopping rule does not depend on where the seed lies.
SAME_LEVEL = 0.2
# No pixel this unlikely is ever taken, so the work is confined to the box around the others.
UNLIKELY = 0.1


def outline(probability: Array, drop: float) -> Array:
    """The boolean region of one slice, empty where no square of the seed's size is likely enough."""
    region = np.zeros(probability.shape, bool)
    if probability.max() <= SEED_PROBABILITY:
        return region
    around = ndimage.find_objects((probability > UNLIKELY).view(np.uint8))[0]
    box = tuple(slice(max(span.start - SEED_PIXELS, 0), span.stop + SEED_PIXELS) for span in around)
    if (start := seed(probability[box])).any():
        grown = grow(probability[box], start, drop, float(probability.sum()), probability.size)
        filled = ndimage.binary_fill_holes(grown).astype(np.float32)
        region[box] = ndimage.gaussian_filter(filled, SMOOTHING_PIXELS) > 0.5
    return region


def seed(probability: Array) -> Array:
    """The square of the highest mean probability."""
    means = ndimage.uniform_filter(probability, SEED_PIXELS, mode="constant")
    square = np.zeros(probability.shape, bool)
    if means.max() > SEED_PROBABILITY:
        corner = np.subtract(np.unravel_index(means.argmax(), means.shape), SEED_PIXELS // 2)
        square[tuple(slice(max(at, 0), at + SEED_PIXELS) for at in corner)] = True
    return square


def grow(probability: Array, region: Array, drop: float, slice_sum: float, slice_pixels: int) -> Array:
    """Add the bordering pixels that are nearer the mean inside than the mean outside.

    It stops when there are none, or when their mean lies `drop` below the region's.
    """
    total, count = float(probability[region].sum()), int(region.sum())
    while True:
        inside, outside = total / count, (slice_sum - total) / max(slice_pixels - count, 1)
        added = _border(region) & (probability > (inside + outside) / 2)
        added &= probability > probability.max(where=added, initial=0) - SAME_LEVEL
        values = probability[added]
        if not values.size or values.mean() < inside - drop:
            return region
        region, total, count = region | added, total + float(values.sum()), count + values.size


def _border(region: Array) -> Array:
    near = np.zeros_like(region)
    near[1:] |= region[:-1]
    near[:-1] |= region[1:]
    near[:, 1:] |= region[:, :-1]
    near[:, :-1] |= region[:, 1:]
    return near & ~region
