"""The paper's scores. What a model was not trained on, or the cases do not hold, is None."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from medengine import Labels, Segmentation, learning
from medengine_pdac.verdict import judge

Scores = Mapping[str, Any]


def of_case(found: Segmentation, truth: Labels) -> dict[str, Any]:
    """Dice on the truth's grid, and the verdict on the model's. A class is scored where the truth has it."""
    labels = learning.on_grid(found.labels, truth.grid)
    present = [name for name in ("duct", "tumour") if truth.select(name).array.any()]
    scored = [name for name in present if name in labels.names]
    # A duct that only one side knows, or an untrained tumour, is part of the pancreas.
    gland = ["pancreas", *["duct"] * ("duct" not in scored), *["tumour"] * ("tumour" not in labels.names)]
    dice = {name: learning.dice(labels.select(name).array, truth.select(name).array) for name in scored}
    verdict = judge(found)
    return {
        "diseased": "tumour" in present,
        "positive": verdict and verdict.positive,
        "case_score": verdict.score if verdict and isinstance(verdict.score, float) else None,
        "pancreas_dice": learning.dice(labels.select(*gland).array, truth.select(*gland).array),
        "duct_dice": dice.get("duct"),
        "tumour_dice": dice.get("tumour"),
    }


def of_cohort(rows: Sequence[Scores]) -> dict[str, Any]:
    """A miss is a tumour of which no voxel was drawn. A case without a verdict counts as a wrong one."""
    diseased, normal = ([row for row in rows if row["diseased"] is state] for state in (True, False))
    scores = {
        "normal_pancreas": _mean(row["pancreas_dice"] for row in normal),
        "diseased_pancreas": _mean(row["pancreas_dice"] for row in diseased),
        "duct": _mean(row["duct_dice"] for row in rows),
        "tumour": _mean(row["tumour_dice"] for row in diseased),
    }
    if all(row["positive"] is None for row in rows):
        return scores | dict.fromkeys(("misses", "sensitivity", "specificity", "auroc"))
    ranked = [row for row in rows if row["case_score"] is not None]
    return scores | {
        "misses": sum(not row["tumour_dice"] for row in diseased) if diseased else None,
        "sensitivity": _mean(row["positive"] is True for row in diseased),
        "specificity": _mean(row["positive"] is False for row in normal),
        "auroc": learning.auroc([row["case_score"] for row in ranked], [row["diseased"] for row in ranked]),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
