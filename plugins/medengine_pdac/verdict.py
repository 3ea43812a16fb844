"""The paper's rule for a case, and a score to rank cases by."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np

from medengine import Image, Labels, Missing, Segmentation, ops
from medengine_pdac.names import LABELS

TUMOUR_VOXELS = 50
"""A piece of the tumour label counts if it has more, on the model's own grid."""
LEAST_SCORE = 1e-3
UNTRAINED = "the model was not trained on the {}"


@dataclass(frozen=True)
class Verdict:
    tumours: list[ops.Component]
    score: float | Missing

    @property
    def positive(self) -> bool:
        return bool(self.tumours)


def judge(found: Segmentation) -> Verdict | None:
    """None if the segmentation does not know tumours."""
    if "tumour" not in found.labels.names:
        return None
    return Verdict(_large(found.labels.select("tumour")), score(found))


def score(found: Segmentation, piece: ops.Component | None = None) -> float | Missing:
    """The highest probability that more than 50 connected voxels reach, in the scan or in one piece."""
    if (probability := found.probabilities.get("tumour")) is None:
        return Missing("the segmentation method gives no probabilities")
    if piece is not None:
        probability = Image(probability.array[piece.box] * piece.mask.array, piece.mask.grid)
    if (box := Image(probability.array >= LEAST_SCORE, probability.grid).nonzero_box()) is None:
        return 0.0
    values, grid = probability.array[box].astype(np.float32), probability.grid[box]
    levels = np.unique(values[values >= LEAST_SCORE])
    reached = bisect.bisect(levels, False, key=lambda level: not _large(Image(values >= level, grid)))
    return float(levels[reached - 1]) if reached else 0.0


def gland_ml(labels: Labels) -> float:
    """The whole pancreas, with its duct and tumours."""
    return int(np.count_nonzero(labels.select(*LABELS).array)) * labels.grid.voxel_volume_mm3 / 1000


def _large(mask: Image) -> list[ops.Component]:
    return ops.components(mask, min_voxels=TUMOUR_VOXELS + 1)
