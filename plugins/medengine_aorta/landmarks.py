"""The valve, the origins of the arch branches and the hiatus, with the paper's fallbacks."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from medengine import Array, Flag, Image, InputError, Labels, curves, ops
from medengine_aorta.anatomy import BRANCHES
from medengine_aorta.corrections import GIVEN, Corrections
from medengine_aorta.course import Course
from medengine_aorta.coverage import describe_end, find_diaphragm

VALVE_FALLBACK_MM = 25
SHORTEST_ASCENDING_MM = 50
# Mean distances before the top of the arch in the twelve labelled training chests (SD 11 and 8 mm).
BEFORE_TOP_MM = {"brachiocephalic": 30, "left_subclavian": 7}
END_OF_MASK = "end of the mask"
ESTIMATED = "estimated from the arch's shape"
# How far below the valve a hiatus lies: at least, nearly always by, and at most.
LEAST_DROP_MM = 60
SURE_DROP_MM = 80
MOST_DROP_MM = 175
END_SLACK_MM = 12
FARTHEST_FROM_WALL_MM = 20


@dataclass(frozen=True, eq=False)
class Landmark:
    row: int
    point_mm: Array
    method: str


@dataclass
class Landmarks:
    found: dict[str, Landmark] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of the others is unknown. A valve with only a fallback is in both."""
    flags: list[Flag] = field(default_factory=list)
    past_diaphragm: str = ""
    """Why no position may be placed by the hiatus, when it is only the far end of a long mask."""

    def row(self, name: str) -> int | None:
        return self.found[name].row if name in self.found and name not in self.missing else None

    def lack(self, name: str, code: str, reason: str) -> None:
        self.missing[name] = reason
        self.flags.append(Flag(code, reason))


@dataclass(frozen=True)
class Evidence:
    course: Course
    profile: ops.Profile
    labels: Labels
    corrections: Corrections
    ct: Image | None
    lungs: Labels | None


def find_landmarks(seen: Evidence) -> Landmarks:
    marks = Landmarks()
    for name, point in seen.corrections.placed.items():
        marks.found[name] = _project(seen, name, point, GIVEN)
    _find_branches(marks, seen)
    if "valve" not in marks.found:
        _find_valve(marks, seen)
    if "hiatus" not in marks.found:
        _find_hiatus(marks, seen)
    _check_order(marks, seen.corrections)
    return marks


def _project(seen: Evidence, name: str, point: Array, method: str) -> Landmark:
    row = curves.nearest(seen.profile.points_mm, point)
    offset = point - seen.profile.points_mm[row]
    radius = np.nan_to_num(seen.profile.max_diameter_mm[row], nan=40) / 2
    if (
        np.linalg.norm(offset) > radius + FARTHEST_FROM_WALL_MM
        or abs(offset @ seen.profile.frames[row, 0]) > END_SLACK_MM
    ):
        raise InputError(
            f"{seen.corrections.name}: {name} lies outside the aorta's mask, {np.linalg.norm(offset):.0f} mm "
            "from its centreline; move the point or extend the mask"
        )
    return Landmark(row, point, method)


def _find_branches(marks: Landmarks, seen: Evidence) -> None:
    top = _top(seen.course)
    if top is None:
        for name in BEFORE_TOP_MM.keys() - marks.found.keys():
            marks.lack(name, "incomplete", "the arch is not in the scan or mask")
        return
    earlier = {
        name: _project(seen, name, *kept)
        for name, kept in seen.corrections.untouched.items()
        if name in BRANCHES
    }
    estimated = {
        name: Landmark(max(top - before, 0), seen.profile.points_mm[max(top - before, 0)], ESTIMATED)
        for name, before in BEFORE_TOP_MM.items()
    }
    given = dict(marks.found)
    # Each source adds what the better ones before it lack, as long as the branches stay in order.
    for source in (_origins(seen, top), earlier, estimated):
        for name, mark in source.items():
            if name not in marks.found and _in_order(marks.found | {name: mark}, BRANCHES):
                marks.found[name] = mark
    span = BEFORE_TOP_MM["brachiocephalic"] - BEFORE_TOP_MM["left_subclavian"]
    for name, side in (("brachiocephalic", -1), ("left_subclavian", 1)):
        if name not in marks.found:
            rows = [mark.row for other, mark in (marks.found | given).items() if other in BRANCHES]
            row = int(np.clip(min(rows) - span if side < 0 else max(rows) + span, 0, len(seen.profile) - 1))
            marks.found[name] = Landmark(row, seen.profile.points_mm[row], ESTIMATED)


def _top(course: Course) -> int | None:
    """The highest row of the arch, if enough of the arch is there to tell."""
    row = course.apex
    if row is None or any(gap.start - 40 < row < gap.stop + 15 for gap in course.long_gaps()):
        return None
    height = course.line.points_mm[:, 2]
    highest = round(np.flatnonzero(height > height.max() - 2).mean())
    return highest if abs(highest - row) < 35 else row - 7


