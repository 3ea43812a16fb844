"""Further looks at the vessel that the first one found.

A network's edge shifts a little with where its voxels happen to fall. The mean over shifted grids does not.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor

from medengine import Grid, Image, ops
from medengine_aorta.pieces import large_pieces

MARGIN_MM = 22
# Whole voxels, so that the coarser levels of the network see other grids too.
STAGGER, PERIOD = 5, 16
LEAST_LOG = -12
# At the scan's edge a shifted grid sees air, and a vessel that runs out of the scan would seem to end there.
RIM = 2


def averaged(first: Tensor, grid: Grid, aorta: int, look: Callable[[Grid], Tensor], count: int) -> Tensor:
    """The geometric mean of `count` sets of probabilities (classes, z, y, x) on `grid`, with `first`."""
    if count == 1 or min(grid.shape) <= 2 * RIM:
        return first
    if not (pieces := large_pieces(Image(first[aorta].cpu().numpy(), grid))):
        return first
    vessel = Image(np.any([piece.array > 0.5 for piece in pieces], axis=0), pieces[0].grid)
    low, high = vessel.grid[vessel.nonzero_box() or ()].bounds_mm
    spans = zip(grid.box_around([low - MARGIN_MM, high + MARGIN_MM]), grid.shape, strict=True)
    box = tuple(slice(max(span.start, RIM), min(span.stop, size - RIM)) for span, size in spans)
    part = grid[box]
    total = first[:, *box].log().clamp(min=LEAST_LOG)
    for number in range(1, count):
        shift = number / count + number * STAGGER % PERIOD // 2
        affine = part.affine.copy()
        affine[:3, 3] = part.to_world([-shift] * 3)
        shape = -(-np.add(part.shape, int(shift)) // PERIOD) * PERIOD
        logs = look(Grid(tuple(shape), affine)).log().clamp(min=LEAST_LOG)
        back = logs.new_full((1, 3, 1, 1, 1), shift)
        total += ops.warp(logs[None], back, mode="cubic", padding="border", size=part.shape)[0]
    mean = first.clone()
    mean[:, *box] = (total / count).softmax(dim=0)
    return mean
