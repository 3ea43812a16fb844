"""The space halfway between two images.

One field `u` holds the whole registration: its point `x` lies at `x - u` in the fixed image and at `x + u` in
the moving one. Swapping the images only changes the sign of `u`, so the two directions cannot disagree.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from medengine import Array, Grid, Transform
from medengine_registration.fields import Field, blurred, centres, determinant, tensor, times
from medengine_registration.pyramid import Pyramid

MIN_SIDE_VOXELS = 10
OVERLAP_MARGIN_MM = 20.0
MIN_HALF_JACOBIAN = 0.3
UNFOLD_ROUNDS, UNFOLD_SIGMAS = 40, (0.8, 0.8, 0.8)
INVERSE_STEPS, UNDAMPED_STEPS, INVERSE_MM = 40, 4, 0.02


@dataclass(frozen=True)
class View:
    """Both images in the midway space, with a control point on every `spacing`th voxel."""

    pair: tuple[Pyramid, Pyramid]
    voxel_mm: float
    spacing: int
    nodes: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((count - 1) * self.spacing + 1 for count in self.nodes.shape)

    def values(self, half: Field) -> list[Tensor]:
        return [side.at(self.voxel_mm).values_at(at, self.shape) for side, at in self._sides(half)]

    def known(self, half: Field) -> list[Tensor]:
        return [side.at(self.voxel_mm).known_at(at, self.shape) > 0.6 for side, at in self._sides(half)]

    def at_nodes(self, values: Tensor) -> Tensor:
        return values[:: self.spacing, :: self.spacing, :: self.spacing]

    def cell_means(self, values: Tensor) -> Tensor:
        padded = functional.pad(
            values[None], [self.spacing // 2, (self.spacing - 1) // 2] * 3, mode="replicate"
        )
        return functional.avg_pool3d(padded, self.spacing)[0]

    def _sides(self, half: Field) -> list[tuple[Pyramid, Tensor]]:
        points = half.points()
        return [(self.pair[0], points - half.vectors), (self.pair[1], points + half.vectors)]


class Midway:
    """The box in which the two images overlap once `shift_mm` is taken out."""

    def __init__(self, pair: tuple[Pyramid, Pyramid], shift_mm: Array, like: Tensor) -> None:
        self.pair = pair
        boxes = np.stack([pair[0].grid.bounds_mm + shift_mm / 2, pair[1].grid.bounds_mm - shift_mm / 2])
        low = np.maximum(boxes[:, 0].max(axis=0) - OVERLAP_MARGIN_MM, boxes[:, 0].mean(axis=0))
        high = np.minimum(boxes[:, 1].min(axis=0) + OVERLAP_MARGIN_MM, boxes[:, 1].mean(axis=0))
        self.centre, self.extent = (low + high) / 2, np.abs(high - low)
        vector = tensor(shift_mm[::-1] / 2, like).view(3, 1, 1, 1)
        self.start = Field(Grid.upright((1, 1, 1), 1.0, self.centre), vector)

    def view(self, voxel_mm: float, spacing: int) -> View:
        reach = np.maximum(self.extent, max(MIN_SIDE_VOXELS, 2 * spacing) * voxel_mm) / 2
        nodes = Grid.covering(self.centre - reach, self.centre + reach, voxel_mm * spacing)
        return View(self.pair, voxel_mm, spacing, nodes)


def unfolded(half: Field) -> Field:
    """The field, smoothed only where the way to either image comes close to folding."""
    identity = torch.eye(3, device=half.vectors.device).view(3, 3, 1, 1, 1)
    for _ in range(UNFOLD_ROUNDS):
        slopes = half.slopes()
        tight = (
            torch.minimum(determinant(identity + slopes), determinant(identity - slopes)) < MIN_HALF_JACOBIAN
        )
        if not tight.any():
            break
        share = (blurred(tight.float(), UNFOLD_SIGMAS) * 9).clamp(max=1)
        half = Field(half.grid, torch.lerp(half.vectors, blurred(half.vectors, UNFOLD_SIGMAS), share))
    return half


def whole_way(half: Field, covered: Grid, step_mm: float) -> Transform:
    """The transform from `x - half` to `x + half`, on a grid of `step_mm` that spans `covered`.

    Beyond the overlap, only the overall rotation and scale go on changing.
    """
    overall = half.fit(torch.ones_like(half.vectors[0])).without_shear()
    rest = Field(half.grid, half.vectors - overall.at(half.points()))
    undo = torch.linalg.inv(torch.eye(3, device=half.vectors.device) - overall.slope)
    low, high = covered.bounds_mm
    grid = Grid.covering(low, high, step_mm)
    targets = centres(grid, half.vectors).view(3, 1, 1, -1)
    points = targets + times(undo, overall.at(targets))
    active = torch.arange(points.shape[-1], device=points.device)
    for attempt in range(INVERSE_STEPS):
        own = points[..., active]
        misses = targets[..., active] + overall.at(own) + rest.at(own) - own
        points[..., active] = own + times(undo, misses) * (1 if attempt < UNDAMPED_STEPS else 0.6)
        active = active[misses.square().sum(dim=0).flatten() > INVERSE_MM**2]
        if not len(active):
            break
    vectors = 2 * (overall.at(points) + rest.at(points)).view(3, *grid.shape)
    return Transform(grid, vectors.flip(0).movedim(0, -1).cpu().numpy())
