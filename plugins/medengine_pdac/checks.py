"""Reasons to look at a result before using its numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import ndimage

from medengine import Flag, Grid, Labels, ops
from medengine_pdac.phases import UNSEEN_HU, Phases
from medengine_pdac.verdict import Verdict

USUAL_GLAND_ML = (20, 250)
LEAST_MAIN_SHARE = 0.8
# Late and slow alignment see both phases in one window, so they cannot follow a much larger shift.
MOST_MOTION_MM = 25
# A network tends to stop drawing a little before the image ends.
EDGE_MM = 4.0
BELOW_AIR_HU = 0.6 * UNSEEN_HU


def cut_off(piece: ops.Component, grid: Grid, phases: Phases, needs: Sequence[str]) -> bool:
    """Whether a piece reaches the edge of `grid`, or of a phase that the method `needs`."""
    steps = int(np.ceil(EDGE_MM / grid.spacing_mm.min()))
    around = np.argwhere(ndimage.binary_dilation(np.pad(piece.mask.array, steps), iterations=steps)) - steps
    points, venous = piece.mask.grid.to_world(around), phases.images["venous"].grid
    if not (grid.contains(points) & venous.contains(points)).all():
        return True
    if set(needs) <= {"venous"}:
        return False
    index = np.rint(venous.to_index(points)).astype(int).clip(0, np.subtract(venous.shape, 1))
    return bool((phases.images["aligned"].array[tuple(index.T)] < BELOW_AIR_HU).any())


def gland_flags(largest: ops.Component, volume_ml: float, cut: bool) -> Iterator[Flag]:
    if cut:
        yield Flag("pancreas_cut", "the pancreas reaches the edge of a phase, so part of it was not examined")
    elif not USUAL_GLAND_ML[0] <= volume_ml <= USUAL_GLAND_ML[1]:
        yield Flag("unusual_volume", f"{volume_ml:.0f} ml was drawn, which is unusual for a pancreas")
    if (share := largest.volume_ml / volume_ml) < LEAST_MAIN_SHARE:
        yield Flag("pancreas_in_pieces", f"the largest piece is only {share:.0%} of the drawn pancreas")


def motion_mm(gland: ops.Component, phases: Phases) -> float | None:
    """How far the pancreas lies from its place in the other phase, on average."""
    if phases.transform is None:
        return None
    points = gland.mask.grid.to_world(np.argwhere(gland.mask.array)[:: gland.voxels // 2000 + 1])
    return float(np.linalg.norm(phases.transform.to_moving(points) - points, axis=1).mean())


def motion_flags(moved_mm: float | None) -> Iterator[Flag]:
    if moved_mm is not None and moved_mm > MOST_MOTION_MM:
        yield Flag("large_motion", f"the pancreas lies {moved_mm:.0f} mm apart in the two phases")


def tumour_flags(labels: Labels, verdict: Verdict, members: Mapping[str, Verdict]) -> Iterator[Flag]:
    if dissenting := [name for name, own in members.items() if own.positive != verdict.positive]:
        says = "no tumour" if verdict.positive else "a tumour"
        yield Flag("members_disagree", f"unlike the vote, {' and '.join(dissenting)} alignment found {says}")
    for number, tumour in enumerate(verdict.tumours, start=1):
        near = tuple(slice(max(part.start - 2, 0), part.stop + 2) for part in tumour.box)
        if not labels[near].select("pancreas").array.any():
            yield Flag("tumour_outside", f"tumour {number} does not lie by the drawn pancreas")
