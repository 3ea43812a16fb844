import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medengine import Grid, Image, ops


@given(st.integers(0, 999), st.sampled_from([(1, 1, 1), (3, 0.5, 0.5), (2, 0.8, 0.8)]))
def test_an_ellipsoid_has_its_size_and_place(seed, spacing):
    random = np.random.default_rng(seed)
    grid, centre = Grid.covering((-20, 10, 80), (20, 50, 120), spacing), random.normal((0, 30, 100))
    radii = random.uniform(6, 15, 3)
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre
    inside = np.linalg.norm(points @ Rotation.random(None, seed).as_matrix() / radii, axis=-1) < 1
    (piece,) = ops.components(Image(inside, grid)[::-1, :, ::-1])
    lesion = piece.lesion("tumour", 0.5)
    assert lesion["volume_ml"] == pytest.approx(4 / 3 * np.pi * radii.prod() / 1000, rel=0.04)
    assert lesion["max_diameter_mm"] == pytest.approx(2 * radii.max(), abs=max(0.8, 0.5 * spacing[0]))
    assert lesion["point_mm"] == pytest.approx(centre, abs=0.3)


def test_pieces_come_largest_first_and_know_their_voxels():
    array, grid = np.zeros((6, 9, 9), bool), Grid.upright((6, 9, 9), 2.0)
    array[1, 1, 1] = array[4, 2:7, 2:7] = True
    array[4, 3:6, 3:6] = False
    ring, speck = ops.components(Image(array, grid))
    assert (ring.voxels, speck.voxels) == (16, 1)
    assert array[tuple(grid.to_index(ring.point_mm).round().astype(int))]
    assert speck.max_diameter_mm == pytest.approx(2.48, abs=0.01)
    assert ring.values(Image(np.indices(grid.shape)[0], grid)).tolist() == [4] * 16
    assert len(ops.components(Image(array, grid), min_voxels=2)) == 1
    assert ops.components(Image(np.zeros_like(array), grid)) == []
    with pytest.raises(ValueError, match="another grid"):
        ring.values(Image(array, Grid.upright(grid.shape, 1.0)))
