"""From probabilities to separate lesions."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from medengine import Image, Labels, ops
from medengine_prostate.names import CLASSES, LABELS

RIM_MM = 2.0


def draw_lesions(maps: Mapping[str, Image], gland: Image, threshold: float, min_volume_ml: float) -> Labels:
    """Aggressive lesions come first. Their blurred rim looks like a milder lesion, but is none."""
    grid = gland.grid
    mild, aggressive = (maps[name].array if name in maps else np.zeros(grid.shape) for name in CLASSES)
    likely = (mild + aggressive >= threshold) & (gland.array > 0)
    least = max(int(np.ceil(min_volume_ml * 1000 / grid.voxel_volume_mm3)), 1)
    labels = np.zeros(grid.shape, np.uint8)
    for piece in ops.components(Image(likely & (aggressive > mild), grid), min_voxels=least):
        labels[piece.box][piece.mask.array] = LABELS["aggressive"]
    if "non_aggressive" in maps:
        rim = ndimage.maximum_filter(labels, 2 * np.ceil(RIM_MM / grid.spacing_mm).astype(int) + 1) > 0
        for piece in ops.components(Image(likely & ~rim, grid), min_voxels=least):
            labels[piece.box][piece.mask.array] = LABELS["non_aggressive"]
    return Labels(labels, grid, {name: LABELS[name] for name in maps})
