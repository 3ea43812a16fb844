"""A labelled scan as one array that a single warp turns into a sample."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from medengine import Array, Grid, Image, Labels, Runtime, ops
from medengine_aorta.anatomy import BRANCHES, LABELS
from medengine_aorta.training.preprocessing import AIR_HU, resample_ct

# The channels are int16, coded so that the zeros outside a scan mean air, far from the aorta:
# HU - AIR_HU; (FAR_MM - signed distance to the wall) * PER_MM; and each branch's share of a voxel * WHOLE.
FAR_MM = 12.0
PER_MM = 200.0
WHOLE = 1000.0
HALF_WIDTH_MM = 140
BEYOND_AORTA_MM = 150
AXIS_STEP_MM = 4


def prepare_volume(
    ct: Image, labels: Labels, spacing_mm: tuple[float, ...], runtime: Runtime, *, nearest: bool = False
) -> Mapping[str, Array]:
    """`axis` is the centreline from its upper end: z, y, x in mm from the first voxel, and the radius."""
    grid = _grid(ct, labels, spacing_mm)
    volume = np.zeros((2 + len(BRANCHES), *grid.shape), np.int16)
    volume[0] = np.rint(resample_ct(ct, grid, runtime).array - AIR_HU).clip(0, 4000)

    def share(name: str) -> Array:
        if nearest:
            return ops.resample(labels, grid, threads=runtime.threads).select(name).array.astype(np.float32)
        return ops.resample(labels.select(name), grid, antialias=True, threads=runtime.threads).array

    aorta = Image(share("aorta"), grid)
    distance = _distance_mm(aorta, smooth=not nearest)
    volume[1] = np.rint((FAR_MM - distance) * PER_MM)
    for channel, name in enumerate(BRANCHES, start=2):
        volume[channel] = np.rint(share(name) * WHOLE)
    inside = np.argwhere(distance < 0)
    return {
        "volume": volume,
        "spacing_mm": grid.spacing_mm,
        "inside_mm": (inside * grid.spacing_mm)[:: len(inside) // 2000 + 1],
        "axis": _axis(Image(aorta.array > 0.5, grid), distance, runtime),
        "blood_hu": np.array(np.median(volume[0][distance < 0]) + AIR_HU if len(inside) else 40.0),
        "drawn": np.array([name in labels.names for name in LABELS]),
    }


def _grid(ct: Image, labels: Labels, spacing_mm: tuple[float, ...]) -> Grid:
    """Around the aorta. Its voxels fall on the scan's own where the spacings agree, so nothing is blurred."""
    scan = ct.grid.bounds_mm
    box = labels.select("aorta").nonzero_box()
    low, high = scan if box is None else labels.grid[box].bounds_mm
    reach = np.array([HALF_WIDTH_MM, HALF_WIDTH_MM, (high[2] - low[2]) / 2 + BEYOND_AORTA_MM])
    low, high = np.clip((low + high) / 2 + np.outer([-1, 1], reach), *scan)
    step = np.array(spacing_mm[::-1])
    low = scan[0] + np.floor((low - scan[0]) / step) * step
    return Grid.upright(tuple(np.floor((high - low) / step + 1e-3).astype(int)[::-1] + 1), spacing_mm, low)


def _distance_mm(share: Image, *, smooth: bool) -> Array:
    """The signed distance to the wall, negative inside and at most FAR_MM, without the voxels' steps."""
    spacing = share.grid.spacing_mm
    distance = np.full(share.grid.shape, FAR_MM, np.float32)
    box = Image(share.array > 0.5, share.grid).nonzero_box(margin=int(FAR_MM / spacing.min()) + 2)
    if box is None:
        return distance
    part, half = share.array[box], spacing.min() / 2
    depth = ndimage.distance_transform_edt(part > 0.5, spacing)
    rough = np.where(part > 0.5, half - depth, ndimage.distance_transform_edt(part <= 0.5, spacing) - half)
    rough = np.where((part > 0.01) & (part < 0.99), (1 - 2 * part) * half, rough)
    distance[box] = (ndimage.gaussian_filter(rough, 0.6) if smooth else rough).clip(-100, FAR_MM)
    return distance


def _axis(aorta: Image, distance: Array, runtime: Runtime) -> Array:
    """Empty where the label is no tube; such a case gets no aneurysms."""
    try:
        points = ops.centreline(aorta, threads=runtime.threads).points_mm[::AXIS_STEP_MM]
    except ValueError:
        return np.zeros((0, 4))
    index = aorta.grid.to_index(points if points[0, 2] > points[-1, 2] else points[::-1])
    depth = -ndimage.map_coordinates(distance, index.T, order=1, mode="nearest")
    # The depth falls to nothing at the two ends, and lies under the mean radius elsewhere.
    radius = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(depth, 7), 1.5).clip(3) + 1.4
    return np.column_stack([index * aorta.grid.spacing_mm, radius])
