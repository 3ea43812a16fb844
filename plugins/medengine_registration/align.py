"""The shift between two images, by trying every shift at once. Their origins may be any distance apart."""

import numpy as np
import torch
from torch import Tensor

from medengine import Array, Grid
from medengine_registration.descriptors import describe, features
from medengine_registration.fields import centres
from medengine_registration.pyramid import Pyramid

SMALLER_VOXELS, LARGER_VOXELS = 28**3, 56**3
# Among shifts that match about as well, the headers' is taken: a repeating pattern must not jump a period.
HEADER_BONUS, HEADER_REACH_VOXELS = 0.1, 4


def best_shift(fixed: Pyramid, moving: Pyramid, finest_mm: float) -> Array:
    """The LPS vector from a point of `fixed` to its place in `moving`."""
    volumes = sorted(np.prod(np.ptp(pyramid.grid.bounds_mm, axis=0)) for pyramid in (fixed, moving))
    voxel_mm = float(
        max(np.cbrt(volumes[0] / SMALLER_VOXELS), np.cbrt(volumes[1] / LARGER_VOXELS), finest_mm)
    )
    (ours, a, known_a), (theirs, b, known_b) = _coarse(fixed, voxel_mm), _coarse(moving, voxel_mm)
    size = [-(-(m + n) // 8) * 8 for m, n in zip(ours.shape, theirs.shape, strict=True)]

    def correlate(first: Tensor, second: Tensor) -> Tensor:
        pairs = zip(first, second, strict=True)
        spectrum = sum(torch.fft.rfftn(p, size).conj() * torch.fft.rfftn(q, size) for p, q in pairs)
        return torch.fft.irfftn(spectrum, size).roll([side - 1 for side in ours.shape], (0, 1, 2))

    energy = (
        correlate(a.square().sum(0, True), known_b).relu()
        * correlate(known_a, b.square().sum(0, True)).relu()
    )
    # The correlation coefficient times the root of the overlap: how far the match lies beyond chance.
    score = correlate(a, b) / (energy + 1e-4 * energy.max() + 1e-12) ** 0.25
    first = theirs.to_world([0, 0, 0]) - ours.to_world(np.subtract(ours.shape, 1))
    shifts = centres(Grid.upright(tuple(size), voxel_mm, first), score)
    nearness = 1 / (1 + shifts.square().sum(0) / (HEADER_REACH_VOXELS * voxel_mm) ** 2)
    best = ((score + 1e-6) * (1 + HEADER_BONUS * nearness)).argmax()
    return shifts.flatten(1)[:, best].cpu().numpy()[::-1].astype(float)


def _coarse(pyramid: Pyramid, voxel_mm: float) -> tuple[Grid, Tensor, Tensor]:
    layer = pyramid.at(voxel_mm)
    low, high = layer.grid.bounds_mm
    grid = Grid.covering(low, high, voxel_mm)
    points = centres(grid, layer.values)
    known = layer.known_at(points, grid.shape) > 0.4
    channels = features(describe(layer.values_at(points, grid.shape), known))
    return grid, torch.from_numpy(channels).to(known.device), known[None].float()
