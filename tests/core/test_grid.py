import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medengine import Grid, Image, Labels
from medengine.testing import reoriented


@st.composite
def images(draw):
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    affine = np.eye(4)
    affine[:3] = np.c_[
        Rotation.random(random_state=random).as_matrix() * random.uniform(0.3, 4, 3), random.normal(0, 99, 3)
    ]
    shape = tuple(random.integers(1, 7, 3))
    return Image(np.arange(np.prod(shape)).reshape(shape), Grid(shape, affine))


def places(image):
    """Each voxel's world point, ordered by its value."""
    return image.grid.to_world(np.argwhere(image.array >= 0))[image.array.ravel().argsort()]


def test_an_upright_grid_has_zyx_indices_and_xyz_points():
    grid = Grid.upright((4, 5, 6), (3, 2, 1), (10, 20, 30))
    assert grid.to_world((1, 2, 3)).tolist() == [13, 24, 33]
    assert grid.spacing_mm.tolist() == [3, 2, 1]
    assert grid.voxel_volume_mm3 == pytest.approx(6)


@given(
    images(),
    st.sampled_from(list(itertools.permutations(range(3)))),
    st.tuples(*[st.sampled_from((1, -1))] * 3),
)
def test_turning_never_moves_a_voxel(image, order, flips):
    turned = reoriented(image, order, flips)
    assert places(turned.upright()) == pytest.approx(places(image))
    assert turned.upright().grid.matches(image.upright().grid)


@given(images())
def test_a_crop_stays_in_place_and_a_covering_grid_covers(image):
    part = image[::-2, :, ::2]
    assert places(part) == pytest.approx(places(image)[np.sort(part.array.ravel())])
    assert Grid.covering(*image.grid.bounds_mm, 1.7).contains(places(image)).all()


def test_impossible_geometry_is_refused():
    with pytest.raises(ValueError, match="invertible"):
        Grid.upright((2, 2, 2), (1, 0, 1))
    with pytest.raises(ValueError, match="does not fit"):
        Image(np.zeros((2, 2, 3)), Grid.upright((2, 2, 2), 1))
    with pytest.raises(ValueError, match="integers"):
        Labels(np.zeros((2, 2, 2)), Grid.upright((2, 2, 2), 1), {})
