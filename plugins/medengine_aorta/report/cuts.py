"""Cross-sections with their contour and callipers."""

from __future__ import annotations

import numpy as np
from markupsafe import Markup

from medengine import Array, report
from medengine_aorta.report.scene import Place, Scene, fill

PIXELS = 192
MOST_FLAGS = 4


def views(scene: Scene, rows: Array) -> list[report.View]:
    profile, size = scene.profile[rows], (scene.field_mm, scene.field_mm)
    axes = report.upright_axes(profile.frames[:, 0])
    return [report.View(point, pair, size) for point, pair in zip(profile.points_mm, axes, strict=True)]


def marks(scene: Scene, rows: Array) -> Array:
    """For each row the four ends of the callipers, then the contour, as drawn in its view."""
    profile = scene.profile[rows]
    points = np.concatenate([profile.callipers_uv_mm, profile.contours_uv_mm], axis=1)
    axes = report.upright_axes(profile.frames[:, 0])
    return np.asarray(points @ profile.frames[:, 1:] @ axes.transpose(0, 2, 1))


def drawing(points: Array) -> Markup:
    return (
        report.svg_path(points[4:], "outline", closed=True)
        + report.svg_path(points[2:4], "across")
        + report.svg_path(points[:2], "longest")
    )


def sizes(scene: Scene, row: int) -> list[str]:
    """The longest diameter, the one across it and the area, rounded as the result is."""
    columns = scene.profile.max_diameter_mm, scene.profile.perpendicular_diameter_mm, scene.profile.area_mm2
    return [report.cell(round(float(column[row]), 3)) for column in columns]


def gallery(scene: Scene) -> Markup:
    flagged = {place.row: place for place in scene.flagged}
    places = [*scene.positions, *scene.widest, *list(flagged.values())[:MOST_FLAGS]]
    if not places:
        places = [Place(int(row), "section") for row in np.quantile(scene.rows, (0.2, 0.4, 0.6, 0.8))]
    return fill("cuts.html", cuts=[(place, _figure(scene, place)) for place in places], scene=scene)


def _figure(scene: Scene, place: Place) -> Markup:
    rows = np.array([place.row])
    view, measured = views(scene, rows)[0], scene.profile.measured[place.row]
    lines = (
        drawing(marks(scene, rows)[0]) if measured else view.outline(scene.workup.course.vessel, "refused")
    )
    caption = fill(
        "cut.html",
        place=place,
        s_mm=place.row - scene.workup.first,
        sizes=sizes(scene, place.row) if measured else None,
        flagged=bool(scene.notes[place.row]),
    )
    return view.figure(scene.pixels(view, PIXELS), lines, caption)
