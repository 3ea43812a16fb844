"""Scores over all cases: the paper's tables, and lesion- and case-level detection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medengine import learning
from medengine_prostate.names import CLASSES
from medengine_prostate.training.scores import pixel_auc

Row = Mapping[str, Any]


def summarise(rows: Sequence[Row]) -> learning.Summary:
    if not (labelled := [row for row in rows if "_pixels" in row]):
        return learning.Summary()
    tables = {"classes": [_of_class(name, labelled) for name in reversed(CLASSES)]}
    tables |= {"detection": _detection(labelled), "comparison": _comparison(labelled)}
    return learning.Summary({name: learning.columns(table) for name, table in tables.items() if table})


def _of_class(name: str, rows: Sequence[Row]) -> Row:
    if not (scored := [row for row in rows if name in row["_pixels"]]):
        return {"class": name, "note": "untrained" if any(row["_pixels"] for row in rows) else "not scored"}
    matches = [one for row in scored for one in row["_matches"][name]]
    found = [value > 0 for hit, value in matches if hit]
    return {
        "class": name,
        "cases": len(scored),
        "lesions": len(found),
        "pixel_auc": pixel_auc([row["_pixels"][name] for row in scored]),
        "sensitivity": float(np.mean(found)) if found else None,
        "false_per_case": (len(matches) - len(found)) / len(scored),
        "note": "" if found else "no case has one",
    }


def _detection(rows: Sequence[Row]) -> list[Row]:
    """Of aggressive cancer, as PI-CAI scores a detection map."""
    if not (scored := [row for row in rows if "_detections" in row]):
        return []
    cases = learning.estimate(
        [(row["case_score"], row["has_aggressive"]) for row in scored],
        lambda pairs: learning.auroc(*pairs.T),
        [row["_patient"] for row in scored],
    )
    precision = average_precision([one for row in scored for one in row["_detections"]])
    interval = {"ci95_low": cases.low, "ci95_high": cases.high}
    return [
        {"score": "case_auroc", "cases": cases.count, "value": cases.value, **interval},
        {"score": "lesion_average_precision", "cases": len(scored), "value": precision},
    ]


def average_precision(matches: Sequence[tuple[bool, float]]) -> float | None:
    """The mean over true lesions of the precision at each one's score. A missed lesion adds 0."""
    hit, value = np.reshape(matches, (-1, 2)).T
    precisions = [hit[value >= own].mean() if own else 0 for own in value[hit > 0]]
    return float(np.mean(precisions)) if precisions else None


def _comparison(rows: Sequence[Row]) -> list[Row]:
    """Each line is of the cases that have every line, so that they can be compared."""
    keys = max((list(row.get("_variants", ())) for row in rows), key=len)
    shared = [row for row in rows if keys and set(keys) <= row["_variants"].keys()]
    table: list[Row] = []
    for key in keys:
        line = dict(zip(("sequences", "patch", "align"), key, strict=True)) | {"cases": len(shared)}
        for name in reversed(CLASSES):
            pixels = [row["_variants"][key][name] for row in shared if name in row["_variants"][key]]
            line[f"{name}_auc"] = pixel_auc(pixels) if pixels else None
        table.append(line)
    return table
