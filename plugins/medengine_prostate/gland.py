"""The gland of one sequence, from its network."""

from typing import Any

import numpy as np

from medengine import Image, Labels, ops
from medengine_prostate import chan_vese
from medengine_prostate.networks import gland_probability
from medengine_prostate.preprocessing import Preprocessing, as_labels, middle_mm, slice_grid

OUTLINE_PIXEL_MM = 0.5
STOP_DROP = 0.45
MOST_LOOKS = 3
CENTRED_MM = 6.0


def find_gland(network: Any, preprocessing: Preprocessing, image: Image, drop: float = STOP_DROP) -> Labels:
    """The largest piece of the slices' outlines. It is empty if there is no gland."""
    coarse = _centred_probability(network, preprocessing, image)
    side = round(preprocessing.field_mm / OUTLINE_PIXEL_MM)
    fine = ops.resample(coarse, slice_grid(coarse, middle_mm(coarse.grid), (side, side), OUTLINE_PIXEL_MM))
    regions = Image(np.stack([chan_vese.outline(plane, drop) for plane in fine.array]), fine.grid)
    largest = np.zeros_like(regions.array)
    for piece in ops.components(regions)[:1]:
        largest[piece.box] = piece.mask.array
    return as_labels(Image(largest, fine.grid))


def _centred_probability(network: Any, preprocessing: Preprocessing, image: Image) -> Image:
    """Look at the middle of the image, and again wherever the gland turns out to be."""
    centre = middle_mm(image.grid)
    for _ in range(MOST_LOOKS):
        view = preprocessing.gland_view(image, centre)
        probability = Image(gland_probability(network, view.array) * (view.array.max() > 0), view.grid)
        pieces = ops.components(Image(probability.array > 0.5, view.grid))
        if not pieces:
            break
        centre = pieces[0].point_mm
        off_centre = view.grid.to_index(centre)[1:] - np.subtract(view.grid.shape[1:], 1) / 2
        if np.linalg.norm(off_centre) * preprocessing.gland_pixel_mm < CENTRED_MM:
            break
    return probability
