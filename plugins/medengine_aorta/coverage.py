"""How much of the aorta a scan or mask holds: whether its ends are cut, and where the diaphragm is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from medengine import Array, Grid, Image, Labels, curves, ops

# The lungs' axial area, as a share of its largest: where the dome of the diaphragm enters them, and where
# only the costophrenic recesses are left. In the training chests that is just above the coeliac trunk.
DOME_SHARE = 0.7
RECESS_SHARE = 0.15


@dataclass(frozen=True)
class Diaphragm:
    z_mm: float
    method: str
    is_dome: bool = False


def find_diaphragm(lungs: Labels) -> Diaphragm | None:
    """The lungs end behind at about the twelfth thoracic vertebra, where the aorta passes the diaphragm."""
    areas = lungs.array.sum(axis=(1, 2))
    levels = lungs.grid.to_world([(level, 0, 0) for level in range(len(areas))])[:, 2]
    # The outermost slices of the coarse grid may lie just outside the scan.
    lowest = max(areas[:2]) / areas.max()
    if lowest < RECESS_SHARE:
        return Diaphragm(_level_at(RECESS_SHARE, areas, levels), "level of the lungs' bases")
    if lowest < DOME_SHARE - 0.1:
        return Diaphragm(
            _level_at(DOME_SHARE, areas, levels), "fallback: dome of the diaphragm", is_dome=True
        )
    return None


def _level_at(share: float, areas: Array, levels: Array) -> float:
    above = int(np.argmax(areas >= share * areas.max()))
    return float(np.interp(share * areas.max(), areas[above - 1 : above + 1], levels[above - 1 : above + 1]))


@dataclass(frozen=True)
class End:
    at_edge: bool
    """The vessel runs out of the image."""
    sawn_off: bool
    """It stops at once in one slice, as no anatomy does."""


def describe_end(vessel: Image, extent: Grid, sections: ops.Profile) -> End:
    """Of the end at the first of `sections`."""
    point, outwards = sections.points_mm[0], curves.unit(sections.points_mm[0] - sections.points_mm[3])
    area_mm2 = float(np.nan_to_num(sections.area_mm2[:10]).max()) or 500.0
    reach = 1.8 * np.sqrt(area_mm2 / np.pi) + float(extent.spacing_mm.max())
    near = vessel[vessel.grid.box_around([point - reach, point + reach])]
    voxels = near.grid.to_world(np.argwhere(near.array > 0.5))
    index = np.rint(extent.to_index(voxels[np.linalg.norm(voxels - point, axis=1) < reach]))
    at_edge = sawn_off = False
    for axis, spacing in enumerate(extent.spacing_mm):
        facing = outwards @ extent.affine[:3, axis] / spacing
        last = index[:, axis].max() if facing > 0 else index[:, axis].min()
        share = np.count_nonzero(index[:, axis] == last) * extent.voxel_volume_mm3 / spacing / area_mm2
        at_edge |= (
            abs(facing) > 0.1 and share > 0.25 and last == (extent.shape[axis] - 1 if facing > 0 else 0)
        )
        sawn_off |= abs(facing) > 0.3 and share > 0.7 and spacing <= 3
    return End(bool(at_edge), bool(sawn_off))
