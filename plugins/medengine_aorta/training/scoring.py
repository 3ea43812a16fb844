"""The pipeline's scores: overlap above the diaphragm, and diameters against labels or manual values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from medengine import InputError, Labels, Result, learning, report
from medengine.learning import Example, Summary, Trial
from medengine_aorta.anatomy import POSITIONS, SEGMENTS

# Each diameter that can be compared, and where a result has it.
DIAMETERS = {
    "max_diameter": ("max_diameter_mm",),
    "mean_diameter": ("mean_diameter_mm",),
    **{f"{name}_max_diameter": ("segments", name, "max_diameter_mm") for name in SEGMENTS},
    **{name: ("positions", name, "max_diameter_mm") for name in POSITIONS},
}
AGAINST_LABELS = ("max_diameter", "mean_diameter", "mid_ascending", "mid_descending")
PLAUSIBLE_MM = (8, 200)
NOT_MEASURED = ("na", "n/a", "nan", "-")


def manual_values(example: Example) -> dict[str, float]:
    """From the columns `manual_max_diameter_mm` and the like; the `manual_` may be left out."""
    values = {}
    for column, cell in example.values.items():
        name = column.removeprefix("manual_").removesuffix("_mm")
        if name not in DIAMETERS and column.startswith("manual_"):
            known = ", ".join(f"manual_{name}_mm" for name in DIAMETERS)
            raise InputError(f"the column {column} is no diameter that is measured; use one of {known}")
        if name in DIAMETERS and name != column and cell.casefold() not in NOT_MEASURED:
            values[name] = _millimetres(cell.removesuffix("mm"), f"case {example.case}: {column}")
    return values


def _millimetres(cell: str, where: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not PLAUSIBLE_MM[0] <= value <= PLAUSIBLE_MM[1]:
        raise InputError(f"{where} is {cell!r}, which is no aortic diameter in millimetres")
    return value


def diameter(result: Result, name: str) -> float | None:
    value: Any = result.measurements
    for key in DIAMETERS[name]:
        value = (value or {}).get(key)
    return None if value is None else float(value)


def score(trial: Trial) -> dict[str, Any]:
    """Labels go through the pipeline as `mask=`, so they too end at the diaphragm and are swept alike."""
    row: dict[str, Any] = {}
    references: dict[str, Mapping[str, float | None]] = {"manual": manual_values(trial.example)}
    if labels := trial.truth.get("labels"):
        drawn = trial.run({**trial.images, "mask": labels})
        thoracic = drawn.images.get("mask")
        row |= trial.overlap(thoracic if isinstance(thoracic, Labels) else labels, names=["aorta"])
        references["labels"] = {name: diameter(drawn, name) for name in AGAINST_LABELS}
    row["_pairs"] = {
        (name, source): (diameter(trial.result, name), value)
        for source, values in references.items()
        for name, value in values.items()
    }
    for (name, source), (ours, theirs) in row["_pairs"].items():
        row[f"{name}_mm"] = ours
        row[f"{name}_minus_{source}_mm"] = None if ours is None or theirs is None else round(ours - theirs, 3)
    return row


def summarise(rows: Sequence[Mapping[str, Any]]) -> Summary:
    table, plots = [], []
    for name, source, pairs, patients in _comparisons(rows):
        errors = pairs[:, 0] - pairs[:, 1]
        known = np.isfinite(errors)
        absolute = learning.estimate(np.abs(errors), patients=patients)
        table.append(
            {
                "diameter": name,
                "against": source,
                "cases": absolute.count,
                "unmeasured": int((np.isnan(pairs[:, 0]) & np.isfinite(pairs[:, 1])).sum()),
                "bias_mm": float(errors[known].mean()) if known.any() else None,
                "mae_mm": absolute.value,
                "ci95_low": absolute.low,
                "ci95_high": absolute.high,
                "worst_mm": float(np.abs(errors[known]).max()) if known.any() else None,
            }
        )
        if known.any():
            plots.append(
                learning.bland_altman(
                    pairs[known, 0], pairs[known, 1], f"{name.replace('_', ' ')}, against {source}"
                )
            )
    sections = [report.Section("Bland-Altman plots", Markup().join(plots))] if plots else []
    return Summary({"diameters": learning.columns(table)} if table else {}, sections)


def _comparisons(rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str, Any, list[str]]]:
    for key in dict.fromkeys(key for row in rows for key in row.get("_pairs", ())):
        having = [row for row in rows if key in row.get("_pairs", ())]
        pairs = np.array([row["_pairs"][key] for row in having], float)
        yield key[0], key[1], pairs, [row["_patient"] for row in having]
