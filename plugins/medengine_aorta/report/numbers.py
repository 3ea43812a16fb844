"""The report's tables and sentences. Every number in them is read from the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from medengine import Result, report
from medengine_aorta.report.scene import spoken
from medengine_aorta.settings import Thresholds

SEGMENT_COLUMNS = {
    "max_diameter_mm": "widest, mm",
    "max_s_mm": "at s, mm",
    "mean_diameter_mm": "mean, mm",
    "sd_diameter_mm": "SD, mm",
    "length_mm": "length, mm",
    "volume_ml": "volume, ml",
    "tortuosity": "tortuosity",
    "calcium_volume_mm3": "calcium, mm³",
}
GROWTH_COLUMNS = {
    "prior_diameter_mm": "prior, mm",
    "change_mm": "change, mm",
    "mm_per_year": "mm per year",
    "within_noise": "within noise",
}
INDEXES = {
    "size_index_cm_m2": "diameter / body surface, cm/m²",
    "height_index_cm_m": "diameter / height, cm/m",
    "area_index_cm2_m": "area / height, cm²/m",
}
OWN_GROUPS = ("segments", "positions", "indexes", "growth")
MOST_METHOD_VALUES = 16


def facts(result: Result) -> list[str]:
    values, said = result.measurements, [result.provenance["edge"]]
    if values["contrast"] is not None:
        said.append(
            f"{'With' if values['contrast'] else 'No'} contrast: the lumen is {values['lumen_hu']} HU."
        )
    if (calcium := values["calcium_volume_mm3"]) is not None:
        said.append(f"Calcium: {report.cell(calcium)} mm³ from {values['calcium_threshold_hu']} HU.")
    return said


def tables(result: Result, limits: Thresholds) -> list[tuple[str, Markup]]:
    return [(title, report.table(columns)) for title, columns in _tables(result, limits)]


def _tables(result: Result, limits: Thresholds) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    values = result.measurements
    segments = {name: _with_bound(one) for name, one in (values["segments"] | {"whole": values}).items()}
    yield "Segments", _columns("segment", segments, SEGMENT_COLUMNS)
    if growth := values.get("growth"):
        rows = growth["positions"] | {f"widest {name}": one for name, one in growth["segments"].items()}
        years = growth["interval_years"]
        title = "Growth, over an unknown time" if years is None else f"Growth over {report.cell(years)} years"
        yield (
            title,
            _columns("place", {name: _tenths(row) for name, row in rows.items() if row}, GROWTH_COLUMNS),
        )
    if any(values["indexes"][name] is not None for name in INDEXES):
        yield "Size of the ascending aorta for the body", _indexes(values["indexes"], limits)
    for method, found in values.items():
        if method not in OWN_GROUPS and isinstance(found, dict):
            yield from _other_method(method, found, values)
    yield (
        "Landmarks",
        _columns("landmark", _tenths(result.landmarks), {"method": "placed by", "point_mm": "LPS, mm"}),
    )


def _tenths(value: Any) -> Any:
    """A length near zero is no more exact than a long one."""
    if isinstance(value, dict):
        return {key: _tenths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_tenths, value))
    return round(value, 1) + 0.0 if isinstance(value, float) else value


def _with_bound(sizes: dict[str, Any]) -> dict[str, Any]:
    bound = sizes.get("max_diameter_at_least_mm")
    return sizes | {"max_diameter_mm": f"at least {report.cell(bound)}"} if bound else sizes


def _columns(kind: str, rows: Mapping[str, Any], titles: Mapping[str, str]) -> dict[str, list[Any]]:
    columns = {title: [row and row[key] for row in rows.values()] for key, title in titles.items()}
    return {kind: list(map(spoken, rows)), **columns}


def _indexes(values: Mapping[str, Any], limits: Thresholds) -> dict[str, list[Any]]:
    return {
        "index": list(INDEXES.values()),
        "value": [values[name] for name in INDEXES],
        "risk steps reached": [values[f"{name.partition('_')[0]}_index_risk_step"] for name in INDEXES],
        "steps at": [getattr(limits, name) for name in INDEXES],
    }


def _other_method(
    method: str, found: Mapping[str, Any], values: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    own = [(name, value) for name, value in _leaves(found) if name.count(" ") < 2]
    rows = [(f"sweep: {spoken(key)}", values[key]) for key in ("max_diameter_mm", "mean_diameter_mm")]
    rows += [(f"{method}: {spoken(key)}", value) for key, value in own[:MOST_METHOD_VALUES]]
    more = " (result.json has more)" * (len(own) > MOST_METHOD_VALUES)
    yield (
        f"Beside the sweep{more}",
        {"measurement": [row[0] for row in rows], "value": [row[1] for row in rows]},
    )


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{key} {name}", leaf) for name, leaf in _leaves(value))
        else:
            yield key, value
