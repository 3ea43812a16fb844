"""The short table for the terminal and the top of the report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from medengine import Result
from medengine_aorta.anatomy import POSITIONS, SEGMENTS

if TYPE_CHECKING:
    from medengine_aorta.phantoms import Phantom


def summary(result: Result, truth: Phantom | None) -> dict[str, list[Any]]:
    values = result.measurements
    places = [("positions", name, name.replace("_", " ")) for name in POSITIONS]
    places += [("segments", name, f"widest {name}") for name in SEGMENTS]
    places = [place for place in places if place[1] != "abdominal" or values["positions"]["abdominal"]]
    entries = [values[group][name] or {} for group, name, _ in places]
    table: dict[str, list[Any]] = {
        "place": [title for _, _, title in places],
        "from valve, mm": [entry.get("s_mm", entry.get("max_s_mm")) for entry in entries],
        "longest, mm": [_longest(entry) for entry in entries],
    }
    if truth is not None:
        points = [entry.get("point_mm") or entry.get("max_point_mm") for entry in entries]
        table["true, mm"] = [point and float(truth.true_diameter_mm(point)) for point in points]
    table["across, mm"] = [entry.get("perpendicular_diameter_mm", "") if entry else None for entry in entries]
    if growth := values.get("growth"):
        changes = [growth[group][name] for group, name, _ in places]
        table["change, mm"] = [
            one and f"{one['change_mm']:+.1f}{' (noise)' * one['within_noise']}" for one in changes
        ]
    return table


def _longest(entry: dict[str, Any]) -> float | str | None:
    bound = entry.get("max_diameter_at_least_mm")
    return f"at least {bound:.1f}" if bound else entry.get("max_diameter_mm")
