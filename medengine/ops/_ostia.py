"""Where side branches open into a vessel's wall, so that the sweep can carry the wall across."""

import numpy as np
from scipy.spatial import KDTree

from medengine import curves
from medengine.grid import Array, Grid
from medengine.image import Image
from medengine.ops._skeleton import CLEAR_OF_TRUNK_MM, Skeleton

VOXEL_MM = 2.0
# A mouth is this much wider than its branch, around the vessel and along it: branches leave at a slant,
# from a funnel that a mask counts as trunk.
AROUND_MM = 7.0
ALONG_MM = (-10, -5, 0, 5, 10)
FOOT_MM = 7.0


def find_ostia(bones: Skeleton, line: Array, labelled: Image | None) -> Image | None:
    """A mask around the branches that the skeleton found and those that were labelled apart."""
    branches = list(bones.branches_mm)
    if labelled is not None and (box := labelled.nonzero_box()):
        branches.append(labelled.grid[box].to_world(np.argwhere(labelled.array[box])))
    if not branches:
        return None
    points = np.concatenate(branches)
    points = np.concatenate([points, _mouths(points, bones, line)])
    margin = AROUND_MM + 2 * VOXEL_MM
    grid = Grid.covering(points.min(axis=0) - margin, points.max(axis=0) + margin, VOXEL_MM)
    marked = np.zeros(grid.shape, bool)
    strides, half = np.array(marked.strides), int(AROUND_MM / VOXEL_MM)
    ball = np.argwhere(np.ones((2 * half + 1,) * 3, bool)) - half
    ball = ball[np.linalg.norm(ball, axis=1) * VOXEL_MM <= AROUND_MM]
    voxels = np.unique(np.rint(grid.to_index(points)).astype(int) @ strides)
    marked.ravel()[voxels[:, None] + ball @ strides] = True
    return Image(marked, grid)


def _mouths(points: Array, bones: Skeleton, line: Array) -> Array:
    """The foot of each branch, laid onto the wall and drawn out along the vessel."""
    apart, rows = KDTree(line).query(points)
    radii = bones.radii_mm[KDTree(bones.trunk_mm).query(line)[1]][rows]
    foot = (apart > 0) & (apart < radii + CLEAR_OF_TRUNK_MM + FOOT_MM)
    rows, outwards = rows[foot], curves.unit(points[foot] - line[rows[foot]])
    on_wall = line[rows] + outwards * (radii[foot, None] + AROUND_MM / 2)
    tangents = curves.unit(np.gradient(line, axis=0))[rows]
    layers = on_wall, (on_wall + points[foot]) / 2
    return np.concatenate([layer + shift * tangents for layer in layers for shift in ALONG_MM])
