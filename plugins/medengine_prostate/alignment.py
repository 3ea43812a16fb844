"""ADC and DWI onto T2. The headers' alignment stands unless a registration makes the images agree better.

A registration that fits two masks cannot tell when one of them is wrong, so the images are the judge.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.stats import rankdata
from skimage.metrics import normalized_mutual_information

from medengine import Array, Case, Image, Labels, Transform, learning, ops
from medengine_prostate.preprocessing import middle_mm, slice_grid, widened

MIN_DICE = 0.7
MAX_SHIFT_MM = 20.0
MAX_VOLUME_CHANGE = 1.5
JUDGED_PIXEL_MM = 1.5
JUDGED_MARGIN_MM = 6.0
BLUR_MM = 1.5
GREY_LEVELS = 12
MIN_JUDGED_PIXELS = 500
# The share by which mutual information must rise. Less than this comes and goes with interpolation.
CLEAR_GAIN = 0.05


@dataclass(frozen=True)
class Alignment:
    image: Image
    """On the grid of T2, and 0 where the sequence has no voxels."""
    covered: Array
    transform: Transform
    method: str
    shift_mm: float
    """The mean distance, over the gland, from where the headers put it."""
    dice: float | None
    """Of the two sequences' glands, as aligned."""

    def record(self) -> dict[str, Any]:
        return {"method": self.method, "shift_mm": self.shift_mm, "gland_dice": self.dice}


def align(
    case: Case, t2: Image, gland: Labels, images: Mapping[str, Image], glands: Mapping[str, Labels]
) -> dict[str, Alignment]:
    """`t2` and `gland` share a grid. A sequence that is not in `glands` is not registered."""
    done: dict[str, Alignment] = {}
    points = gland.grid.to_world(np.argwhere(gland.array)[::7])
    for name, image in images.items():
        options = {"headers": Transform.from_matrix(np.eye(4), t2.grid)}
        # Sequences on one grid mostly come from one acquisition, and so have moved together.
        twins = [
            one for one in done if images[one].grid.matches(image.grid) and done[one].method != "headers"
        ]
        options = {f"as {one}": done[one].transform for one in twins} | options
        if name in glands and glands[name].array.any():
            options |= _proposals(case, t2, image, gland, glands[name], points)
        method = _best(options, image, [t2, *(one.image for one in done.values())], gland)
        transform = options[method]
        moved = transform.warp(image, t2.grid, fill=math.nan)
        done[name] = Alignment(
            replace(moved, array=np.nan_to_num(moved.array)),
            np.isfinite(moved.array),
            transform,
            method,
            float(np.linalg.norm(transform.to_moving(points) - points, axis=1).mean()),
            _dice(transform, gland, glands[name]) if name in glands else None,
        )
    return done


def _proposals(
    case: Case, t2: Image, image: Image, gland: Labels, moving_gland: Labels, points: Array
) -> dict[str, Transform]:
    """The registration, and its mean shift alone, which holds when one mask is drawn too large all round."""
    # The method's flags are about a result that may not be used.
    found = replace(case, flags=[]).register("registration", t2, image, gland, moving_gland)
    shift = np.eye(4)
    shift[:3, 3] = (found.to_moving(points) - points).mean(axis=0)
    if np.linalg.norm(shift[:3, 3]) > MAX_SHIFT_MM or (_dice(found, gland, moving_gland) or 0) < MIN_DICE:
        return {}
    name = case.methods["registration"].name
    proposals = {f"{name}, shift only": Transform.from_matrix(shift, t2.grid)}
    volume = found.jacobian().array
    plausible = volume.min() > 0 and 1 / MAX_VOLUME_CHANGE < volume.mean() < MAX_VOLUME_CHANGE
    return proposals | ({name: found} if plausible else {})


def _dice(transform: Transform, gland: Labels, moving_gland: Labels) -> float | None:
    """Within the space that both sequences cover."""
    moved = transform.warp(moving_gland, gland.grid, fill=2).array
    return learning.dice(moved == 1, (gland.array > 0) & (moved < 2))


def _best(options: Mapping[str, Transform], image: Image, references: Sequence[Image], gland: Labels) -> str:
    """The first option, unless another is clearly better."""
    first = next(iter(options))
    if len(options) == 1:
        return first
    scores = dict(zip(options, agreement(list(options.values()), image, references, gland), strict=True))
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > scores[first] * (1 + CLEAR_GAIN) else first


def agreement(
    transforms: Sequence[Transform], image: Image, references: Sequence[Image], gland: Labels
) -> list[float]:
    """Each transform's mutual information with the references, on the same pixels in and around the gland."""
    side = math.ceil(np.ptp(gland.grid.bounds_mm, axis=0).max() / JUDGED_PIXEL_MM)
    grid = slice_grid(gland, middle_mm(gland.grid), (side, side), JUDGED_PIXEL_MM)
    blurred = _blurred(image)
    moved = [transform.warp(blurred, grid, fill=math.nan).array for transform in transforms]
    judged = widened(ops.resample(gland, grid), JUDGED_MARGIN_MM) & np.isfinite(moved).all(axis=0)
    if judged.sum() < MIN_JUDGED_PIXELS:
        return [0.0] * len(transforms)
    fixed = [rankdata(ops.resample(_blurred(one), grid).array[judged]) for one in references]
    return [
        sum(
            normalized_mutual_information(one, rankdata(other[judged]), bins=GREY_LEVELS) - 1 for one in fixed
        )
        for other in moved
    ]


def _blurred(image: Image) -> Image:
    """Interpolation smooths noise away, which would otherwise pass for better agreement."""
    sigma = np.maximum(BLUR_MM / image.grid.spacing_mm, 0.6)
    return Image(ndimage.gaussian_filter(image.array.astype(np.float32), sigma, truncate=3), image.grid)
