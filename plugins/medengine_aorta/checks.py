"""Quality checks. Each names its place; where it knows the sections to be wrong, they are withheld."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from medengine import Array, Flag, Image, ops
from medengine_aorta.course import runs
from medengine_aorta.workup import Workup

THICKEST_SLICE_MM = 5.0
STRAY_ML = 5.0
# Sections this close to a wrong one share its fault.
MARGIN_MM = 4
# A gap's faces may be slanted, and cut into the sections beside it.
CUT_MARGIN_MM = 10
# The root has lobes of its own, and the last sections of a mask show the shape of its end.
ROOT_MM, END_MM = 25, 5
# Limits of shape, each beyond what the labelled training chests reach, a dissected aorta included.
WAIST_MM, ROOT_WAIST_MM = 1.8, 4.0
SIDE_SLOPE, CLIFF_SLOPE, STEP_SLOPE = 1.3, 2.0, 1.8
LONGEST_LOBE_MM = 45
NORMAL_MM = 34
FUNNEL_MM = 20
FLATNESS = 1.7
NARROWEST_MM, WIDEST_MM = 6, 130
NOT_BLOOD_HU = -60
NOT_BLOOD_SHARE = 0.2
UNSURE_SHARE = 0.3


@dataclass(frozen=True)
class Fault:
    code: str
    rows: Array
    text: str
    withhold: bool
    margin_mm: int = MARGIN_MM


def checked(
    workup: Workup, ct: Image | None, probability: Image | None, trust_shape: bool
) -> tuple[Workup, dict[Flag, Array]]:
    """The work-up without the sections that are known to be wrong, and each fault's flag with its rows."""
    flags: dict[Flag, Array] = {}
    reasons = workup.reasons.copy()
    thoracic = np.zeros(len(workup.profile), bool)
    thoracic[workup.first : workup.last + 1] = True
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        faults = [*_gaps(workup), *_content(workup.profile, ct), *_certainty(workup.profile, probability)]
        faults += [] if trust_shape else _shape(workup)
    for fault in faults:
        near = ndimage.binary_dilation(fault.rows, iterations=fault.margin_mm)
        for run in runs(near):
            rows = run.start + np.flatnonzero(fault.rows[run])
            # Whatever is withheld from the thoracic aorta has a flag, so a second one would only repeat it.
            known = (thoracic[run] & (reasons[run] != "")).any()
            matters = thoracic[run if fault.withhold else rows].any()
            message = (
                f"{workup.place(int(np.median(rows)))} {fault.text}{_extent(workup.profile, rows, fault)}"
            )
            flags |= {Flag(fault.code, message): rows} if matters and not known else {}
            if fault.withhold:
                reasons[run] = np.where(reasons[run] == "", message, reasons[run])
    return replace(workup, profile=workup.profile.without(reasons != ""), reasons=reasons), flags


def _extent(profile: ops.Profile, rows: Array, fault: Fault) -> str:
    if fault.code != "leak":
        return f", over {rows[-1] - rows[0] + 1} mm"
    return f"; the outline is {np.nanmax(profile.max_diameter_mm[rows]):.0f} mm across and is not counted"


def input_flags(workup: Workup, image: Image, given_mask: bool) -> Iterator[Flag]:
    slice_mm = max(image.source.slice_mm or 0, float(image.grid.spacing_mm.max()))
    if slice_mm > THICKEST_SLICE_MM + 0.01:
        cause = f"the slices are {slice_mm:.3g} mm thick, over {THICKEST_SLICE_MM:.0f} mm"
        yield Flag("thick_slices", f"{cause}: the root and the arch are blurred most")
    if given_mask and workup.course.stray_ml > STRAY_ML:
        yield Flag(
            "broken",
            f"{workup.course.stray_ml:.0f} ml of the mask lies apart from the aorta and is not measured",
        )


def _gaps(workup: Workup) -> Iterator[Fault]:
    yield Fault("broken", workup.course.gaps, "is missing between two pieces", True, CUT_MARGIN_MM)
    yield Fault(
        "incomplete", ~workup.profile.measured, "has no closed outline, or is cut by the image's edge", True
    )