def _origins(seen: Evidence, top: int) -> dict[str, Landmark]:
    """Where labelled branches, or else branches that are part of the mask, meet the wall of the arch."""
    arch = seen.profile[max(top - 80, 0) : top + 45]
    wall = arch.to_world(arch.contours_uv_mm)[arch.measured].reshape(-1, 3)
    if not len(wall):
        return {}
    tree = KDTree(wall)

    def origin(points: Array, method: str) -> Landmark | None:
        apart, nearest = tree.query(points, distance_upper_bound=10)
        if not np.isfinite(apart).any():
            return None
        point = wall[nearest[apart < apart.min() + 3]].mean(axis=0)
        return Landmark(curves.nearest(seen.profile.points_mm, point), point, method)

    labelled = {}
    for name in BRANCHES:
        branch = seen.labels.select(name)
        box = branch.nonzero_box()
        if box and (
            mark := origin(branch.grid[box].to_world(np.argwhere(branch.array[box])), "branch label")
        ):
            labelled[name] = mark
    if labelled:
        return labelled
    attached = [
        mark for points in seen.course.line.branches_mm if (mark := origin(points, "branch in the mask"))
    ]
    attached.sort(key=lambda mark: mark.row)
    names = {2: BRANCHES[::2], 3: BRANCHES}.get(len(attached), ())
    return dict(zip(names, attached, strict=False))


def _find_valve(marks: Landmarks, seen: Evidence) -> None:
    start, brachiocephalic = seen.profile.points_mm[0], marks.row("brachiocephalic")
    end = describe_end(seen.course.vessel, seen.labels.grid, seen.profile)
    ascending_mm = brachiocephalic if brachiocephalic is not None else _first_limb(seen.course)
    if seen.course.apex is None:
        cause = "the ascending aorta cannot be told without the arch"
    elif end.at_edge or (seen.ct and not seen.ct.grid.contains(start - (0, 0, 6))):
        cause = "the ascending aorta is cut off by the edge of the image"
    elif seen.ct and end.sawn_off:
        cause = "the ascending aorta's mask stops abruptly in one slice"
    elif ascending_mm < SHORTEST_ASCENDING_MM:
        cause = f"only {ascending_mm} mm of ascending aorta was found"
    else:
        marks.found["valve"] = Landmark(0, start, "start of the mask")
        return
    marks.lack("valve", "no_valve", f"the valve is not visible: {cause}")
    if brachiocephalic is not None and brachiocephalic >= VALVE_FALLBACK_MM:
        row = brachiocephalic - VALVE_FALLBACK_MM
        method = f"fallback: {VALVE_FALLBACK_MM} mm before the brachiocephalic origin"
        marks.found["valve"] = Landmark(row, seen.profile.points_mm[row], method)


def _first_limb(course: Course) -> int:
    return int(course.gaps.argmax()) if course.gaps.any() else len(course.gaps)


def _find_hiatus(marks: Landmarks, seen: Evidence) -> None:
    points, last = seen.profile.points_mm, len(seen.profile) - 1
    valve = marks.row("valve")
    if seen.lungs is None:
        _end_of_mask(marks, seen, points[valve or 0, 2] - points[last, 2])
        return
    diaphragm = find_diaphragm(seen.lungs)
    if diaphragm is None:
        marks.lack("hiatus", "incomplete", "the scan ends above the diaphragm, within the descending aorta")
        return
    level, method = diaphragm.z_mm, diaphragm.method
    if valve is not None and not diaphragm.is_dome and level > points[valve, 2] - LEAST_DROP_MM:
        level, method = (
            points[valve, 2] - LEAST_DROP_MM,
            f"{LEAST_DROP_MM} mm below the valve; the lungs end higher",
        )
    above = np.flatnonzero(points[:, 2] >= level)
    if not len(above) or above[-1] <= (marks.row("left_subclavian") or 0) + 40:
        marks.lack("hiatus", "incomplete", "little or none of the descending aorta lies above the diaphragm")
    elif (short_mm := points[above[-1], 2] - level) > END_SLACK_MM:
        marks.lack("hiatus", "incomplete", f"the descending aorta ends {short_mm:.0f} mm above the diaphragm")
    else:
        marks.found["hiatus"] = Landmark(int(above[-1]), points[above[-1]], method)


def _end_of_mask(marks: Landmarks, seen: Evidence, drop_mm: float) -> None:
    """With no lungs to go by, the mask's end stands for the hiatus if it lies well below the valve."""
    last = len(seen.profile) - 1
    at_edge = describe_end(seen.course.vessel, seen.labels.grid, seen.profile[::-1]).at_edge
    if at_edge and drop_mm < SURE_DROP_MM:
        marks.lack("hiatus", "incomplete", "the descending aorta is cut off by the edge of the image")
    elif drop_mm < LEAST_DROP_MM / 2 or last <= (marks.row("left_subclavian") or 0) + 40:
        marks.lack("hiatus", "incomplete", "the descending aorta ends well above where a diaphragm would be")
    else:
        marks.found["hiatus"] = Landmark(last, seen.profile.points_mm[last], END_OF_MASK)
        if drop_mm > MOST_DROP_MM:
            marks.past_diaphragm = (
                "the mask goes on into the abdomen, and without its CT the diaphragm is unknown"
            )
        if at_edge or marks.past_diaphragm:
            cause = (
                marks.past_diaphragm
                or "the mask runs out of its image, and without a CT the diaphragm is unknown"
            )
            marks.flags.append(Flag("no_diaphragm", f"{cause}: the descending aorta is measured to its end"))


def _in_order(found: dict[str, Landmark], names: tuple[str, ...]) -> bool:
    return all(a <= b for a, b in itertools.pairwise(found[name].row for name in names if name in found))


def _check_order(marks: Landmarks, corrections: Corrections) -> None:
    order = [
        name for name in ("valve", "sinotubular_junction", *BRANCHES, "hiatus") if marks.row(name) is not None
    ]
    for first, second in itertools.combinations(order, 2):
        if {first, second} & corrections.placed.keys() and marks.found[first].row > marks.found[second].row:
            raise InputError(f"{corrections.name}: {first} lies past {second} along the aorta")
