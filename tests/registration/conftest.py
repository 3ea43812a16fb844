import numpy as np
import pytest
from scipy import ndimage

from medengine import Grid, Image, Transform


@pytest.fixture(scope="session")
def moving():
    """Tissue-like texture at two scales, on thick slices."""
    random = np.random.default_rng(0)
    grid = Grid.upright((36, 52, 56), (2.5, 1.75, 1.75), (-40, 10, 300))
    fine, broad = (ndimage.gaussian_filter(random.standard_normal(grid.shape), sigma) for sigma in (1.2, 3))
    return Image((100 * fine / fine.std() + 300 * (broad > 0)).astype(np.float32), grid)


@pytest.fixture(scope="session")
def truth(moving):
    points = moving.grid.to_world(np.moveaxis(np.indices(moving.grid.shape), 0, -1))
    return Transform(moving.grid, 4 * np.sin(np.roll(points, 1, axis=-1) / 22) + (3, -2, 4))


@pytest.fixture(scope="session")
def fixed(moving, truth):
    """The middle of `moving`, deformed by `truth`, on another grid."""
    return truth.warp(moving, Grid.covering(*(moving.grid.bounds_mm + np.array([[9], [-9]])), 2.0))
