"""The three segments and nine standard positions, from the profile and the landmarks."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from medengine import Array, Missing, ops
from medengine_aorta.anatomy import POSITIONS, SEGMENTS
from medengine_aorta.course import Course
from medengine_aorta.landmarks import END_OF_MASK, Landmarks

ARCH_PAST_SUBCLAVIAN_MM = 20
SINUSES_WITHIN_MM = 20
JUNCTION_PAST_SINUSES_MM = (5, 30)
LEAST_DIP = 0.02


@dataclass(frozen=True)
class Workup:
    """A row is a millimetre along the whole line. The thoracic aorta is the rows `first` to `last`."""

    course: Course
    profile: ops.Profile
    marks: Landmarks
    reasons: Array
    """For each row without a measurement, why; otherwise empty text."""

    @property
    def first(self) -> int:
        return self.marks.row("valve") or 0

    @property
    def last(self) -> int:
        return len(self.profile) - 1 if (row := self.marks.row("hiatus")) is None else row

    @property
    def thoracic(self) -> ops.Profile:
        return self.profile[self.first : self.last + 1]

    @functools.cached_property
    def spans(self) -> dict[str, slice]:
        """The rows of each segment, as far as they are known. Rows that cannot be told are in none."""
        start, stop = self.marks.row("brachiocephalic"), self.marks.row("left_subclavian")
        end = self.last + 1
        if start is not None and stop is not None:
            start, stop = max(start, self.first), min(stop + ARCH_PAST_SUBCLAVIAN_MM, end)
            bounds = [(self.first, start), (start, stop), (stop, end)]
        elif (top := self.course.apex) is not None:
            gap = min(self.course.long_gaps(), key=lambda gap: abs(gap.start + gap.stop - 2 * top))
            bounds = [(self.first, gap.start), (gap.start, gap.start), (gap.stop, end)]
        else:
            # A piece that reaches the diaphragm is descending aorta. Any other could be either limb.
            reaches = (
                self.marks.row("hiatus") is not None and self.marks.found["hiatus"].method != END_OF_MASK
            )
            bounds = [(0, 0), (0, 0), (self.first, end if reaches else 0)]
        return {name: slice(a, max(a, b)) for name, (a, b) in zip(SEGMENTS, bounds, strict=True)}

    @property
    def segment_names(self) -> Array:
        names = np.full(len(self.profile), "", object)
        for name, span in self.spans.items():
            names[span] = name
        return names

    def place(self, row: int) -> str:
        """How a message names a row."""
        name = self.segment_names[row]
        part = "the arch" if name == "arch" else f"the {name} aorta" if name else "the aorta"
        return f"{part} at s = {row - self.first} mm"

    def table(self) -> dict[str, Array]:
        s_mm = np.arange(self.last + 1 - self.first, dtype=float)
        return self.thoracic.table() | {
            "s_mm": s_mm,
            "segment": self.segment_names[self.first : self.last + 1],
        }

    @functools.cached_property
    def position_rows(self) -> dict[str, int | Missing]:
        sinuses, junction = self._root()
        brachiocephalic, subclavian, hiatus = map(self._row, ("brachiocephalic", "left_subclavian", "hiatus"))
        hiatus = Missing(self.marks.past_diaphragm) if self.marks.past_diaphragm else hiatus
        carotid = self.marks.row("left_carotid")
        rows = (
            sinuses,
            junction,
            _midway(junction, brachiocephalic),
            brachiocephalic,
            _midway(_midway(brachiocephalic, subclavian) if carotid is None else carotid, subclavian),
            subclavian if isinstance(subclavian, Missing) else subclavian + ARCH_PAST_SUBCLAVIAN_MM,
            _midway(subclavian, hiatus),
            hiatus,
            self._row("coeliac"),
        )
        return {name: self._measured(row) for name, row in zip(POSITIONS, rows, strict=True)}

    def measurements(self) -> dict[str, Any]:
        segments = {name: self._segment(name) for name in SEGMENTS}
        doubts = [doubt for name in SEGMENTS if (doubt := self.doubt(name))]
        whole = slice(self.first, self.last + 1)
        overall = self._sizes(whole, doubts[0] if doubts else None)
        return overall | {
            "segments": segments,
            "positions": {name: self._position(row) for name, row in self.position_rows.items()},
        }

    def doubt(self, segment: str) -> Missing | None:
        """Why a segment is incomplete, if it is."""
        needs = {
            "ascending": ("valve", "brachiocephalic"),
            "arch": ("brachiocephalic", "left_subclavian"),
            "descending": ("left_subclavian", "hiatus"),
        }
        for name in needs[segment]:
            if isinstance(row := self._row(name), Missing):
                return row
        span = self.spans[segment]
        if segment == "arch" and (span.start == 0 or span.stop == len(self.profile)):
            return Missing("the arch is cut off")
        if span.stop - span.start < 2:
            return Missing("the landmarks leave this segment no length")
        return self._first_reason(span)

    def _first_reason(self, span: slice) -> Missing | None:
        return next((Missing(reason) for reason in self.reasons[span] if reason), None)

    def _row(self, name: str) -> int | Missing:
        if (row := self.marks.row(name)) is not None:
            return row
        return Missing(self.marks.missing.get(name, f"the {name} origin is not known; give it in landmarks="))

    def _measured(self, row: int | Missing) -> int | Missing:
        if isinstance(row, Missing):
            return row
        if row >= len(self.profile):
            return Missing("it lies past the end of the mask")
        return self._first_reason(slice(row, row + 1)) or row

    def _root(self) -> tuple[int | Missing, int | Missing]:
        valve, junction = self._row("valve"), self.marks.row("sinotubular_junction")
        if isinstance(valve, Missing):
            return valve, valve if junction is None else junction
        near = slice(valve, valve + SINUSES_WITHIN_MM + 1 if junction is None else junction + 1)
        sinuses = self._first_reason(near) or valve + _crest(self.profile.area_mm2[near])
        if junction is not None or isinstance(sinuses, Missing):
            return sinuses, sinuses if junction is None else junction
        beyond = slice(sinuses + JUNCTION_PAST_SINUSES_MM[0], sinuses + JUNCTION_PAST_SINUSES_MM[1] + 1)
        return sinuses, self._first_reason(beyond) or beyond.start + _crest(-self.profile.area_mm2[beyond])

    def _s_mm(self, row: int) -> float | Missing:
        if isinstance(valve := self._row("valve"), Missing):
            return valve
        if any(gap.start < row for gap in self.course.long_gaps()):
            return Missing("a long part of the aorta before it is missing")
        return float(row - self.first)

    def _position(self, row: int | Missing) -> dict[str, Any] | Missing:
        if isinstance(row, Missing):
            return row
        sizes = ("max_diameter_mm", "perpendicular_diameter_mm", "equivalent_diameter_mm", "area_mm2")
        values = {name: round(float(getattr(self.profile, name)[row]), 3) for name in sizes}
        return {"s_mm": self._s_mm(row), **values, "point_mm": self.profile.points_mm[row].round(3)}

    def _segment(self, name: str) -> dict[str, Any]:
        span = self.spans[name]
        return self._sizes(span, self.doubt(name))

    def _sizes(self, span: slice, doubt: Missing | None) -> dict[str, Any]:
        names = (
            "max_diameter_mm",
            "max_s_mm",
            "max_point_mm",
            "mean_diameter_mm",
            "sd_diameter_mm",
            "length_mm",
            "volume_ml",
            "tortuosity",
        )
        if doubt:
            # A lower bound under a name of its own, so that nobody takes it for the maximum.
            seen = self.profile.max_diameter_mm[span][self.profile.measured[span]]
            bound = {"max_diameter_at_least_mm": round(float(seen.max()), 3)} if seen.size else {}
            return dict.fromkeys(names, doubt) | bound
        diameters, points = self.profile.max_diameter_mm[span], self.profile.points_mm
        widest, end = span.start + int(diameters.argmax()), min(span.stop, self.last)
        length_mm = float(end - span.start)
        values = (
            round(float(diameters.max()), 3),
            self._s_mm(widest),
            points[widest].round(3),
            round(float(diameters.mean()), 3),
            round(float(diameters.std()), 3),
            length_mm,
            round(float(self.profile.area_mm2[span.start : end].sum()) / 1000, 3),
            round(length_mm / float(np.linalg.norm(points[end] - points[span.start])), 3),
        )
        return dict(zip(names, values, strict=True))


def _crest(values: Array) -> int:
    """The highest row. If that is only the end of a slope that goes on, an earlier peak is the anatomy."""
    highest = int(values.argmax())
    dips = values - np.minimum.accumulate(values[::-1])[::-1]
    if highest < len(values) - 3 or dips.max() < LEAST_DIP * abs(values[highest]):
        return highest
    return int(dips.argmax())


def _midway(first: int | Missing, second: int | Missing) -> int | Missing:
    if isinstance(first, Missing):
        return first
    return second if isinstance(second, Missing) else (first + second) // 2
