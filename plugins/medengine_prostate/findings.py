"""Lesions as numbers, tables and maps. All images here share one grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medengine import Array, Finding, Image, Missing, Segmentation, learning, ops
from medengine_prostate.checks import adc_factor
from medengine_prostate.names import CLASSES
from medengine_prostate.preprocessing import centroid_mm

NO_PROBABILITIES = Missing("the lesion method gives no probabilities")
MIDLINE_MM = 3.0
PEAK_PERCENTILE = 90
COLUMNS = ("class", "score", "volume_ml", "max_diameter_mm", "mean_adc_um2_s", "side")

Lesions = Sequence[Mapping[str, Any]] | Missing


def measure(found: Segmentation, adc: Image | None, unscored: Missing, *, complete: bool) -> dict[str, Any]:
    """`unscored` is the reason for a class that the labels do not name."""
    scored = [name for name in reversed(CLASSES) if name in found.labels.names]
    lesions = [lesion for name in scored for lesion in _lesions(found, name, adc)]
    classes = {
        name: {"lesions": len(own), "volume_ml": float(sum(own))} if name in scored else unscored
        for name in CLASSES
        for own in [[lesion["volume_ml"] for lesion in lesions if lesion["class"] == name]]
    }
    score: float | Missing
    if "aggressive" not in scored:
        score = unscored
    elif "aggressive" not in found.probabilities:
        score = NO_PROBABILITIES
    elif not complete and not found.labels.select("aggressive").array.any():
        score = Missing("no aggressive lesion was found, but part of the gland could not be examined")
    else:
        score = float(detection_map(found).array.max())
    return {"case_score": score, "lesions": lesions if scored else unscored, "classes": classes}


def _lesions(found: Segmentation, name: str, adc: Image | None) -> list[dict[str, Any]]:
    probability, midline = found.probabilities.get(name), centroid_mm(found.labels)[0]
    factor = adc and adc_factor(adc.array[(found.labels.array > 0) & (adc.array > 0)])
    no_adc = Missing("the ADC map's values fit no known unit" if adc else "no adc= was given")
    lesions = []
    for piece in ops.components(found.labels.select(name)):
        lesion = piece.lesion(name, peak(piece.values(probability)) if probability else NO_PROBABILITIES)
        across = lesion["point_mm"][0] - midline
        lesion["mean_adc_um2_s"] = factor * float(piece.values(adc).mean()) if adc and factor else no_adc
        lesion["side"] = "midline" if abs(across) < MIDLINE_MM else "left" if across > 0 else "right"
        lesions.append(lesion)
    return sorted(lesions, key=lambda lesion: -lesion["score"]) if probability else lesions


def peak(probabilities: Array) -> float:
    """A lesion's score. A percentile does not hang on one pixel, as the maximum would."""
    return float(np.percentile(probabilities, PEAK_PERCENTILE))


def detection_map(found: Segmentation) -> Image:
    """As PI-CAI scores it: each lesion filled with one value, its score for being aggressive."""
    array = np.zeros(found.labels.grid.shape, np.float32)
    for piece in ops.components(found.labels.select(*CLASSES)):
        array[piece.box][piece.mask.array] = peak(piece.values(found.probabilities["aggressive"]))
    return Image(array, found.labels.grid)


def maps(found: Segmentation) -> dict[str, Image]:
    """By file name."""
    detected = {"detection_map": detection_map(found)} if "aggressive" in found.probabilities else {}
    return {"mask": found.labels, **found.probabilities, **detected}


def table(lesions: Lesions) -> dict[str, dict[str, list[Any]]]:
    if isinstance(lesions, Missing):
        return {}
    columns = {"lesion": list(range(1, len(lesions) + 1))}
    columns |= {key: [_known(lesion[key]) for lesion in lesions] for key in COLUMNS}
    places = {f"{axis}_mm": [float(one["point_mm"][at]) for one in lesions] for at, axis in enumerate("xyz")}
    return {"lesions": columns | places}


def notable(lesions: Lesions) -> list[Finding]:
    return [
        Finding(
            f"{lesion['class']}_lesion",
            lesion["side"],
            f"lesion {number} ({lesion['side']}) looks {spoken(lesion['class'])}: "
            f"{lesion['max_diameter_mm']:.0f} mm, {lesion['volume_ml']:.2f} ml",
        )
        for number, lesion in enumerate(() if isinstance(lesions, Missing) else lesions, start=1)
    ]


def summary(measurements: Mapping[str, Any], truth: Any) -> dict[str, list[Any]]:
    """With a generated study's truth beside it."""
    values = {
        "gland volume (ml)": measurements["volume_ml"],
        "PSA density (ng/ml/ml)": measurements["psa_density_ng_ml2"],
        "case score": measurements["case_score"],
    }
    for name, held in reversed(measurements["classes"].items()):
        values[f"{spoken(name)} lesions"] = "not scored" if isinstance(held, Missing) else held["lesions"]
    rows = [{"measurement": key, "value": _known(value)} for key, value in values.items()]
    if truth:
        gland, grades = truth.glands["t2"], truth.lesions
        volume = float(gland.array.sum() * gland.grid.voxel_volume_mm3 / 1000)
        known = volume, "", "", len(grades) - grades.count(1), grades.count(1)
        rows = [row | {"true": value} for row, value in zip(rows, known, strict=True)]
    return learning.columns(rows)


def spoken(name: str) -> str:
    return name.replace("_", "-")


def _known(value: Any) -> Any:
    return None if isinstance(value, Missing) else value
