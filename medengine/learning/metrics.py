"""Scores and their uncertainty. A score that is undefined is None, never 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from medengine.grid import Array
from medengine.image import Image

RESAMPLES = 2000


def dice(found: Array, truth: Array) -> float | None:
    """Of two boolean arrays; None if both are empty."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(found & truth) / total) if total else None


def hausdorff_mm(found: Image, truth: Image, percentile: float = 95) -> float | None:
    """The larger of the two directed percentiles of distances between surface voxels, on any grids."""
    from scipy.spatial import KDTree

    ours, theirs = _surface_mm(found), _surface_mm(truth)
    if ours is None or theirs is None:
        return None
    directed = KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]
    return float(max(np.percentile(distances, percentile) for distances in directed))


def _surface_mm(mask: Image) -> Array | None:
    from scipy import ndimage

    if (box := mask.nonzero_box()) is None:
        return None
    part = mask[box]
    return part.grid.to_world(np.argwhere(part.array & ~ndimage.binary_erosion(part.array)))


def auroc(scores: ArrayLike, positive: ArrayLike) -> float | None:
    """The area under the ROC curve, with ties counted half; None unless both classes occur."""
    from scipy.stats import rankdata

    truth = np.ravel(positive).astype(bool)
    positives, negatives = int(truth.sum()), int((~truth).sum())
    if not positives or not negatives:
        return None
    ranks = rankdata(np.ravel(scores))[truth].sum()
    return float((ranks - positives * (positives + 1) / 2) / (positives * negatives))


@dataclass(frozen=True)
class Estimate:
    """A value over `count` cases with its 95% confidence interval, which needs two patients."""

    value: float | None
    low: float | None
    high: float | None
    count: int


def estimate(
    values: ArrayLike,
    statistic: Callable[[Array], float | None] = np.mean,
    patients: Sequence[str] | None = None,
) -> Estimate:
    """A statistic of the rows of `values`, with a seeded percentile bootstrap over patients.

    Rows that hold None or NaN are left out. Without `patients`, each row is one.
    """
    rows = np.asarray(values, float)
    known = np.isfinite(rows).all(axis=tuple(range(1, rows.ndim)))
    rows, owners = rows[known], np.asarray(range(len(known)) if patients is None else patients)[known]
    if not len(rows) or (value := statistic(rows)) is None:
        return Estimate(None, None, None, len(rows))
    groups = [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
    if len(groups) < 2:
        return Estimate(float(value), None, None, len(rows))
    draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    again = [statistic(rows[np.concatenate([groups[index] for index in draw])]) for draw in draws]
    low, high = np.nanpercentile(np.array(again, float), (2.5, 97.5))
    return Estimate(float(value), float(low), float(high), len(rows))
