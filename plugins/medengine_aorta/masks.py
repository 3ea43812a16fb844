"""The thoracic aorta as a mask on the input's grid."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit

from medengine import Grid, Image, Labels, Runtime, ops
from medengine_aorta.workup import Workup

# The mask goes a little past the hiatus, so that a run on it finds a whole section there.
PAST_HIATUS_MM = 3
SURE = 0.003


def thoracic_mask(aorta: Image, workup: Workup, grid: Grid, runtime: Runtime) -> Labels:
    """`aorta`, boolean or probabilities, without what lies past the hiatus."""
    array = np.zeros(grid.shape, np.uint8)
    box = aorta.nonzero_box(margin=1) or ()
    part = _above_hiatus(aorta[box], workup)
    if aorta.grid.matches(grid):
        array[box] = part.array > 0.5
    else:
        box = grid.box_around(part.grid.bounds_mm)
        # Log-odds grow evenly with the distance from the wall, so they interpolate better than probabilities.
        odds = Image(logit(part.array.astype(np.float32).clip(SURE, 1 - SURE)), part.grid)
        fine = ops.resample(odds, grid[box], fill=-1, threads=runtime.threads, device=runtime.kernel_device)
        array[box] = fine.array > 0
    return Labels(array, grid, {"aorta": 1})


def _above_hiatus(aorta: Image, workup: Workup) -> Image:
    points, end = workup.profile.points_mm, workup.last + PAST_HIATUS_MM
    if end >= len(points) - 1:
        return aorta
    index = np.argwhere(aorta.array > 0.01)
    world = aorta.grid.to_world(index)
    low = world[:, 2] < points[end:, 2].max() + 60
    array = aorta.array.copy()
    array[tuple(index[low][KDTree(points).query(world[low])[1] > end].T)] = 0
    return Image(array, aorta.grid)
