"""What the Hounsfield units add: contrast in the lumen, and calcium in the wall."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from medengine import Array, Grid, Image, Missing, ops
from medengine_aorta.anatomy import SEGMENTS
from medengine_aorta.checks import sample
from medengine_aorta.workup import Workup

CONTRAST_HU = 80
CALCIUM_HU = 130
# In a noisy scan the threshold rises to this many standard deviations above blood.
NOISE_SIGMAS = 4
LEAST_PLAQUE_MM3 = 3
# A plaque lies at the wall. What goes on past REACH_MM is bone, or is joined to it.
WALL_MM, REACH_MM = 2.5, 6.0
DISTANCE_GRID_MM = 2.0


def densities(workup: Workup, ct: Image | None, threads: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values for the whole aorta, and each segment's calcium volume."""
    blood = None if ct is None else _blood(workup.thoracic, ct)
    if ct is None or blood is None or not blood.size:
        unknown = Missing("there is no CT beside the mask" if ct is None else "no section was measured")
        names = ("contrast", "lumen_hu", "calcium_threshold_hu", "calcium_volume_mm3")
        return dict.fromkeys(names, unknown), dict.fromkeys(SEGMENTS, unknown)
    # A bolus may have filled only part of the aorta, so its brightest fifth decides.
    contrast = bool(np.quantile(np.median(blood, axis=1), 0.8) > CONTRAST_HU)
    values: dict[str, Any] = {"contrast": contrast, "lumen_hu": round(float(np.median(blood)))}
    if contrast:
        hidden = Missing("contrast hides calcium")
        return values | {"calcium_threshold_hu": hidden, "calcium_volume_mm3": hidden}, dict.fromkeys(
            SEGMENTS, hidden
        )
    noise = 1.4826 * np.median(np.abs(blood - np.median(blood)))
    threshold = max(CALCIUM_HU, round(float(np.median(blood) + NOISE_SIGMAS * noise)))
    rows = KDTree(workup.profile.points_mm).query(_calcium(workup.course.vessel, ct, threshold, threads))[1]
    volumes = {
        name: workup.doubt(name)
        or round(np.count_nonzero(workup.segment_names[rows] == name) * ct.grid.voxel_volume_mm3, 1)
        for name in SEGMENTS
    }
    doubts = [volume for volume in volumes.values() if isinstance(volume, Missing)]
    total = (
        doubts[0] if doubts else sum(volume for volume in volumes.values() if not isinstance(volume, Missing))
    )
    return values | {"calcium_threshold_hu": threshold, "calcium_volume_mm3": total}, volumes


def _blood(profile: ops.Profile, ct: Image) -> Array:
    """(sections, points): whole voxels halfway to the wall, since interpolation would hide their noise."""
    sections = profile[profile.measured]
    return sample(ct, sections, sections.contours_uv_mm / 2, order=0)


def _calcium(vessel: Image, ct: Image, threshold: float, threads: int) -> Array:
    """The centres (n, 3) of the CT's calcified voxels."""
    low, high = vessel.grid.bounds_mm
    grid = Grid.covering(low - REACH_MM, high + REACH_MM, DISTANCE_GRID_MM)
    outside = ops.resample(vessel, grid, threads=threads).array < 0.5
    field = Image(ndimage.distance_transform_edt(outside, DISTANCE_GRID_MM) - DISTANCE_GRID_MM / 2, grid)
    part = ct[ct.grid.box_around(grid.bounds_mm)]
    distance = ops.resample(field, part.grid, fill=2 * REACH_MM, threads=threads).array
    dense = (part.array >= threshold) & (distance < REACH_MM + 2)
    numbers = ndimage.label(dense)[0][dense]
    sizes = np.bincount(numbers)
    beyond = np.bincount(numbers, distance[dense] > REACH_MM)
    at_wall = np.bincount(numbers, distance[dense] <= WALL_MM)
    large = (sizes * ct.grid.voxel_volume_mm3 >= LEAST_PLAQUE_MM3) & (sizes > 1)
    plaque = large & (beyond < 0.05 * sizes) & (at_wall > 0.5 * sizes)
    return part.grid.to_world(np.argwhere(dense)[plaque[numbers]])
