"""Every variant that a model holds, scored on each case, and the paper's table of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medengine import Labels, Segmentation, learning
from medengine_pdac.names import LABELS, VARIANTS
from medengine_pdac.segmenter import Votes
from medengine_pdac.training import scores
from medengine_pdac.workup import PdacResult

DICE = {
    "normal_pancreas": "pancreas",
    "diseased_pancreas": "pancreas",
    "duct": "duct",
    "tumour": "tumour",
}


def score(trial: learning.Trial) -> dict[str, Any]:
    truth, result = trial.truth["labels"], trial.result
    found = result.segmentation if isinstance(result, PdacResult) else None
    if found is None:
        trained = trial.model.card.labels if trial.model else LABELS
        nothing = Segmentation(Labels(np.zeros_like(truth.array), truth.grid, trained))
        row = scores.of_case(nothing, truth) | {"positive": None}
        return row | {"_failed": row}
    row = scores.of_case(found, truth)
    variants = {**found.variants, **found.draw_others()} if isinstance(found, Votes) else {}
    rows = {name: scores.of_case(variants[name], truth) for name in VARIANTS if name in variants}
    own = {"positive": result.measurements.get("positive")}
    untrained = [name for name in LABELS if name not in found.labels.names]
    return row | own | {"_variants": rows or {"segmentation": row}, "_untrained": untrained}


def summarise(rows: Sequence[Mapping[str, Any]]) -> learning.Summary:
    """Unreadable cases have no truth to be scored against. Failed ones count against every variant."""
    names = dict.fromkeys(name for row in rows for name in row.get("_variants", ()))
    untrained = {name for row in rows for name in row.get("_untrained", ())}
    dice, detection = [], []
    for name in names:
        each = {
            row["case"]: own
            for row in rows
            if (own := row.get("_variants", {}).get(name, row.get("_failed")))
        }
        cohort = scores.of_cohort(list(each.values()))
        classes = {key: cohort.pop(key) for key in DICE}
        classes |= {key: "untrained" for key, label in DICE.items() if label in untrained}
        dice.append({"variant": name, "cases": len(each), **classes})
        tumours = sum(own["diseased"] for own in each.values())
        detection.append({"variant": name, "diseased": tumours, "normal": len(each) - tumours, **cohort})
    tables = {"dice": dice, "detection": [] if "tumour" in untrained else detection}
    return learning.Summary({name: learning.columns(table) for name, table in tables.items() if table})
