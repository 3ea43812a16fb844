"""Finds the lungs on a coarse grid, so that the network sees only the chest."""

import numpy as np
from scipy import ndimage

from medengine import Array, CaseFailed, Grid, Image, Labels, ops

COARSE_MM = 4.0
AIR_HU = -400
# Lung is air with tissue in it. The gas of sinuses, gut and table, and the room, is darker.
GAS_HU = -960
DENSE_LUNG_HU = -920
LEAST_LUNG_ML = 100
HALF_WIDTH_MM = 120
BELOW_LUNGS_MM = 45
ABOVE_LUNGS_MM = 25


def find_lungs(ct: Image) -> Labels:
    low, high = ct.grid.bounds_mm
    grid = Grid.covering(low, high, COARSE_MM)
    hu = ops.resample(ct, grid, fill=np.nan).array
    air = hu < AIR_HU
    pieces, count = ndimage.label(air & _lung_pockets(hu, air))
    tissue = np.bincount(pieces[hu > GAS_HU], minlength=count + 1) * grid.voxel_volume_mm3 / 1000
    tissue[0] = 0
    if tissue.max() < LEAST_LUNG_ML:
        raise CaseFailed("no_chest", "the scan shows no thoracic aorta: it holds no lungs")
    largest = int(tissue.argmax())
    levels = [box[0] for box in ndimage.find_objects(pieces)]
    beside = [
        piece
        for piece in np.flatnonzero(tissue > 0.1 * tissue[largest])
        if _shared_fraction(levels[piece - 1], levels[largest - 1]) > 0.6
    ]
    return Labels(np.isin(pieces, beside).astype(np.uint8), grid, {"lungs": 1})


def chest_bounds(ct: Image, lungs: Labels) -> Array:
    """The world box (2, 3) around the mediastinum, within the scan."""
    box = lungs.nonzero_box()
    assert box is not None
    low, high = lungs.grid[box].bounds_mm
    centre = (low + high) / 2
    wanted = [
        [*(centre[:2] - HALF_WIDTH_MM), low[2] - BELOW_LUNGS_MM],
        [*(centre[:2] + HALF_WIDTH_MM), high[2] + ABOVE_LUNGS_MM],
    ]
    return np.clip(wanted, *ct.grid.bounds_mm)


def _lung_pockets(hu: Array, air: Array) -> Array:
    """In each axial slice, the air that lies within the body or, where a narrow field of view cuts the
    lungs open, that is dense enough to be lung."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    solid = ndimage.binary_opening(hu >= AIR_HU, in_plane)
    pieces, _ = ndimage.label(solid)
    body = pieces == np.bincount(pieces[solid], minlength=2).argmax()
    pockets, count = ndimage.label(air, in_plane)

    def most(part: Array, whole: Array) -> Array:
        sizes = [np.bincount(pockets[where], minlength=count + 1) for where in (part & whole, whole)]
        return np.asarray(sizes[0] > 0.6 * sizes[1])

    deep = ndimage.binary_erosion(air, in_plane, iterations=2)
    return np.asarray((most(_between(body & solid, axis=1), air) | most(hu > DENSE_LUNG_HU, deep))[pockets])


def _between(body: Array, axis: int) -> Array:
    before = np.logical_or.accumulate(body, axis)
    return np.asarray(before & np.flip(np.logical_or.accumulate(np.flip(body, axis), axis), axis))


def _shared_fraction(levels: slice, others: slice) -> float:
    return float(
        (min(levels.stop, others.stop) - max(levels.start, others.start)) / (levels.stop - levels.start)
    )
