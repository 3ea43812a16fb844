"""The 3D view: the vessel's surface, coloured by the diameter of the nearest section."""

from __future__ import annotations

import numpy as np
from markupsafe import Markup
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from medengine import Array, Grid, ops
from medengine_aorta.report.outlines import arch_plane
from medengine_aorta.report.scene import Scene, fill, spoken

VOXEL_MM = 2.2
# The same colour is the same diameter in every report.
COLOURS = {
    15: (49, 84, 160),
    25: (66, 160, 190),
    33: (150, 205, 150),
    40: (245, 205, 70),
    45: (235, 120, 45),
    55: (175, 25, 50),
}
UNMEASURED, WITHHELD = (205, 208, 214), (90, 90, 98)
# Surface this far outside a section's contour is a branch.
BRANCH_MM = 4
PAST_END_MM = 8


def figure(scene: Scene) -> Markup:
    points = scene.workup.thoracic.points_mm
    vertices, faces, normals = _surface(scene)
    apart, rows = KDTree(scene.profile.points_mm).query(vertices)
    faces = faces[(rows[faces] <= scene.workup.last + PAST_END_MM).any(axis=1)]
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    right = arch_plane(points)[1][0]
    past_row = np.sum((vertices - scene.profile.points_mm[rows]) * scene.profile.frames[rows, 0], axis=1)
    data = {
        "vertices": np.rint((vertices - centre) * 10).astype(int).ravel().tolist(),
        "normals": np.rint(normals * 99).astype(int).ravel().tolist(),
        "colours": _colours(scene, rows, apart).ravel().tolist(),
        "faces": faces.ravel().tolist(),
        "s": (rows - scene.workup.first + past_row.clip(-1, 1)).round(1).tolist(),
        "end": len(points) + PAST_END_MM - 1,
        "reach": float(np.linalg.norm(vertices[faces.ravel()] - centre, axis=1).max(initial=60)),
        "turn": float(np.arctan2(right[1], right[0])),
        "landmarks": [
            [spoken(name), *(mark["point_mm"] - centre).round(1).tolist()]
            for name, mark in scene.survey.result.landmarks.items()
            if mark
        ],
    }
    return fill("solid.html", data=data, colours=COLOURS)


def _surface(scene: Scene) -> tuple[Array, Array, Array]:
    field, points = scene.workup.course.surface.field, scene.workup.thoracic.points_mm
    low = np.maximum(field.grid.bounds_mm[0], points.min(axis=0) - scene.field_mm / 2)
    high = np.minimum(field.grid.bounds_mm[1], points.max(axis=0) + scene.field_mm / 2)
    grid = Grid.covering(low, high, VOXEL_MM)
    index, faces, normals, _ = marching_cubes(ops.resample(field, grid, threads=1).array, 0.5)
    return grid.to_world(index), faces, normals[:, ::-1]


def _colours(scene: Scene, rows: Array, apart_mm: Array) -> Array:
    diameters = np.nan_to_num(scene.profile.max_diameter_mm[rows])
    channels = zip(*COLOURS.values(), strict=True)
    colours = np.stack([np.interp(diameters, list(COLOURS), channel) for channel in channels], axis=1)
    colours[~scene.profile.measured[rows]] = WITHHELD
    branch = apart_mm > scene.profile.radii_mm.max(axis=1)[rows] + BRANCH_MM
    colours[branch | (rows < scene.workup.first) | (rows > scene.workup.last)] = UNMEASURED
    return colours.astype(int)
