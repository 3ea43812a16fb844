"""Aneurysms made by stretching a scan away from the aorta's axis. The labels stretch with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medengine import Array
from medengine_aorta.training.volumes import AXIS_STEP_MM

WIDEST_MM = 94
ASCENDING_MM = (12, 90)
BLEND_MM = 7.0


@dataclass(frozen=True)
class Bulge:
    axis: Array
    """(n, 4): points and the radius there, AXIS_STEP_MM apart."""
    at: int
    growth_mm: float
    """Of the radius, on average around the vessel."""
    length_mm: float
    flatness: float
    """The exponent of the profile along the vessel: 2 is a bell, and more a tube with shoulders."""
    side: Array
    lean: float
    """How much more it grows towards `side`: 0 is concentric, 1 leaves the far wall in place."""
    focus: float
    """Above 0, the growth is confined to that side: a sac."""
    knee_mm: float
    """Where the stretching ends, from the new wall. Inside it, the wall keeps its sharpness."""
    reach_mm: float
    """Over which the surroundings are squeezed."""

    @property
    def centre_mm(self) -> Array:
        return np.asarray(self.axis[self.at, :3] + self.side * self.growth_mm * self.lean)

    @property
    def radius_mm(self) -> float:
        return float(self.axis[self.at, 3] + self.growth_mm)

    def source(self, points_mm: Tensor) -> Tensor:
        """Where the points (..., 3) of the stretched scan lie in the original."""
        span = int(1.7 * self.length_mm / AXIS_STEP_MM) + 2
        near = np.arange(max(self.at - span, 0), min(self.at + span + 1, len(self.axis)))
        along = np.abs(near - self.at) * AXIS_STEP_MM / self.length_mm
        growth = self.growth_mm * np.exp(-(along**self.flatness)) * np.clip(near / 5 + 0.2, 0, 1)
        origin = self.axis[self.at, :3]
        table = points_mm.new_tensor(np.column_stack([self.axis[near] - [*origin, 0], growth]))
        points, axis = points_mm - points_mm.new_tensor(origin), table[:, :3]
        # A soft nearest point of the axis, so that the field is smooth inside the arch too.
        closeness = (points @ axis.T - axis.square().sum(1) / 2) / BLEND_MM**2
        foot = (closeness - closeness.amax(-1, keepdim=True)).clamp(min=-30).softmax(-1) @ table
        outward = points - foot[..., :3]
        distance = outward.norm(dim=-1).clamp(min=1e-3)
        facing = outward @ points.new_tensor(self.side) / distance
        lobe = ((1 + facing) / 2).clamp(min=0) ** self.focus if self.focus else 1.0
        gain = (foot[..., 4] * (1 + self.lean * facing) * lobe).maximum(-0.6 * foot[..., 3])
        wall = foot[..., 3] + gain
        knee = (wall + self.knee_mm).maximum(gain + 0.3 * foot[..., 3])
        fading = torch.exp(
            -((distance - knee.maximum(wall)).clamp(min=0) / self.reach_mm).square().clamp(max=30)
        )
        shift = gain * distance.minimum(knee) / wall.minimum(knee) * fading
        return points_mm - outward * (shift / distance)[..., None]


def draw_bulge(axis: Array, random: np.random.Generator, *, large: bool) -> Bulge:
    """A fusiform or saccular aneurysm, or else a slight widening or narrowing."""
    ascending = random.uniform(*ASCENDING_MM) / AXIS_STEP_MM
    at = int(min(ascending if random.random() < 0.4 else random.uniform(3, len(axis)), len(axis) - 1))
    tangent = axis[min(at + 1, len(axis) - 1), :3] - axis[max(at - 1, 0), :3]
    side = np.cross(tangent, random.normal(size=3))
    growth = random.uniform(21, WIDEST_MM / 2) - axis[at, 3] if large else random.uniform(-5, 6)
    saccular = large and random.random() < 0.22
    growth = max(growth * (0.7 if saccular else 1), 3 if large else -5)
    shortest = 10 + 0.55 * abs(growth)
    return Bulge(
        axis,
        at,
        growth,
        length_mm=shortest * random.uniform(0.9, 1.4) if saccular else random.uniform(shortest, 75),
        flatness=random.choice([2, 2, 3, 4]),
        side=side / np.linalg.norm(side),
        lean=1.0 if saccular else random.choice([0, random.uniform(0, 0.8)]),
        focus=random.uniform(0.3, 2) if saccular else 0.0,
        knee_mm=random.uniform(-9, -2) if random.random() < 0.4 else random.uniform(-2, 20),
        reach_mm=random.uniform(12, 35) + 0.6 * abs(growth),
    )


def draw_decoy(centre_mm: Array, random: np.random.Generator) -> Bulge:
    """Widens whatever lies at a point, such as the pulmonary trunk, so that size alone marks no aorta."""
    direction = random.normal(size=3)
    line = centre_mm + np.outer(np.arange(-12, 13) * AXIS_STEP_MM, direction / np.linalg.norm(direction))
    axis = np.column_stack([line, np.full(len(line), 14.0)])
    return Bulge(axis, 12, random.uniform(4, 14), random.uniform(25, 50), 2, np.zeros(3), 0, 0, 3, 30)
