"""Whether a transform helped, judged the same way whichever method found it."""

from __future__ import annotations

from typing import Any

import numpy as np

from medengine import Array, Flag, Grid, Image, Labels, Missing, Transform

BINS = 24
SAMPLES = 200_000
MIN_SAMPLES = 1000
MASK_MARGIN_MM = 10.0
# Interpolation alone can cost this share of the mutual information.
TOLERANCE = 0.1


def judge(
    transform: Transform, fixed: Image, moving: Image, mask: Labels | None
) -> tuple[dict[str, Any], list[Flag]]:
    """The normalised mutual information before and after, in the fixed mask's box if there is one."""
    if mask is not None and (box := mask.nonzero_box()) is not None:
        fixed = fixed[
            fixed.grid.box_around(mask.grid[box].bounds_mm + np.array([[-1], [1]]) * MASK_MARGIN_MM)
        ]
    part = sparse(fixed.grid)
    wanted, grid = fixed.array[part], fixed.grid[part]
    moves = Transform.from_matrix(np.eye(4), grid), transform
    before, after = (move.warp(moving, grid, fill=np.nan).array for move in moves)
    seen = np.isfinite(after)
    both = seen & np.isfinite(before)
    # The two figures are comparable only over the same points.
    comparable = both.sum() >= max(MIN_SAMPLES, seen.sum() / 4)
    none = Missing("the images overlap too little")
    now = _information(wanted, after, both if comparable else seen) if seen.sum() >= MIN_SAMPLES else none
    then = _information(wanted, before, both) if comparable else none
    flags = []
    if isinstance(then, float) and isinstance(now, float) and now < then * (1 - TOLERANCE):
        message = f"registration lowered the images' mutual information from {then:.2f} to {now:.2f}"
        flags.append(Flag("worse_match", message))
    return {"mutual_information_before": then, "mutual_information_after": now}, flags


def sparse(grid: Grid) -> tuple[slice, ...]:
    """Slices that leave about `SAMPLES` voxels, evenly spread."""
    step_mm = np.cbrt(np.prod(grid.shape) * grid.voxel_volume_mm3 / SAMPLES)
    return tuple(slice(None, None, max(round(step_mm / spacing), 1)) for spacing in grid.spacing_mm)


def _information(first: Array, second: Array, where: Array) -> float:
    """From 0, when one image tells nothing of the other, to 1."""
    joint = np.bincount(_bins(first[where]) * BINS + _bins(second[where]), minlength=BINS**2).reshape(
        BINS, BINS
    )
    apart = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
    return 2 * (1 - _entropy(joint) / apart) if apart else 0.0


def _bins(values: Array) -> Array:
    low, high = np.percentile(values, (0.5, 99.5))
    return np.asarray(np.clip((values - low) / ((high - low) or 1) * BINS, 0, BINS - 1), int)


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())
