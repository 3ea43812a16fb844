"""Aorta shapes with exactly known diameters and landmarks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from medengine import Array, Grid, Labels, Tube, curves
from medengine_aorta.anatomy import BRANCHES, LABELS

KINDS = (
    "normal",
    "ascending-aneurysm",
    "descending-aneurysm",
    "coarctation",
    "tortuous",
    "elliptic",
    "branches",
    "oblique",
)
STEP_MM = 0.5
# The course of a typical aorta, in LPS millimetres, from the valve to below the diaphragm.
COURSE_MM = np.array(
    [
        (8, -26, -48),
        (-7, -35, -24),
        (-13, -37, 4),
        (-8, -28, 32),
        (5, -5, 51),
        (19, 24, 49),
        (27, 45, 25),
        (28, 52, -15),
        (25, 52, -65),
        (18, 45, -120),
        (9, 32, -185),
    ],
    float,
)
# For each branch: where it leaves, in millimetres past the top of the arch; its diameter; its direction.
BRANCH_SHAPES = ((-33, 13.0, (-0.3, -0.1, 1)), (-16, 8.0, (0.1, -0.1, 1)), (0, 10.0, (0.25, 0.05, 1)))


@dataclass(frozen=True, eq=False)
class Phantom:
    trunk: Tube
    branches: dict[str, Tube]
    s_mm: dict[str, float]
    """Where the branches leave and, with a root, where the sinuses and the junction are."""

    def labels(self, grid: Grid) -> Labels:
        array = (self.trunk.distance_mm(grid) < 0).astype(np.uint8)
        for name, branch in self.branches.items():
            array[(branch.distance_mm(grid) < 0) & (array == 0)] = LABELS[name]
        return Labels(array, grid, {name: LABELS[name] for name in ("aorta", *self.branches)})

    def mask(self, spacing_mm: ArrayLike, turn_degrees: ArrayLike = (0, 0, 0)) -> Labels:
        """Trunk and branches as one label, on a grid that may be turned against the patient's axes."""
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_euler("xyz", turn_degrees, degrees=True).as_matrix()
        points = np.concatenate([tube.points_mm for tube in (self.trunk, *self.branches.values())])
        points = points @ turn[:3, :3]
        margin = self.trunk.long_mm.max() / 2 + 8
        grid = Grid.covering(points.min(axis=0) - margin, points.max(axis=0) + margin, spacing_mm)
        labels = self.labels(Grid(grid.shape, turn @ grid.affine))
        return Labels(labels.array.clip(0, 1), labels.grid, {"aorta": 1})

    def true_diameter_mm(self, points_mm: ArrayLike) -> Array:
        """The longest diameter of the section nearest to each point."""
        return np.asarray(self.trunk.long_mm[self.trunk.nearest(np.asarray(points_mm))])


def make_phantom(
    kind: str = "normal", seed: int = 0, *, root: bool = False, branches: bool = False, peak_mm: float = 0
) -> Phantom:
    """One of KINDS. `peak_mm` sets the width of an aneurysm; `root` adds sinuses and a junction."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    random = np.random.default_rng(seed)
    points = _course(kind, random)
    s = curves.lengths_along(points)
    top = float(s[points[:, 2].argmax()])
    places: dict[str, float] = {}
    long = np.interp(s, (0, s[-1]), (random.uniform(30, 34), random.uniform(20, 24)))

    def swell(at: float, width: float, to: float) -> None:
        long[:] += (to - np.interp(at, s, long)) * np.exp(-0.5 * ((s - at) / width) ** 2)

    if kind == "ascending-aneurysm":
        swell(random.uniform(55, 62), 15 if root else 19, peak_mm or random.uniform(46, 54))
    elif kind == "descending-aneurysm":
        swell(top + random.uniform(110, 160), 24, peak_mm or random.uniform(50, 70))
    elif kind == "coarctation":
        swell(top + random.uniform(35, 55), 8, random.uniform(10, 14))
    if root:
        sinuses = random.uniform(10, 13)
        long += np.interp(s, (0, sinuses), (-4, 0)) + 4.5 * np.exp(-0.5 * ((s - sinuses) / 5.5) ** 2)
        long -= 3.5 * np.exp(-0.5 * ((s - sinuses - 14) / 5.5) ** 2)
        places["sinuses"] = float(s[long[s < 20].argmax()])
        beyond = (s > places["sinuses"] + 5) & (s < places["sinuses"] + 30)
        places["sinotubular_junction"] = float(s[beyond][long[beyond].argmin()])
    short = long * (random.uniform(0.78, 0.85) if kind == "elliptic" else random.uniform(0.95, 1))
    tubes = {}
    if branches or kind == "branches":
        for name, (past_top, diameter, direction) in zip(BRANCHES, BRANCH_SHAPES, strict=True):
            places[name] = top + past_top + random.uniform(-1.5, 1.5)
            tubes[name] = _branch(
                points, places[name], float(np.interp(places[name], s, short)), direction, diameter
            )
    return Phantom(Tube(points, long, short), tubes, places)


def _course(kind: str, random: np.random.Generator) -> Array:
    knots = COURSE_MM * random.uniform(0.95, 1.1, 3) + random.normal(0, 1.2, COURSE_MM.shape)
    if kind == "tortuous":
        knots[7:10, 0] += np.array([14, -16, 18]) * random.uniform(0.8, 1.3)
    if kind == "oblique":
        knots = Rotation.from_euler("xyz", random.uniform(-20, 20, 3), degrees=True).apply(knots)
    along = curves.lengths_along(knots)
    return curves.evenly(CubicSpline(along, knots, bc_type="natural")(np.arange(0, along[-1], 0.1)), STEP_MM)


def _branch(trunk: Array, s_mm: float, trunk_mm: float, direction: ArrayLike, diameter_mm: float) -> Tube:
    """A straight vessel through the point of the wall above the trunk's centre at `s_mm`."""
    row = round(s_mm / STEP_MM)
    heading, tangent = curves.unit(np.asarray(direction, float)), curves.frames(trunk)[row, 0]
    origin = trunk[row] + curves.unit(heading - heading @ tangent * tangent) * trunk_mm / 2
    points = origin + np.arange(-9, 50, STEP_MM)[:, None] * heading
    return Tube(points, np.full(len(points), diameter_mm), np.full(len(points), diameter_mm))
