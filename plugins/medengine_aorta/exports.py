"""The files that `export=` asks for. They take their numbers from the result, so none is a withheld one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from medengine import Array, curves, io
from medengine_aorta.course import runs
from medengine_aorta.survey import Survey

CURVE_STEP_MM = 5

Writers = dict[str, Callable[[Path], None]]


def writers(survey: Survey) -> Writers:
    wanted = survey.case.settings.export
    files: Writers = {}
    if "markups" in wanted:
        drawn = {"centreline": list(_centreline(survey)), "callipers": list(_callipers(survey))}
        files |= {
            f"{name}.mrk.json": functools.partial(io.write_markups, one) for name, one in drawn.items() if one
        }
    if "mesh" in wanted:
        files["aorta.stl"] = functools.partial(io.write_mesh, survey.result.images["mask"])
    if "dicom" in wanted:
        from medengine_aorta.exports_dicom import dicom_writers

        files |= dicom_writers(survey, functools.partial(calliper_ends, survey))
    return files


def calliper_ends(survey: Survey, point_mm: list[float]) -> Array:
    """(2, 2, 3): the ends of the longest diameter and of the one across it, in the section at a point."""
    profile = survey.workup.profile
    section = profile[np.array([curves.nearest(profile.points_mm, np.array(point_mm))])]
    return section.to_world(section.callipers_uv_mm).reshape(2, 2, 3)


def _centreline(survey: Survey) -> Iterator[io.Markup]:
    """A curve for each measured stretch, since Slicer shows a curve's length."""
    thoracic = survey.workup.thoracic
    stretches = [run for run in runs(thoracic.measured) if run.stop - run.start > 1]
    for number, run in enumerate(stretches, start=1):
        rows = [*range(run.start, run.stop - 1, CURVE_STEP_MM), run.stop - 1]
        points = [io.ControlPoint(f"s = {row} mm", thoracic.points_mm[row]) for row in rows]
        yield io.Markup(
            "Curve", f"centreline {number}" if len(stretches) > 1 else "centreline", points, locked=True
        )


def _callipers(survey: Survey) -> Iterator[io.Markup]:
    values = survey.result.measurements
    places = {name: one and one["point_mm"] for name, one in values["positions"].items()}
    places |= {f"widest {name}": one["max_point_mm"] for name, one in values["segments"].items()}
    for name, point in places.items():
        for kind, ends in zip(
            ("longest", "across"), calliper_ends(survey, point) if point else (), strict=False
        ):
            points = [io.ControlPoint(str(number), end) for number, end in enumerate(ends, start=1)]
            yield io.Markup("Line", f"{name.replace('_', ' ')}, {kind}", points, locked=True)
