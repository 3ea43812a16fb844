"""The aorta's course: one line from the heart downwards through all of the mask's pieces."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from medengine import Array, CaseFailed, Grid, Image, curves, ops
from medengine_aorta.pieces import large_pieces

LEAST_DIAMETER_MM = 11
LEAST_LENGTH_MM = 30
WIDEST_GAP_MM = 160
# Past this a gap hides how the vessel runs within it.
SHORT_GAP_MM = 30
ARCH_DEGREES = 110
GAP_DEGREES = 90


@dataclass(frozen=True, eq=False)
class Course:
    vessel: Image
    """The pieces that the line runs through, cleaned: boolean, or probabilities."""
    surface: ops.Surface
    line: ops.Centreline
    gaps: Array
    """The rows of the line that cross from one piece to the next."""
    stray_ml: float
    """Large pieces that are no part of the line."""

    @property
    def apex(self) -> int | None:
        return apex(self.line.points_mm)

    def long_gaps(self) -> list[slice]:
        return [run for run in runs(self.gaps) if run.stop - run.start > SHORT_GAP_MM]


def runs(marked: Array) -> list[slice]:
    """Each unbroken run of true rows."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], marked, [False]])))
    return [slice(int(start), int(stop)) for start, stop in edges.reshape(-1, 2)]


@dataclass(frozen=True, eq=False)
class _Tube:
    piece: Image
    surface: ops.Surface
    line: ops.Centreline


def trace(aorta: Image, branches: Image | None = None, threads: int | None = None) -> Course:
    """From a boolean mask or from probabilities. `branches` marks arch branches with labels of their own."""
    pieces = large_pieces(aorta)
    tubes = [tube for piece in pieces if (tube := _tube(piece, aorta.grid, branches, threads))]
    if sum(len(tube.line.points_mm) for tube in tubes) < LEAST_LENGTH_MM:
        cause = "nothing is a vessel of its size" if aorta.array.max() > 0.5 else "nothing is marked as aorta"
        raise CaseFailed("no_aorta", f"no thoracic aorta was found: {cause}")
    chain, used = [tubes[0].line.points_mm], tubes[:1]
    for tube in tubes[1:]:
        if longer := _attach(chain, tube.line.points_mm):
            chain, used = longer, [*used, tube]
    points, gaps = _across_gaps(chain)
    if _runs_backwards(points):
        points, gaps = points[::-1], gaps[::-1]
    vessel, surface = used[0].piece, used[0].surface
    if len(used) > 1:
        vessel = Image(np.maximum.reduce([tube.piece.array for tube in used]), vessel.grid)
        surface = ops.Surface.of(vessel, threads, extent=aorta.grid)
    branched = max((tube.line for tube in used), key=lambda line: len(line.branches_mm))
    stray = [piece for piece in pieces if all(piece is not tube.piece for tube in used)]
    return Course(
        vessel, surface, replace(branched, points_mm=points), gaps, sum(map(_volume_mm3, stray)) / 1000
    )


def apex(points: Array) -> int | None:
    """The top of the arch, from the line's shape alone. None if the line does not turn back on itself."""
    row = int(
        (np.linalg.norm(points - points[0], axis=1) + np.linalg.norm(points - points[-1], axis=1)).argmax()
    )
    if not 10 < row < len(points) - 10:
        return None
    headings = curves.unit(points[8:] - points[:-8])
    before, after = headings[: row - 4], headings[row - 4 :]
    return row if (before @ after.T).min() < np.cos(np.radians(ARCH_DEGREES)) else None


def _tube(piece: Image, extent: Grid, branches: Image | None, threads: int | None) -> _Tube | None:
    surface = ops.Surface.of(piece, threads, extent=extent)
    try:
        line = ops.centreline(surface, branches=branches, threads=threads)
    except ValueError:
        return None
    wide = _volume_mm3(piece) / len(line.points_mm) > np.pi / 4 * LEAST_DIAMETER_MM**2
    return _Tube(piece, surface, line) if wide else None


def _volume_mm3(piece: Image) -> float:
    return np.count_nonzero(piece.array > 0.5) * piece.grid.voxel_volume_mm3


def _attach(chain: list[Array], piece: Array) -> list[Array] | None:
    """The chain with one more piece, where the piece carries on from an end of it or fills a gap in it."""
    options = []
    for place, step in itertools.product(range(len(chain) + 1), (1, -1)):
        longer = [*chain[:place], piece[::step], *chain[place:]]
        options.append((sum(_cost(a, b) for a, b in itertools.pairwise(longer)), longer))
    cost, best = min(options, key=lambda option: option[0])
    if any(apex(part) is not None for part in best):
        # With the arch in hand, what is left of the aorta runs nearly straight on from one of its ends.
        for before, after in itertools.pairwise(best):
            far = np.linalg.norm(after[0] - before[-1]) > WIDEST_GAP_MM / 2
            if far or _turn_in_gap(before, after) > np.radians(GAP_DEGREES):
                return None
    return best if np.isfinite(cost) else None


def _turn_in_gap(first: Array, second: Array) -> float:
    ways = curves.unit(np.array([first[-1] - first[-4], second[0] - first[-1], second[3] - second[0]]))
    return float(np.arccos(np.clip((ways[:-1] * ways[1:]).sum(axis=1), -1, 1)).sum())


def _cost(first: Array, second: Array) -> float:
    """Two limbs side by side could be joined at either end; the arch is at the upper one."""
    gap_mm = float(np.linalg.norm(second[0] - first[-1]))
    if gap_mm > WIDEST_GAP_MM:
        return np.inf
    over_the_top = curves.unit(first[-1] - first[-4])[2] - curves.unit(second[3] - second[0])[2]
    return gap_mm + 20 * (_turn_in_gap(first, second) - float(over_the_top))


def _across_gaps(chain: list[Array]) -> tuple[Array, Array]:
    parts, gaps = [chain[0]], [np.zeros(len(chain[0]), bool)]
    for before, after in itertools.pairwise(chain):
        count = max(round(float(np.linalg.norm(after[0] - before[-1]))), 2)
        parts += [np.linspace(before[-1], after[0], count + 1)[1:-1], after]
        gaps += [np.ones(count - 1, bool), np.zeros(len(after), bool)]
    return np.concatenate(parts), np.concatenate(gaps)


def _runs_backwards(points: Array) -> bool:
    """The descending limb is much the longer. Where both are cut short, it is the one behind."""
    top = apex(points)
    if top is None:
        return bool(points[0, 2] < points[-1, 2])
    first, second = top, len(points) - top
    if max(first, second) > max(1.3 * min(first, second), 170):
        return first > second
    return bool(points[:top, 1].mean() > points[top:, 1].mean())