def _shape(workup: Workup) -> Iterator[Fault]:
    profile, arch = workup.profile, workup.spans["arch"]
    inner = np.zeros(len(profile), bool)
    inner[ROOT_MM:-END_MM] = True
    radii, longest = profile.radii_mm, profile.max_diameter_mm
    slope = np.zeros_like(radii)
    slope[2:-2] = np.abs(radii[4:] - radii[:-4]) / 4
    # A wide aneurysm in the bend of the aorta is steep and dented by nature.
    scale = np.maximum(2 * np.median(radii, axis=1) / NORMAL_MM, 1)
    one_sided = np.where(inner, slope.max(axis=1) - 2 * np.median(slope, axis=1), 0) / scale
    lobed = _waist_mm(profile) / scale**1.5 > np.where(inner, WAIST_MM, ROOT_WAIST_MM)
    stuck_on = ndimage.grey_closing(lobed | (one_sided > CLIFF_SLOPE), LONGEST_LOBE_MM, mode="nearest")
    either = "a leak into a neighbour, or a saccular aneurysm"
    yield Fault("leak", stuck_on, f"has a second lobe: {either} (then set trust_shape=true)", True)
    # The funnels of the arch's branches are bulges of this kind.
    one_sided[max(arch.start - FUNNEL_MM, 0) : arch.stop] = 0
    yield Fault("implausible_shape", one_sided > SIDE_SLOPE, f"bulges on one side: {either}", False)
    step = np.median(slope, axis=1) > STEP_SLOPE
    yield Fault("implausible_shape", step & inner, "changes its width abruptly", False)
    flat = longest > FLATNESS * profile.perpendicular_diameter_mm
    yield Fault("implausible_shape", flat & inner, "is far from round", False)
    size = ((longest < NARROWEST_MM) & inner) | (longest > WIDEST_MM)
    yield Fault("implausible_shape", size, "has a size that no aorta has", True)


def _waist_mm(profile: ops.Profile) -> Array:
    """How far the contour dips below the chords that span it: nothing for any convex section."""
    contour = profile.contours_uv_mm
    dips = []
    for reach in (3, 6, 10):
        before, after = np.roll(contour, reach, axis=1), np.roll(contour, -reach, axis=1)
        chord, point = after - before, contour - before
        inwards = chord[..., 0] * point[..., 1] - chord[..., 1] * point[..., 0]
        dips.append((inwards / np.linalg.norm(chord, axis=-1)).max(axis=1))
    return np.asarray(np.max(dips, axis=0))


def _content(profile: ops.Profile, ct: Image | None) -> Iterator[Fault]:
    if ct is None:
        return
    rings = np.stack([sample(ct, profile, profile.contours_uv_mm * share) for share in (0.35, 0.55, 0.75)])
    weights = profile.radii_mm**2
    # The mean along the vessel keeps the noise of a low-dose scan from counting as fat.
    foreign = ndimage.uniform_filter(np.nan_to_num(rings), (1, 5, 3), mode="nearest") < NOT_BLOOD_HU
    share = (foreign.mean(axis=0) * weights).sum(axis=1) / weights.sum(axis=1)
    yield Fault(
        "leak",
        share > NOT_BLOOD_SHARE,
        "takes in lung or fat: the mask has leaked or does not fit the CT",
        True,
    )


def _certainty(profile: ops.Profile, probability: Image | None) -> Iterator[Fault]:
    """A sure edge is a step: 3 mm to either side of it, the probability is near 0 or 1."""
    if probability is None:
        return
    contour, radii = profile.contours_uv_mm, profile.radii_mm[..., None]
    inside, outside = (sample(probability, profile, contour * (1 + shift / radii)) for shift in (-3, 3))
    share = ndimage.uniform_filter1d((inside - outside < 0.5).mean(axis=1), 7)
    share[: END_MM * 2] = share[-END_MM:] = 0
    yield Fault("unsure", share > UNSURE_SHARE, "has an edge that the network is unsure of", False)


def sample(image: Image, profile: ops.Profile, uv_mm: Array, order: int = 1) -> Array:
    """The image at points (n, k, 2) of each section; NaN where a point is."""
    index = image.grid.to_index(profile.to_world(uv_mm))
    values = ndimage.map_coordinates(
        image.array, np.moveaxis(np.nan_to_num(index), -1, 0), output=np.float32, order=order, mode="nearest"
    )
    return np.where(np.isnan(index[..., 0]), np.nan, values)
