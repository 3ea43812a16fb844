import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medengine import CaseFailed, Grid, Image, Labels, Runtime, UsageError
from medengine_registration.shape import Shape, ShapeSettings

T2 = Grid.covering((-45, -45, -36), (45, 45, 36), (3, 0.8, 0.8))
ADC = Grid.covering((-61, -60, -46), (60, 61, 47), (2, 1.5, 1.5))


def gland(grid, matrix=None):
    """An ellipsoid with a lobe, moved by `matrix`."""
    back = np.linalg.inv(np.eye(4) if matrix is None else matrix)
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ back[:3, :3].T + back[:3, 3]
    inside = np.linalg.norm(points / (27, 16, 21), axis=-1) < 1
    inside |= np.linalg.norm(points - (14, 12, 9), axis=-1) < 11
    return Labels(inside.astype(np.uint8), grid, {"gland": 1})


def motion(shift, degrees, scales):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix() * scales
    matrix[:3, 3] = shift
    return matrix


def register(fixed, moving, **values):
    return Shape(ShapeSettings(**values), Runtime(threads=1)).register(fixed, moving, fixed, moving)


def assert_recovered(transform, matrix):
    ends = transform.to_moving(np.r_[np.zeros((1, 3)), np.eye(3) * 10])
    error = (ends[1:] - ends[0]).T / 10 @ np.linalg.inv(matrix[:3, :3])
    assert np.linalg.norm(ends[0] - matrix[:3, 3]) < 0.5
    assert np.degrees(Rotation.from_matrix(error).magnitude()) < 1
    assert np.linalg.svd(error)[1] == pytest.approx(1, abs=0.01)
    assert not transform.flags


def triples(limit):
    return st.tuples(*[st.floats(-limit, limit)] * 3)


@settings(max_examples=8)
@given(triples(10), triples(15), st.floats(0.85, 1.2))
def test_a_known_motion_is_recovered_across_grids(shift, degrees, scale):
    matrix = motion(shift, degrees, scale)
    assert_recovered(register(gland(T2), gland(ADC, matrix)), matrix)


def test_a_far_turn_is_recovered():
    matrix = motion((3, -2, 1), (20, 100, -60), 1.1)
    assert_recovered(register(gland(T2), gland(ADC, matrix)), matrix)


def test_in_plane_recovers_a_motion_within_the_slices():
    matrix = motion((6, -4, 0), (0, 0, 11), (1.1, 1.1, 1))
    assert_recovered(register(gland(T2), gland(ADC, matrix), in_plane=True), matrix)


def test_in_plane_never_moves_across_oblique_slices():
    tilt = motion((0, 0, 0), (25, 0, 0), 1)
    fixed = gland(Grid(T2.shape, tilt @ T2.affine))
    transform = register(fixed, gland(ADC, motion((4, 3, 2), (5, 5, 5), 1.1)), in_plane=True)
    assert np.abs(transform.displacement_mm @ tilt[:3, 2]).max() < 1e-3
    assert transform.values["dice_after"] > transform.values["dice_before"]


def test_a_mask_cut_by_the_edge_of_its_scan_is_not_shrunk_to_fit():
    matrix = motion((3, 2, 0), (0, 0, 5), 1)
    assert_recovered(register(gland(T2)[:17, :, :], gland(ADC, matrix)), matrix)


def test_a_ball_is_not_turned():
    def ball(grid, centre):
        points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
        return Labels((np.linalg.norm(points - centre, axis=-1) < 20).astype(np.uint8), grid, {"ball": 1})

    assert register(ball(T2, 0), ball(ADC, (5, 3, -4))).values["rotation_degrees"] < 5


def test_unlike_shapes_are_flagged():
    rod = np.zeros(ADC.shape, np.uint8)
    rod[14:18, 28:33, 5:55] = 1
    assert "poor_match" in [flag.code for flag in register(gland(T2), Labels(rod, ADC, {"rod": 1})).flags]


def test_an_empty_mask_fails():
    with pytest.raises(CaseFailed, match="moving mask is empty"):
        register(gland(T2), Labels(np.zeros(ADC.shape, np.uint8), ADC, {"gland": 1}))


def test_a_scan_is_not_taken_for_a_mask():
    scan = Image(np.random.default_rng(0).random(ADC.shape), ADC)
    with pytest.raises(UsageError, match="fixed_mask="):
        Shape(ShapeSettings(), Runtime()).register(scan, scan)
