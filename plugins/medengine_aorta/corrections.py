"""The landmarks file: written with every result, edited in 3D Slicer, and read again with `landmarks=`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from medengine import Array, InputError, Job, io
from medengine_aorta.anatomy import LANDMARKS

if TYPE_CHECKING:
    from medengine_aorta.landmarks import Landmark

FILE = "landmarks.mrk.json"
NAMES = (*LANDMARKS, "sinotubular_junction", "left_carotid", "coeliac")
GIVEN = "given"
# Each point's description keeps its method and first position, which tells whether it was moved.
AS_WRITTEN = re.compile(r"(.+) @ (-?\d+\.\d+) (-?\d+\.\d+) (-?\d+\.\d+)")
MOVED_MM = 0.05


@dataclass(frozen=True)
class Corrections:
    """Placed or moved points always hold. Untouched ones stand in for branches that a mask lacks."""

    name: str = "landmarks"
    placed: dict[str, Array] = field(default_factory=dict)
    untouched: dict[str, tuple[Array, str]] = field(default_factory=dict)


def read_corrections(source: str | Path, job: Job | None = None) -> Corrections:
    found = Corrections(str(source))
    for point in io.read_control_points(Path(source)):
        name = re.sub(r"[\s-]+", "_", point.label.strip().lower()).replace("celiac", "coeliac")
        if name not in NAMES:
            raise InputError(f"{source}: a point is named {point.label!r}; the names are {', '.join(NAMES)}")
        if name in found.placed or name in found.untouched:
            raise InputError(f"{source}: two points are named {name}")
        first = AS_WRITTEN.fullmatch(point.description)
        same = first and np.linalg.norm(np.array(first.groups()[1:], float) - point.point_mm) < MOVED_MM
        if first and same and first[1] != GIVEN:
            found.untouched[name] = point.point_mm, first[1]
        else:
            found.placed[name] = point.point_mm
    if not found.placed and not found.untouched:
        raise InputError(f"{source}: it holds no points")
    return found


def write_corrections(landmarks: Mapping[str, Landmark], path: Path) -> None:
    points = [
        io.ControlPoint(name, mark.point_mm, "{} @ {:.3f} {:.3f} {:.3f}".format(mark.method, *mark.point_mm))
        for name, mark in landmarks.items()
    ]
    io.write_markups([io.Markup("Fiducial", "landmarks", points)], path)
