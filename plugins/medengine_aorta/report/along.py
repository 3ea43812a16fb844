"""The diameter curve, the straightened vessel under it, and the slider's cross-sections."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from markupsafe import Markup

from medengine import Array, report
from medengine_aorta.checks import sample
from medengine_aorta.course import runs
from medengine_aorta.report import cuts
from medengine_aorta.report.scene import Scene, fill

WIDTH, HEIGHT = 740, 170
# A short piece is drawn at about the scale of a whole aorta.
LEAST_SPAN_MM = 280
REFORMAT_PIXELS = 96
# All sections are tiles of one JPEG. A tile is whole JPEG blocks, so none bleeds into the next.
TILE_PIXELS, TILES_ACROSS = 64, 24


def explorer(scene: Scene) -> Markup:
    s_mm, lines = scene.rows - scene.workup.first, _curves(scene)
    values = np.concatenate(list(lines.values()))
    values = np.append(values[np.isfinite(values)], (20, 42))
    y_range = (5 * np.floor(values.min() / 5 - 0.2), 5 * np.ceil(values.max() / 5 + 0.4))
    axes = report.Axes((0, max(s_mm[-1], LEAST_SPAN_MM)), y_range, WIDTH, HEIGHT)
    start = int(np.nan_to_num(lines["longest"]).argmax())
    measured, notes = scene.profile.measured[scene.rows], scene.notes[scene.rows]
    return fill(
        "along.html",
        scene=scene,
        axes=axes,
        origin="the start of the mask" if scene.workup.marks.row("valve") is None else "the valve",
        lines={name: axes.line(s_mm, line, name) for name, line in lines.items()},
        bands={"withheld": runs(~measured), "flagged": runs(measured & (notes != ""))},
        reformats=list(_reformats(scene, axes)),
        start=start,
        cut=_live_figure(scene, start),
        data=_slider_data(scene) | {"step": float(axes.x(1))},
    )


def _curves(scene: Scene) -> dict[str, Array]:
    survey, thoracic = scene.survey, scene.workup.thoracic
    limits = np.full((2, len(scene.profile)), np.nan)
    for name, span in scene.workup.spans.items():
        limits[:, span] = np.array(survey.case.settings.thresholds.of(name))[:, None]
    lines = dict(zip(("dilated", "aneurysm"), limits[:, scene.rows], strict=True))
    if survey.prior_diameters_mm is not None:
        lines["prior"] = survey.prior_diameters_mm
    lines |= {"across": thoracic.perpendicular_diameter_mm, "longest": thoracic.max_diameter_mm}
    if truth := survey.case.inputs.get("truth"):
        lines["true"] = truth.true_diameter_mm(thoracic.points_mm)
    return lines


def _reformats(scene: Scene, axes: report.Axes) -> Iterator[tuple[str, Markup]]:
    """The picture and the wall of two lengthwise cuts at right angles. The centreline is at y = 0."""
    thoracic, scale = scene.workup.thoracic, float(axes.x(1))
    offsets = ((np.arange(REFORMAT_PIXELS) + 0.5) / REFORMAT_PIXELS - 0.5) * scene.field_mm
    x, rays = axes.x(np.arange(len(thoracic))), thoracic.radii_mm.shape[1]
    for axis, ray in ((0, 0), (1, rays // 4)):
        uv_mm = np.zeros((len(thoracic), len(offsets), 2))
        uv_mm[..., axis] = offsets
        values = sample(scene.image, thoracic, uv_mm)
        values[~scene.image.grid.contains(thoracic.to_world(uv_mm))] = scene.window[0]
        walls = thoracic.radii_mm[:, ray], -thoracic.radii_mm[:, ray + rays // 2]
        lines = [report.svg_path(np.stack([x, wall * scale], axis=1), "outline") for wall in walls]
        yield report.data_url(report.grey(values.T, *scene.window)), Markup().join(lines)


def _live_figure(scene: Scene, start: int) -> Markup:
    """The script moves the sheet of tiles behind the view and redraws the lines."""
    views, side = cuts.views(scene, scene.rows), scene.field_mm
    tiles = np.zeros((-(-len(views) // TILES_ACROSS) * TILES_ACROSS, TILE_PIXELS, TILE_PIXELS), np.uint8)
    tiles[: len(views)] = [scene.pixels(view, TILE_PIXELS) for view in views]
    sheet = np.hstack(list(np.hstack(list(tiles.reshape(-1, TILES_ACROSS, TILE_PIXELS, TILE_PIXELS)))))
    height, width = np.divide(sheet.shape, TILE_PIXELS) * side
    y, x = -(np.array(divmod(start, TILES_ACROSS)) + 0.5) * side
    picture = Markup('<image id="tiles" href="{}" x="{}" y="{}" width="{}" height="{}"/>').format(
        report.data_url(sheet, quality=82), x, y, width, height
    )
    return views[start].figure(picture, cuts.drawing(cuts.marks(scene, scene.rows[[start]])[0]), "", 0.9)


def _slider_data(scene: Scene) -> dict[str, Any]:
    rows, measured = scene.rows, scene.profile.measured[scene.rows]
    tenths = np.rint(np.nan_to_num(cuts.marks(scene, rows)) * 10).astype(int).reshape(len(rows), -1).tolist()
    return {
        "side": scene.field_mm,
        "across": TILES_ACROSS,
        "marks": [points if known else [] for points, known in zip(tenths, measured, strict=True)],
        "sizes": [cuts.sizes(scene, row) for row in rows],
        "letters": [view.letters for view in cuts.views(scene, rows)],
        "segments": scene.workup.segment_names[rows].tolist(),
        "notes": scene.notes[rows].tolist(),
    }
