"""Telling apart the passes that a scanner made over one stretch of the body under one series UID."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from medengine.io.dicom.frames import Frame
from medengine.io.dicom.pixels import Pixels

SAME_POSITION_MM = 0.02
PAUSE_SECONDS = 3.0
MIN_RUN = 3

Heights = Mapping[Frame, float]
"""How far each frame lies along the slices' normal, in mm."""
Frames = list[Frame]


def split_phases(frames: Frames, heights: Heights) -> list[Frames] | None:
    """The phases as acquired, without slices sent twice; None if they cannot be told apart."""
    frames = _without_copies(frames, heights)
    places = _places(frames, heights)
    repeats = {len(place) for place in places}
    # MR acquires one volume in interleaved packets, which together are evenly spaced.
    if repeats == {1} and frames[0].text("Modality") != "CT" and _is_even(frames, heights):
        return [frames]
    for blocks in _candidate_blocks(frames, heights, repeated=repeats != {1}):
        phases = _join_adjacent(blocks, heights)
        distinct = all(len(_places(phase, heights)) == len(phase) for phase in phases)
        complete = len(repeats) > 1 or repeats == {1} or repeats == {len(phases)}
        if len(phases) > 1 and distinct and complete:
            return phases
    return [frames] if repeats == {1} else _by_turn(places)


def _places(frames: Frames, heights: Heights) -> list[Frames]:
    """The frames at each position, from the lowest."""
    places: list[Frames] = []
    for frame in sorted(frames, key=heights.__getitem__):
        if not places or heights[frame] - heights[places[-1][0]] > SAME_POSITION_MM:
            places.append([])
        places[-1].append(frame)
    return places


def _is_even(frames: Frames, heights: Heights) -> bool:
    steps = np.diff(sorted(heights[frame] for frame in frames))
    return not steps.size or bool(np.ptp(steps) <= max(0.11, 0.02 * steps.min()))


def _without_copies(frames: Frames, heights: Heights) -> Frames:
    """A copy has the pixels of another slice at its position, and either its identity or no other role."""
    pairs = [
        pair
        for place in _places(frames, heights)
        for pair in itertools.pairwise(sorted(place, key=_identity))
    ]
    copies = {
        second for first, second in pairs if _identity(first) == _identity(second) and _same(first, second)
    }
    rest = [(first, second) for first, second in pairs if second not in copies]
    if all(_acquisition(first) == _acquisition(second) for first, second in rest) and all(
        _same(first, second) for first, second in rest
    ):
        copies.update(second for _, second in rest)
    return [frame for frame in frames if frame not in copies]


def _identity(frame: Frame) -> tuple[str, str, int]:
    return frame.text("InstanceNumber"), frame.text("SOPInstanceUID"), frame.index


def _acquisition(frame: Frame) -> tuple[Hashable, ...]:
    return *(key(frame) for key in _KEYS), frame.seconds


def _same(first: Frame, second: Frame) -> bool:
    if first.header is second.header:
        return False
    return np.array_equal(Pixels(first.header).frame(first.index), Pixels(second.header).frame(second.index))


def _first_of(*keywords: str) -> Callable[[Frame], float | None]:
    """Reads enhanced files' binary attributes and classic files' text alike."""

    def key(frame: Frame) -> float | None:
        value = next((frame.tags[keyword].value for keyword in keywords if keyword in frame.tags), None)
        return value if isinstance(value, int | float) else None

    return key


_KEYS = (
    _first_of("TemporalPositionIndex", "TemporalPositionIdentifier"),
    _first_of("FrameAcquisitionNumber", "AcquisitionNumber"),
    _first_of("NominalPercentageOfCardiacPhase", "NominalCardiacTriggerDelayTime", "TriggerTime"),
)


def _order(frame: Frame) -> tuple[float, int]:
    return frame.number("InstanceNumber") or 0, frame.index


def _candidate_blocks(frames: Frames, heights: Heights, repeated: bool) -> Iterator[list[Frames]]:
    """Ways to cut the frames into blocks that were each acquired in one go, the most trusted first."""
    even = not repeated and _is_even(frames, heights)
    for key in _KEYS:
        blocks = _grouped(frames, key)
        if repeated or all(_is_even(block, heights) for block in blocks):
            yield blocks
    if even:
        return
    for blocks in (_between_pauses(frames), _numbered_runs(frames, heights)):
        if len(frames) >= MIN_RUN * len(blocks) and (repeated or all(_is_even(b, heights) for b in blocks)):
            yield blocks
    if repeated:
        yield _grouped(frames, lambda frame: os.path.split(str(frame.header.file))[0])


def _grouped(frames: Frames, key: Callable[[Frame], float | str | None]) -> list[Frames]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return [groups[value] for value in sorted(groups, key=lambda value: (value is None, value))]


def _between_pauses(frames: Frames) -> list[Frames]:
    timed = sorted(((frame.seconds or 0, frame) for frame in frames), key=lambda pair: pair[0])
    blocks = [[timed[0][1]]]
    for (before, _), (now, frame) in itertools.pairwise(timed):
        if now - before > PAUSE_SECONDS:
            blocks.append([])
        blocks[-1].append(frame)
    return blocks


def _numbered_runs(frames: Frames, heights: Heights) -> list[Frames]:
    """The stretches over which instance numbers move one way through the body."""
    runs: list[Frames] = [[]]
    for frame in sorted(frames, key=_order):
        if run := runs[-1]:
            step = heights[frame] - heights[run[-1]]
            if abs(step) <= SAME_POSITION_MM or step * (heights[run[-1]] - heights[run[0]]) < 0:
                runs.append([])
        runs[-1].append(frame)
    return runs


def _join_adjacent(blocks: list[Frames], heights: Heights) -> list[Frames]:
    """A block on new ground continues the phase, as in step-and-shoot; one that overlaps starts one."""
    phases: list[Frames] = []
    low = high = 0.0
    for block in blocks:
        first, last = min(map(heights.__getitem__, block)), max(map(heights.__getitem__, block))
        if not phases or (first <= high + SAME_POSITION_MM and last >= low - SAME_POSITION_MM):
            phases.append([])
            low, high = first, last
        phases[-1] += block
        low, high = min(low, first), max(high, last)
    return phases


def _by_turn(places: Sequence[Frames]) -> list[Frames] | None:
    """Every position was scanned equally often: the first turn at each is the first phase, and so on."""
    if len({len(place) for place in places}) > 1:
        return None
    if all(len({frame.seconds for frame in place} - {None}) == len(place) for place in places):
        turns = [sorted(place, key=lambda frame: frame.seconds or 0) for place in places]
        return [list(phase) for phase in zip(*turns, strict=True)]
    if any(len(set(map(_order, place))) < len(place) for place in places):
        return None
    phases = [list(phase) for phase in zip(*(sorted(place, key=_order) for place in places), strict=True)]
    orders = [[_order(frame) for frame in phase] for phase in phases]
    return phases if all(order in (sorted(order), sorted(order)[::-1]) for order in orders) else None
