"""3D Slicer's markups files (.mrk.json)."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
TO_MM = {"mm": 1.0, "um": 1e-3}


@dataclass(frozen=True, eq=False)
class ControlPoint:
    label: str
    point_mm: Array
    description: str = ""


@dataclass(frozen=True)
class Markup:
    kind: Literal["Fiducial", "Line", "Curve", "ClosedCurve"]
    name: str
    points: Sequence[ControlPoint]
    locked: bool = False
    """Whether Slicer keeps the mouse from moving it."""


def write_markups(markups: Iterable[Markup], path: Path) -> None:
    nodes = [
        {
            "type": markup.kind,
            "name": markup.name,
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "locked": markup.locked,
            "display": {"pointLabelsVisibility": markup.kind == "Fiducial"},
            "controlPoints": [
                {
                    "id": str(number),
                    "label": point.label,
                    "description": point.description,
                    "position": np.asarray(point.point_mm, float).round(3).tolist(),
                    "positionStatus": "defined",
                }
                for number, point in enumerate(markup.points, start=1)
            ],
        }
        for markup in markups
    ]
    path.write_text(json.dumps({"@schema": SCHEMA, "markups": nodes}, indent=1), encoding="utf-8")


def read_control_points(path: Path) -> list[ControlPoint]:
    """The placed points of every point list in the file, in LPS millimetres."""
    try:
        nodes = json.loads(path.read_bytes())["markups"]
        return [
            _control_point(node, point)
            for node in nodes
            if node["type"] == "Fiducial"
            for point in node.get("controlPoints", ())
            if point.get("positionStatus", "defined") == "defined"
        ]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a 3D Slicer markups file (.mrk.json): {error}") from error


def _control_point(node: dict[str, Any], point: dict[str, Any]) -> ControlPoint:
    units = node.get("coordinateUnits", "mm")
    scale = TO_MM[units if isinstance(units, str) else units[0]]
    position = np.array(point["position"], float).reshape(3) * TO_LPS[node.get("coordinateSystem", "LPS")]
    if not np.isfinite(position).all():
        raise ValueError("a position is not a number")
    return ControlPoint(str(point.get("label", "")), position * scale, str(point.get("description", "")))
