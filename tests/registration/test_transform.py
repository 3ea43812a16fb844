import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medengine import Grid, Labels, Transform, io, ops
from medengine import transform as module


@given(st.integers(0, 1000))
def test_a_matrix_carries_points_both_ways_and_gives_its_determinant(seed):
    random, grid, matrix = np.random.default_rng(seed), Grid.upright((20, 30, 40), (3, 2, 1)), np.eye(4)
    matrix[:3] = np.c_[
        Rotation.random(rng=seed).as_matrix() * random.uniform(0.7, 1.4, 3), random.normal(0, 50, 3)
    ]
    transform, points = Transform.from_matrix(matrix, grid), grid.to_world(random.uniform(0, 19, (9, 3)))
    moved = points @ matrix[:3, :3].T + matrix[:3, 3]
    assert transform.to_moving(points) == pytest.approx(moved, abs=1e-3)
    assert transform.to_fixed(moved) == pytest.approx(points, abs=0.02)
    assert transform.jacobian().array == pytest.approx(np.linalg.det(matrix), abs=1e-3)


def test_warping_by_nothing_is_resampling(moving):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec((0.02, 0.03, 0.3)).as_matrix()
    grid = Grid(moving.grid.shape, turn @ moving.grid.affine)
    warped = Transform.from_matrix(np.eye(4), grid).warp(moving, grid, fill=-7)
    assert np.mean(np.abs(warped.array - ops.resample(moving, grid, fill=-7).array) < 0.05) > 0.9999


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64])
def test_labels_keep_their_values(dtype):
    grid, shift = Grid.upright((1, 1, 4), 2.0), np.eye(4)
    shift[0, 3] = 2.6
    top = np.iinfo(dtype).max
    labels = Labels(np.array([[[1, top, 3, 9]]], dtype), grid, {"organ": 3})
    warped = Transform.from_matrix(shift, grid).warp(labels, grid)
    assert (warped.array.tolist(), warped.array.dtype, warped.names) == (
        [[[top, 3, 9, 0]]],
        dtype,
        labels.names,
    )


def test_slabs_leave_no_seams(moving, truth, fixed, monkeypatch):
    whole = truth.jacobian().array
    monkeypatch.setattr(module, "SLAB_VOXELS", 7000)
    assert np.abs(truth.warp(moving, fixed.grid).array - fixed.array).max() < 0.05
    assert np.array_equal(truth.jacobian().array, whole)


def test_a_written_transform_is_its_field(truth, fixed, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SLAB_VOXELS", 7000)
    io.write_transform(truth, fixed.grid, tmp_path / "field.nii.gz")
    vectors, grid = io.read_displacement(tmp_path / "field.nii.gz")
    centres = fixed.grid.centres_mm()
    assert grid.matches(fixed.grid)
    assert np.abs(centres + vectors - truth.to_moving(centres)).max() < 1e-4


def test_the_inverse_undoes_a_smooth_field(truth, fixed):
    points = fixed.grid.to_world([[10, 10, 10], [20, 15, 25]])
    inverse = truth.inverted(truth.grid[::2, ::2, ::2])
    assert inverse.to_moving(truth.to_moving(points)) == pytest.approx(points, abs=0.1)
    assert truth.on(fixed.grid).to_moving(points) == pytest.approx(truth.to_moving(points), abs=1e-3)


def test_folding_is_flagged(truth):
    assert not truth.checked().flags
    folded = Transform(truth.grid, truth.displacement_mm * 12).checked()
    assert [flag.code for flag in folded.flags] == ["folding"]
