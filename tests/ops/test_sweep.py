import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medengine import Grid, Image, Tube, curves, ops, testing


def straight(long_mm, short_mm, direction=(0, 0, 1), spacing_mm=1.0, length_mm=70):
    points = (
        np.arange(-length_mm / 2, length_mm / 2, 0.5)[:, None] * curves.unit(np.array(direction, float)) + 0.3
    )
    tube = Tube(points, np.full(len(points), float(long_mm)), np.full(len(points), float(short_mm)))
    grid = Grid.covering(points.min(axis=0) - long_mm, points.max(axis=0) + long_mm, spacing_mm)
    return Image(tube.distance_mm(grid) < 0, grid), points


@given(long=st.floats(18, 45), flatness=st.floats(0.7, 1), seed=st.integers(0, 999))
def test_an_ellipse_has_its_axes_and_area(real_device, long, flatness, seed):
    mask, points = straight(long, long * flatness, Rotation.random(random_state=seed).apply((0, 0, 1)))
    profile = ops.sweep(mask, points[40:-40:2], device=real_device)
    assert profile.max_diameter_mm.mean() == pytest.approx(long, abs=0.3)
    assert profile.perpendicular_diameter_mm.mean() == pytest.approx(long * flatness, abs=0.3)
    assert profile.equivalent_diameter_mm.mean() == pytest.approx(long * flatness**0.5, abs=0.2)
    longest, across = np.diff(profile.callipers_uv_mm.reshape(-1, 2, 2, 2), axis=2)[:, :, 0].transpose(
        1, 0, 2
    )
    assert np.linalg.norm(longest, axis=1) == pytest.approx(profile.max_diameter_mm, abs=1e-3)
    assert np.abs((curves.unit(longest) * curves.unit(across)).sum(axis=1)).max() < 1e-3


def test_devices_and_thread_counts_agree(real_device):
    _, labels = testing.vessel()
    points = ops.centreline(labels).points_mm
    one, other = (
        ops.sweep(labels, points, threads=1),
        ops.sweep(labels, points, threads=3, device=real_device),
    )
    assert other.max_diameter_mm == pytest.approx(one.max_diameter_mm, abs=0.01)
    assert other.radii_mm == pytest.approx(one.radii_mm, abs=0.01)


def test_sections_outside_the_mask_are_nan(real_device):
    mask, points = straight(20, 20)
    for shift in (15, 1e4, -1e12):
        assert not ops.sweep(mask, points + np.array((shift, 0, 0)), device=real_device).measured.any()


def test_a_section_that_the_image_cuts_open_is_nan():
    mask, points = straight(30, 30)
    assert not ops.sweep(mask[:, :, :36], points[40:-40]).measured.any()


def test_a_neighbouring_vessel_is_not_part_of_the_section():
    mask, points = straight(12, 12, spacing_mm=0.5)
    grid = Grid(tuple(np.multiply(mask.grid.shape, (1, 1, 2))), mask.grid.affine)
    both = Image(np.concatenate([mask.array, mask.array], axis=2), grid)
    assert ops.sweep(both, points[40:-40]).max_diameter_mm == pytest.approx(12, abs=0.3)


@pytest.mark.parametrize(("diameter", "spacing"), [(3, 0.5), (8, 1), (30, 2)])
def test_the_centreline_runs_from_end_to_end_along_the_axis(diameter, spacing):
    mask, points = straight(diameter, diameter, (1, 2, 3), spacing, length_mm=90)
    line = ops.centreline(mask).points_mm
    assert np.linalg.norm(np.cross(line - 0.3, curves.unit(points[-1] - points[0])), axis=1).max() < 0.6
    assert np.linalg.norm(np.diff(line, axis=0), axis=1) == pytest.approx(1, abs=0.01)
    assert 85 <= len(line) <= 91


def test_probabilities_keep_the_edge_between_voxels():
    mask, points = straight(20, 20, spacing_mm=2.5)
    for diameter in (20.0, 20.4):
        sizes = np.full(len(points), diameter)
        soft = np.clip(0.5 - Tube(points, sizes, sizes).distance_mm(mask.grid) / 2.5, 0, 1)
        measured = ops.sweep(Image(soft, mask.grid), points[50:-50]).equivalent_diameter_mm
        assert measured == pytest.approx(diameter, abs=0.3)


def test_wrong_arguments_are_refused():
    mask, points = straight(20, 20)
    with pytest.raises(ValueError, match="empty"):
        ops.centreline(Image(np.zeros_like(mask.array), mask.grid))
    with pytest.raises(ValueError, match="two finite points"):
        ops.sweep(mask, points * np.nan)
