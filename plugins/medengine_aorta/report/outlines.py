"""The mask's outline on plain slices: along the arch, through the root, and axial."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from medengine import Array, curves, report
from medengine_aorta.report.scene import Scene, fill, spoken

PIXELS = 256
MARGIN_MM = 38
ROOT_FIELD_MM = 120
# Arch planes this tall, against their width, are as high as two axial slices with a caption between.
TALL = 2.1
# A landmark farther than this from a plane is not drawn on it.
NEAR_MM = 15
# A flat plane cannot hold the whole vessel. A point counts less the farther it lies below the arch.
ARCH_DEPTH_MM = 70
HEAD = np.array([0.0, 0.0, 1.0])


def gallery(scene: Scene) -> Markup:
    root = list(_root(scene))
    figures = [_figure(scene, *_arch(scene), landmarks=True), *root]
    figures += [_figure(scene, view, caption) for view, caption in _axial(scene, 6 - len(root))]
    return fill("outlines.html", figures=figures, scene=scene)


def arch_plane(points: Array) -> tuple[Array, Array]:
    """The plane that fits the vessel: a point in it, then its right and down. One limb gets a sagittal."""
    weights = np.exp((points[:, 2] - points[:, 2].max()) / ARCH_DEPTH_MM)
    spread = np.cov(points.T, aweights=weights, bias=True) + np.diag([0, 30, 300])
    normal = np.linalg.eigh(spread)[1][:, 0]
    right = np.cross(HEAD, normal) + np.array([0, 1e-6, 0])
    right = curves.unit(right * np.sign(right[1]))
    down = curves.unit(np.cross(normal, right))
    return np.average(points, axis=0, weights=weights), np.stack([right, down * (-1 if down[2] > 0 else 1)])


def _arch(scene: Scene) -> tuple[report.View, str]:
    points = scene.workup.thoracic.points_mm
    middle, axes = arch_plane(points)
    flat = (points - middle) @ axes.T
    width = max((np.ptp(flat, axis=0) + 2 * MARGIN_MM) / (1, TALL))
    centre = middle + (flat.min(axis=0) + flat.max(axis=0)) / 2 @ axes
    return report.View(centre, axes, (width, width * TALL)), "oblique sagittal, along the arch"


def _root(scene: Scene) -> Iterator[Markup]:
    """The plane that holds the root's axis and is most nearly coronal."""
    if (valve := scene.workup.marks.row("valve")) is None:
        return
    start, end = scene.profile.points_mm[[valve, min(valve + 30, len(scene.profile) - 1)]]
    normal = np.cross(end - start, np.cross((0, 1, 0), end - start))
    if np.linalg.norm(normal) > 1:
        view = report.View((start + end) / 2, report.upright_axes(curves.unit(normal)), (ROOT_FIELD_MM,) * 2)
        yield _figure(scene, view, "oblique coronal, through the root", landmarks=True)


def _axial(scene: Scene, count: int) -> Iterator[tuple[report.View, str]]:
    points = scene.workup.thoracic.points_mm
    low, high = points.min(axis=0), points.max(axis=0)
    side = float((high - low)[:2].max() + 2 * MARGIN_MM)
    # Closer together above, where there are two limbs to check.
    for share in np.linspace(0, 1, count) ** 1.4:
        z_mm = high[2] - 2 - share * (high[2] - low[2] - 7)
        centre = np.append((low + high)[:2] / 2, z_mm)
        yield report.View(centre, report.upright_axes(HEAD), (side, side)), f"axial, z = {z_mm:.0f} mm"


def _figure(scene: Scene, view: report.View, caption: str, landmarks: bool = False) -> Markup:
    lines = view.outline(scene.survey.result.images["mask"])
    for name, mark in scene.survey.result.landmarks.items() if landmarks else ():
        if mark is None:
            continue
        x, y = flat = view.flat(mark["point_mm"])
        away = abs((mark["point_mm"] - view.centre_mm) @ np.cross(*view.axes))
        if away < NEAR_MM and (np.abs(flat) < np.multiply(view.size_mm, 0.45)).all():
            dot = Markup(
                '<circle class="landmark" cx="{:.1f}" cy="{:.1f}" r=".25em"><title>{}</title></circle>'
            )
            lines += dot.format(x, y, spoken(name))
    return view.figure(scene.pixels(view, PIXELS), lines, caption)
