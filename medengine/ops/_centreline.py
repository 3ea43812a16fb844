"""From a skeleton to a smooth line through the centres of a vessel's sections, from end to end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from medengine import curves
from medengine.grid import Array
from medengine.image import Image
from medengine.ops._ostia import find_ostia
from medengine.ops._skeleton import Skeleton, skeleton
from medengine.ops._surface import LEVEL, Surface
from medengine.ops._sweep import Profile, sweep

ROUNDS = 3
END_ROWS = 40
# In vessel radii: the length over which the line is smoothed, and the part at each end whose sections may
# run into the end face and so cannot say where the centre is.
STIFFNESS = 0.6
BLIND_END = 0.55


@dataclass(frozen=True, eq=False)
class Centreline:
    points_mm: Array
    """(n, 3), a millimetre apart. Which end comes first is arbitrary."""
    ostia: Image | None = None
    """Where side branches leave; `sweep` takes it."""
    branches_mm: tuple[Array, ...] = ()
    """Points within each side branch that was found in the mask itself."""


def centreline(
    mask: Image | Surface, *, branches: Image | None = None, threads: int | None = None
) -> Centreline:
    """Of the mask's largest piece. `branches` marks side branches that were labelled apart from it.

    Raises ValueError for a mask that is no tube.
    """
    surface = Surface.of(mask, threads)
    bones = skeleton(surface, threads)
    radius = float(np.median(bones.radii_mm))
    step = min(radius / 6, 2.0)
    points = curves.evenly(_without_hooks(bones), step)
    if len(points) < 4:
        raise ValueError("the mask is not longer than it is wide")
    points = _smooth(points, np.ones(len(points)), STIFFNESS * radius / step)
    ostia = find_ostia(bones, points, branches)
    for _ in range(ROUNDS):
        points = _to_the_ends(surface, points, step, radius)
        sections = sweep(surface, points, ostia=ostia, threads=threads)
        trust = _trust(sections, radius)
        if np.count_nonzero(trust) < 4:
            raise ValueError("the mask has too few closed sections to be a tube")
        centres = sections.to_world(np.nan_to_num(sections.centroids_uv_mm)[:, None])[:, 0]
        first, last = np.flatnonzero(trust)[[0, -1]]
        points = _smooth(centres[first : last + 1], trust[first : last + 1], STIFFNESS * radius / step)
    points = _to_the_ends(surface, points, step / 8, radius)
    return Centreline(_whole_sections(surface, points, ostia, threads), ostia, tuple(bones.branches_mm))


def _without_hooks(bones: Skeleton) -> Array:
    """A skeleton's path leaves the axis near each end, for the farthest corner."""
    s, radii = curves.lengths_along(bones.trunk_mm), bones.radii_mm
    span = min(2.5 * np.quantile(radii, 0.75), s[-1] / 2)
    first = np.argmax(radii >= 0.85 * radii[s <= span].max())
    last = len(s) - np.argmax(radii[::-1] >= 0.85 * radii[s >= s[-1] - span].max())
    return bones.trunk_mm[first : max(last, first + 1)]


def _trust(sections: Profile, radius: float) -> Array:
    """How much each centroid counts. A wide vessel bends slowly, and a lopsided section is off the axis."""
    radii, s = sections.equivalent_diameter_mm / 2, sections.s_mm
    lopsided = np.abs(np.fft.rfft(sections.radii_mm)[:, 2:5]).sum(axis=1) / sections.radii_mm.sum(axis=1)
    trust = np.nan_to_num(np.minimum(radius / radii, 1) ** 4 / (1 + (lopsided / 0.07) ** 4))
    for from_end in (s, s[-1] - s):
        near = np.nan_to_num(radii[from_end < 1.5 * radius]).max()
        trust[from_end < BLIND_END * near] = 0
    return np.asarray(trust)


def _smooth(points: Array, weights: Array, length: float) -> Array:
    """Least squares with a penalty on the change of curvature, which does not pull an arch inwards."""
    count = len(points)
    bands = np.zeros((4, count))
    for stencil, penalty in (((-1, 3, -3, 1), length**6), ((1, -2, 1), (length / 2.5) ** 4)):
        for i, a in enumerate(stencil):
            for j, b in enumerate(stencil[i:], start=i):
                bands[j - i, i : count - len(stencil) + 1 + i] += penalty * a * b
    weights = np.maximum(weights, 1e-5)
    bands[0] += weights
    return np.asarray(linalg.solveh_banded(bands, weights[:, None] * points, lower=True))


def _to_the_ends(surface: Surface, points: Array, step: float, radius: float) -> Array:
    """The line, evenly spaced and carried straight on at both ends until it leaves the vessel."""
    ahead = np.arange(0, 3 * radius, step / 4)[1:, None]
    tails = []
    for end, before in ((points[0], points[1]), (points[-1], points[-2])):
        tail = end + ahead * curves.unit(end - before)
        inside = (
            ndimage.map_coordinates(surface.field.array, surface.field.grid.to_index(tail).T, order=1) > LEVEL
        )
        tails.append(tail[np.logical_and.accumulate(inside)])
    line = np.concatenate([tails[0][::-1], points, tails[1]])
    length = curves.lengths_along(line)[-1]
    return curves.points_at(line, np.linspace(0, length, max(round(length / step), 3) + 1))


def _whole_sections(surface: Surface, points: Array, ostia: Image | None, threads: int | None) -> Array:
    """A point per millimetre, less those at the ends whose sections the end face cuts into."""
    blur_mm = float(np.clip(surface.field.grid.spacing_mm.mean() / 2, 0.5, 2))
    length = curves.lengths_along(points)[-1]
    spare = (length - 2 * blur_mm) % 1
    points = curves.points_at(points, np.arange(blur_mm + spare / 2, length - blur_mm + 1e-6))

    def partial_rows(end: Array) -> int:
        sizes = np.nan_to_num(
            sweep(surface, end[:END_ROWS], ostia=ostia, threads=threads).equivalent_diameter_mm
        )
        return int(np.argmax((sizes[:-2] > 0) & (sizes[:-2] > 0.88 * sizes[2:])))

    points = points[partial_rows(points) : len(points) - partial_rows(points[::-1])]
    if len(points) < 8:
        raise ValueError("the mask is too short to have a centreline")
    return points
