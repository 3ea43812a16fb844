"""Checks that two scans are one patient's venous and arterial phase, and lays one on the other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from medengine import Case, Flag, Image, InputError, Transform, ops
from medengine_pdac.preprocessing import shared_grid

UNSEEN_HU = -2000
"""Marks where the arterial scan does not reach. It is below the networks' window."""
LEAST_OVERLAP_MM = 30
COMPARED_MM = 4.0
# The lower of a voxel's two values: soft tissue, and tissue that holds contrast in both phases, less bone.
TISSUE_HU, VESSEL_HU = (30, 130), (90, 260)
# Real pairs measured 5 to 33 HU for tissue and 25 to 320 HU for vessels.
CLEAR_TISSUE_HU, CLEAR_VESSEL_HU = 2, 10
LEAST_VOXELS = 100


@dataclass(frozen=True)
class Phases:
    images: dict[str, Image]
    """`venous`, and with a second phase `arterial` and `aligned`, which is it on the venous grid."""
    transform: Transform | None = None
    flags: tuple[Flag, ...] = ()


def align(case: Case) -> Phases:
    venous, arterial = case.inputs["venous"], case.inputs["arterial"]
    _check_pair(venous, arterial)
    transform = case.register("registration", venous, arterial)
    with case.timed("phases"):
        aligned = transform.warp(arterial, venous.grid, fill=UNSEEN_HU)
        flags = _check_order(venous, aligned) if case.settings.check_phases else ()
    return Phases({"venous": venous, "arterial": arterial, "aligned": aligned}, transform, flags)


def _check_pair(venous: Image, arterial: Image) -> None:
    if len({venous.source.patient_id, arterial.source.patient_id} - {None, ""}) > 1:
        raise InputError(f"{arterial.source.name}: has another patient ID than {venous.source.name}")
    ours, theirs = venous.grid.bounds_mm, arterial.grid.bounds_mm
    if (np.minimum(ours[1], theirs[1]) - np.maximum(ours[0], theirs[0])).min() < LEAST_OVERLAP_MM:
        raise InputError(
            f"{arterial.source.name}: the arterial phase ({arterial.grid.describe_extent()}) does not "
            f"overlap the venous phase ({venous.grid.describe_extent()}) by {LEAST_OVERLAP_MM} mm"
        )
    if np.array_equal(venous.upright().array, arterial.upright().array):
        raise InputError(f"{arterial.source.name}: the arterial and the venous phase are the same scan")


def _check_order(venous: Image, aligned: Image) -> tuple[Flag, ...]:
    tissue, vessels = contrast_gains_hu(venous, aligned)
    if tissue > CLEAR_TISSUE_HU and vessels < -CLEAR_VESSEL_HU:
        raise InputError(
            f"{venous.source.name}: the phases look swapped, since this venous scan has the brighter "
            "arteries and the darker organs; exchange venous and arterial, or set check_phases=false"
        )
    if tissue < CLEAR_TISSUE_HU and vessels > CLEAR_VESSEL_HU:
        return ()
    return (Flag("phases_unclear", "the contrast does not show that the phases are arterial and venous"),)


def contrast_gains_hu(venous: Image, aligned: Image) -> tuple[float, float]:
    """How much brighter the arterial phase is in most soft tissue, and in vessels; NaN without any.

    The liver makes the first negative. The second is the balance of the largest changes either way, which
    the arteries make positive. Taking the lower of the two values leaves out moving gas and oral contrast.
    """
    from scipy import ndimage

    grid = shared_grid([venous], COMPARED_MM)
    late, early = (ops.resample(one, grid, fill=UNSEEN_HU, antialias=True).array for one in (venous, aligned))
    gain, lower = early - late, np.minimum(early, late)
    tissue = gain[(lower > TISSUE_HU[0]) & (lower < TISSUE_HU[1])]
    vessels = gain[ndimage.binary_erosion((lower > VESSEL_HU[0]) & (lower < VESSEL_HU[1]))]
    if min(tissue.size, vessels.size) < LEAST_VOXELS:
        return np.nan, np.nan
    return float(np.median(tissue)), float(np.percentile(vessels, (2, 98)).sum())
