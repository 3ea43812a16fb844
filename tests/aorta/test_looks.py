import numpy as np
import pytest
import torch

from medengine import Grid
from medengine_aorta.looks import averaged

GRID = Grid.upright((40, 48, 48), 2.0, (-47, -47, 0))


def tube(grid, radius_mm=14):
    """A vessel along z, in a scan that ends with GRID."""
    points = grid.centres_mm()
    depth = np.where(GRID.contains(points), radius_mm - np.hypot(points[..., 0] - 3, points[..., 1] + 5), -20)
    return torch.from_numpy(np.float32([0 * depth, depth])).softmax(dim=0)


@pytest.mark.parametrize("count", [2, 3, 8])
def test_looks_that_agree_leave_the_edge_in_place_up_to_the_end_of_the_scan(count):
    first = tube(GRID)
    assert (averaged(first, GRID, 1, tube, count) - first).abs().max() < 0.03


def test_each_look_counts_alike():
    mean = averaged(tube(GRID, 12), GRID, 1, lambda grid: tube(grid, 15), 3)
    assert (mean - tube(GRID, 14))[:, 2:-2].abs().max() < 0.03
