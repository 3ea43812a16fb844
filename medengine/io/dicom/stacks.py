"""Sorting frames into stacks: parallel slices of one series and one phase, each position once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medengine.grid import Array
from medengine.io.dicom.frames import Frame
from medengine.io.dicom.phases import split_phases

SAME_DIRECTION = 1e-3
SAME_PIXEL_MM = 1e-3
MAX_GAP_MM = 10.0


@dataclass(frozen=True, eq=False)
class Stack:
    frames: tuple[Frame, ...]
    """In order along the normal."""
    label: str = ""
    """What `series=` calls it: the series number, and `.1`, `.2`, ... if several stacks share it."""
    phases: int = 1
    """How many phases its series has; 0 if it holds several that cannot be told apart."""
    copies: int = 0

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @cached_property
    def normal(self) -> Array:
        return normal_of(self.first)

    @cached_property
    def positions(self) -> Array:
        return np.array([frame.position for frame in self.frames])

    @cached_property
    def steps_mm(self) -> Array:
        return np.diff(self.positions @ self.normal)

    @cached_property
    def slice_mm(self) -> float:
        """The larger of the usual thickness and the usual step."""
        thickness = np.median([abs(frame.number("SliceThickness") or 0) for frame in self.frames])
        return float(max(thickness, np.median(self.steps_mm) if self.steps_mm.size else 0))

    @property
    def coverage_mm(self) -> float:
        return float(np.minimum(self.steps_mm, MAX_GAP_MM).sum()) + min(self.slice_mm, MAX_GAP_MM)

    @property
    def seconds(self) -> float | None:
        times = (self.frames[0].seconds, self.frames[-1].seconds)
        return min((time for time in times if time is not None), default=None)


def normal_of(frame: Frame) -> Array:
    along_row, along_column = np.reshape(frame.orientation, (2, 3))
    normal = np.cross(along_row, along_column)
    return np.asarray(normal / np.linalg.norm(normal))


def sort_into_stacks(frames: Iterable[Frame]) -> list[Stack]:
    series = defaultdict(list)
    for frame in frames:
        series[_series_key(frame)].append(frame)
    stacks = [stack for group in series.values() for alike in _by_plane(group) for stack in _phases(alike)]
    stacks.sort(key=lambda stack: (_series_number(stack), stack.first.b_value or 0))
    totals, seen = Counter(map(_series_number, stacks)), Counter[int]()
    labelled = []
    for stack in stacks:
        seen[number := _series_number(stack)] += 1
        labelled.append(
            replace(stack, label=f"{number}.{seen[number]}" if totals[number] > 1 else str(number))
        )
    return labelled


def _series_number(stack: Stack) -> int:
    return int(stack.first.number("SeriesNumber") or 0)


def _series_key(frame: Frame) -> tuple[Hashable, ...]:
    """What all slices of one volume share."""
    keywords = ["PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality"]
    if not frame.text("SeriesInstanceUID"):
        keywords += ["StudyDate", "SeriesDescription", "SeriesTime", "ConvolutionKernel", "SliceThickness"]
    if frame.text("Modality") == "MR":
        contrast = (
            frame.image_type,
            frame.b_value,
            frame.text("EchoNumbers"),
            frame.tags.get("EffectiveEchoTime"),
        )
        return frame.shape, *map(frame.text, keywords), *contrast
    return frame.shape, *map(frame.text, keywords)


def _by_plane(frames: list[Frame]) -> list[list[Frame]]:
    """Groups of one orientation and pixel size, give or take the rounding of their digits."""
    exact = defaultdict(list)
    for frame in frames:
        exact[frame.orientation + frame.pixel_mm].append(frame)
    planes, tolerance = np.array(list(exact)), [SAME_DIRECTION] * 6 + [SAME_PIXEL_MM] * 2
    groups: defaultdict[int, list[Frame]] = defaultdict(list)
    for plane, members in zip(planes, exact.values(), strict=True):
        groups[int((np.abs(planes - plane) <= tolerance).all(axis=1).argmax())] += members
    return list(groups.values())


def _phases(frames: list[Frame]) -> list[Stack]:
    along = np.array([frame.position for frame in frames]) @ normal_of(frames[0])
    heights = dict(zip(frames, along.tolist(), strict=True))
    phases = split_phases(frames, heights)
    copies = len(frames) - sum(map(len, phases or [frames]))
    return [
        Stack(tuple(sorted(phase, key=heights.__getitem__)), phases=len(phases or ()), copies=copies)
        for phase in phases or [frames]
    ]
