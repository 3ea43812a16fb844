"""What the diameters say about the patient: dilatation, aneurysm, and size for the body."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from medengine import Finding, Missing
from medengine_aorta.anatomy import SEGMENTS
from medengine_aorta.settings import Thresholds
from medengine_aorta.workup import Workup

ADJACENT_MM = 60
LEAST_NECK_MM = 12


def findings(workup: Workup, limits: Thresholds) -> Iterator[tuple[Finding, int]]:
    """At most one per segment, with its row. Of an incomplete segment, what was measured counts."""
    diameters = workup.profile.max_diameter_mm
    for name, span in workup.spans.items():
        if not np.isfinite(diameters[span]).any():
            continue
        row = span.start + int(np.nanargmax(diameters[span]))
        # Thresholds apply to the diameter as it is printed.
        widest, (dilated, aneurysm) = round(float(diameters[row]), 1), limits.of(name)
        size = f"{'at least ' if workup.doubt(name) else ''}{widest:.1f} mm in {workup.place(row)}"
        ratio, peak, neck = _largest_ratio(workup, name)
        if widest >= aneurysm:
            surgical = name == "ascending" and widest >= limits.surgical_mm
            also = f"; the usual surgical threshold is {limits.surgical_mm:g} mm" if surgical else ""
            yield Finding("aneurysm", name, f"Aneurysm: {size} (from {aneurysm:g} mm{also})"), row
        elif ratio >= limits.ratio:
            size = f"{diameters[peak]:.1f} mm in {workup.place(peak)}"
            yield (
                Finding("aneurysm", name, f"Aneurysm: {size}, {ratio:.2f} times the adjacent {neck:.1f} mm"),
                peak,
            )
        elif widest >= dilated:
            yield Finding("dilated", name, f"Dilated: {size} (from {dilated:g} mm)"), row


def _largest_ratio(workup: Workup, segment: str) -> tuple[float, int, float]:
    """Each row against the wider of its two necks, so that neither a taper nor a coarctation counts.

    The ascending and the descending aorta are never compared, and the root's outlet is no neck.
    """
    diameters, spans = workup.profile.max_diameter_mm, workup.spans
    junction = workup.position_rows["sinotubular_junction"]
    low = spans["arch"].start if segment == "descending" else junction if isinstance(junction, int) else 0
    high = max(spans["arch"].stop, spans["ascending"].stop) if segment == "ascending" else len(diameters)
    best = (0.0, 0, 0.0)
    for row in range(spans[segment].start, spans[segment].stop):
        sides = (
            diameters[max(row - ADJACENT_MM, low) : row],
            diameters[max(row, low) : min(row + ADJACENT_MM, high)],
        )
        necks = [float(np.nanmin(side)) for side in sides if np.isfinite(side).sum() >= LEAST_NECK_MM]
        if len(necks) == 2 and diameters[row] / max(necks) > best[0]:
            best = (float(diameters[row] / max(necks)), row, max(necks))
    return best


def indexes(
    workup: Workup, height_m: float | None, weight_kg: float | None, limits: Thresholds
) -> dict[str, Any]:
    """Of the widest section of the root and ascending aorta. The surface area is Mosteller's."""
    span, doubt = workup.spans[SEGMENTS[0]], workup.doubt(SEGMENTS[0])
    no_height = None if height_m else Missing("the height is not known; give height_cm=")
    no_surface = no_height or (None if weight_kg else Missing("the weight is not known; give weight_kg="))
    height, surface_m2 = height_m or np.nan, np.sqrt((height_m or np.nan) * (weight_kg or np.nan) / 36)
    diameter_cm = np.nan if doubt else workup.profile.max_diameter_mm[span].max() / 10
    area_cm2 = np.nan if doubt else workup.profile.area_mm2[span].max() / 100
    values: dict[str, Any] = {"body_surface_area_m2": no_surface or round(surface_m2, 3)}
    for name, value, lacking in (
        ("size_index_cm_m2", diameter_cm / surface_m2, no_surface),
        ("height_index_cm_m", diameter_cm / height, no_height),
        ("area_index_cm2_m", area_cm2 / height, no_height),
    ):
        values[name] = doubt or lacking or round(value, 3)
        reached = sum(bool(value >= step) for step in getattr(limits, name))
        values[f"{name.partition('_')[0]}_index_risk_step"] = doubt or lacking or reached
    return values
