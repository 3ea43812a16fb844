import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medengine import CaseFailed, Grid, Image, Labels, Runtime, Transform, UsageError, io
from medengine_registration.deeds import Deeds, DeedsSettings


def register(*images, **values):
    return Deeds(DeedsSettings(**values), Runtime(threads=1, device="cpu")).register(*images)


def inner(image):
    return image.grid.to_world(np.moveaxis(np.indices(image.grid.shape), 0, -1))[3:-3:2, 3:-3:2, 3:-3:2]


def error(found, truth, fixed, offset=0):
    return np.linalg.norm(
        found.to_moving(inner(fixed)) - truth.to_moving(inner(fixed)) - offset, axis=-1
    ).mean()


@pytest.mark.parametrize("contrast", [lambda v: v, lambda v: 5 - v / 900, lambda v: np.abs(v - 300)])
def test_a_known_field_is_recovered_whatever_the_contrast(fixed, moving, truth, contrast):
    found = register(Image(contrast(fixed.array), fixed.grid), moving)
    assert error(found, truth, fixed) < 0.6
    assert not found.flags


def test_structure_that_coarse_voxels_lose_is_still_matched(fixed, moving, truth):
    assert error(register(Image(np.abs(fixed.array - 150), fixed.grid), moving), truth, fixed) < 0.6


def test_the_papers_schedule_comes_within_a_voxel(fixed, moving, truth):
    assert error(register(fixed, moving, schedule="paper", refine=False, levels=3), truth, fixed) < 2


def test_distant_origins_and_other_axis_orders_do_not_matter(fixed, moving, truth):
    away = np.eye(4)
    away[:3, 3] = (400, -250, 1200)
    array = moving.array.transpose(2, 0, 1)
    stored = Image(array, Grid(array.shape, away @ moving.grid.affine[:, [2, 0, 1, 3]]))[::-1, :, ::-1]
    assert error(register(fixed, stored), truth, fixed, away[:3, 3]) < 0.4


def test_a_rotation_is_recovered(fixed, moving):
    matrix, centre = np.eye(4), moving.grid.bounds_mm.mean(axis=0)
    matrix[:3, :3] = Rotation.from_rotvec((5, -5, 15), degrees=True).as_matrix()
    matrix[:3, 3] = centre - matrix[:3, :3] @ centre
    turn = Transform.from_matrix(matrix, fixed.grid)
    assert error(register(turn.warp(moving, fixed.grid), moving), turn, fixed) < 0.4


def test_swapping_the_images_gives_the_inverse(fixed, moving):
    forward, points = register(fixed, moving), inner(fixed)
    for backward in (register(moving, fixed), forward.inverse):
        assert np.linalg.norm(backward.to_moving(forward.to_moving(points)) - points, axis=-1).mean() < 0.1


def test_an_image_stays_on_itself(moving):
    assert np.abs(register(moving, moving).displacement_mm).max() < 0.05


def test_two_halves_may_slide(fixed, moving):
    vectors = np.zeros((*fixed.grid.shape, 3))
    middle = fixed.grid.shape[2] // 2
    vectors[:, :, middle:, 2] = 8
    sliding = Transform(fixed.grid, vectors)
    found = register(sliding.warp(moving, fixed.grid), moving)
    for side in (slice(middle - 2), slice(middle + 2, None)):
        assert error(found, sliding, fixed[:, :, side]) < 0.4


def test_a_mask_keeps_the_rest_out_of_the_match(fixed, moving, truth):
    inside = np.zeros(fixed.grid.shape, np.uint8)
    inside[:, :, :14] = 1
    spoilt = fixed.array.copy()
    spoilt[:, :, 19:] = spoilt[::-1, ::-1, 19:]
    found = register(Image(spoilt, fixed.grid), moving, Labels(inside, fixed.grid, {}))
    assert error(found, truth, fixed[:, :, :14]) < 0.5
    assert not found.flags


def test_padding_outside_the_field_of_view_is_not_matched(fixed, moving, truth):
    def padded(image):
        points = image.grid.to_world(np.moveaxis(np.indices(image.grid.shape), 0, -1))
        radius = np.linalg.norm((points - fixed.grid.bounds_mm.mean(axis=0))[..., :2], axis=-1)
        return Image(np.where(radius > 40, -3024, image.array), image.grid)

    assert error(register(padded(fixed), padded(moving)), truth, fixed[:, 4:-4, 4:-4]) < 0.5


@pytest.mark.parametrize(("gain", "sigma"), [(0, 0), (1, 0), (1, 2)])
def test_unrelated_images_fail(fixed, moving, gain, sigma):
    noise = gain * ndimage.gaussian_filter(np.random.default_rng(5).standard_normal(moving.grid.shape), sigma)
    with pytest.raises(CaseFailed, match="nothing in common"):
        register(fixed, Image(noise, moving.grid))


def test_what_cannot_be_registered_is_refused(fixed, moving):
    with pytest.raises(CaseFailed, match="fewer than 4"):
        register(fixed[:1, :, :], moving)
    with pytest.raises(CaseFailed, match="covers nothing"):
        register(fixed, moving, Labels(np.zeros(fixed.grid.shape, np.uint8), fixed.grid, {}))
    for voxel_mm in (0.01, 500):
        with pytest.raises(UsageError, match="voxel_mm"):
            register(fixed, moving, voxel_mm=voxel_mm)


def test_the_lung_pair_meets_its_landmarks(data):
    folder, roles = data / "registration" / "lung", ("fixed", "moving")
    found = register(*(io.read_image(folder / f"{role}.nii.gz") for role in roles))
    ours, theirs = (np.loadtxt(folder / f"{role}_landmarks.csv", delimiter=",", skiprows=1) for role in roles)
    assert np.linalg.norm(found.to_moving(ours) - theirs, axis=1).mean() < 1.75
    assert not found.flags
