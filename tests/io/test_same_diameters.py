"""The form of an input never changes what is measured."""

import json

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medengine
from io_samples import AXIS_ORDERS, folder_of, nifti, ras, saved, slices, turned
from medengine import Grid, Image, ops
from medengine.io import read_image, to_sitk
from medengine_aorta.phantoms import make_phantom
from medengine_aorta.synthetic import generate_chest

PHANTOM = make_phantom("descending-aneurysm", peak_mm=52)
RESAMPLED_MM = 0.5


def diameters(result):
    """The widest of all, and each segment's widest and mean."""
    segments = result.measurements["segments"].values()
    values = [segment[key] for segment in segments for key in ("max_diameter_mm", "mean_diameter_mm")]
    return np.array([result.measurements["max_diameter_mm"], *values], float)


def measure(**inputs):
    return medengine.run("aorta", device="cpu", **inputs)


def assert_diameters(result, expected, within_mm=0.01):
    np.testing.assert_allclose(diameters(result), expected, rtol=0, atol=within_mm, equal_nan=False)


@pytest.fixture(scope="module")
def mask():
    return PHANTOM.mask((1.5, 1.2, 1.2))


@pytest.fixture(scope="module")
def clean(mask):
    return diameters(measure(mask=mask))


@pytest.fixture(scope="module")
def chest():
    return generate_chest(spacing_mm=2)


@pytest.fixture(scope="module")
def clean_ct(chest):
    return diameters(measure(input=chest.ct))


@settings(max_examples=12)
@given(st.sampled_from(AXIS_ORDERS), st.tuples(*[st.floats(-900, 900)] * 3))
def test_storage_order_and_origin(tmp_path_factory, mask, clean, storage, shift_mm):
    folder, stored = tmp_path_factory.mktemp("order"), turned(mask, *storage)
    affine = stored.grid.affine.copy()
    affine[:3, 3] += shift_mm
    path = saved(nifti(stored.array * np.uint8(255), Grid(stored.grid.shape, affine)), folder / "in.nii.gz")
    result = measure(mask=path)
    assert_diameters(result, clean)
    back = result.images["mask"]
    np.testing.assert_allclose(ras(back.grid), nibabel.load(path).affine, atol=1e-4)
    np.testing.assert_array_equal(back.array, stored.array)


@settings(max_examples=8)
@given(st.tuples(*[st.floats(0.9, 1.8)] * 3), st.tuples(*[st.floats(-40, 40)] * 3))
def test_any_spacing_and_obliquity(clean, spacing_mm, turn_degrees):
    assert_diameters(measure(mask=to_sitk(PHANTOM.mask(spacing_mm, turn_degrees))), clean, RESAMPLED_MM)


def test_shear(tmp_path, mask, clean):
    affine = mask.grid.affine.copy()
    affine[1, 0] = 0.3 * 1.5
    affine[1, 3] -= affine[1, 0] * mask.grid.shape[0]
    sheared = PHANTOM.labels(Grid(np.add(mask.grid.shape, (0, 70, 0)), affine))
    assert_diameters(
        measure(mask=saved(nifti(sheared.array, sheared.grid), tmp_path / "a.nii")), clean, RESAMPLED_MM
    )


def test_specks_and_holes(mask, clean):
    array = mask.array.copy()
    random = np.random.default_rng(0)
    for region, value in (
        (ndimage.binary_erosion(array, iterations=3), 0),
        (~ndimage.binary_dilation(array, iterations=3), 1),
    ):
        array[tuple(random.choice(np.argwhere(region), 40).T)] = value
    assert_diameters(measure(mask=Image(array, mask.grid)), clean, 0.1)


def test_attached_branches(clean):
    branched = make_phantom("descending-aneurysm", peak_mm=52, branches=True).mask((1.5, 1.2, 1.2))
    widest = diameters(measure(mask=branched))[[0, 1, 5]]
    np.testing.assert_allclose(widest, clean[[0, 1, 5]], atol=RESAMPLED_MM)


@pytest.mark.parametrize("fault", ["two pieces", "bottom cut", "arch cut"])
def test_incomplete_mask_is_measured_in_part(mask, clean, fault):
    broken = Image(mask.array.copy(), mask.grid)
    broken.array[35:45] = 0
    part = {"two pieces": broken, "bottom cut": mask[40:, :, :], "arch cut": mask[:-30, :, :]}[fault]
    result = measure(mask=part)
    assert result.status == "review"
    widest = result.measurements["max_diameter_mm"] or result.measurements["max_diameter_at_least_mm"]
    assert widest == pytest.approx(clean[0], abs=RESAMPLED_MM)
    assert [finding.where for finding in result.findings] == ["descending"]
    assert result.missing


def test_empty_mask_and_noise_fail_without_numbers(mask):
    noise = np.random.default_rng(0).integers(-1000, 1000, mask.grid.shape, dtype=np.int16)
    for inputs in ({"mask": Image(mask.array * 0, mask.grid)}, {"input": Image(noise, mask.grid)}):
        result = measure(**inputs)
        assert (result.status, result.measurements.get("max_diameter_mm")) == ("failed", None)
        assert result.flags[0].message


def test_mask_on_another_grid_than_its_scan(chest):
    labels = chest.labels
    expected = diameters(measure(input=chest.ct, mask=labels))
    cropped = turned(labels[labels.nonzero_box(margin=0)], (2, 0, 1), (-1, 1, -1))
    result = measure(input=chest.ct, mask=cropped)
    assert_diameters(result, expected)
    assert result.images["mask"].grid.matches(chest.ct.grid)
    finer = chest.phantom.labels(Grid.covering(*np.add(cropped.grid.bounds_mm, [[-4], [4]]), 1.3))
    assert_diameters(measure(input=chest.ct, mask=finer), expected, RESAMPLED_MM)


def test_untidy_dicom_gives_the_diameters_of_the_clean_scan(tmp_path, chest, clean_ct):
    padded = Image(chest.ct.array.copy(), chest.ct.grid)
    padded.array[:, :3] = -3024
    datasets = slices(turned(padded, (0, 1, 2), (-1, -1, -1)), SpacingBetweenSlices=-7)
    del datasets[70]
    folder_of([*datasets, datasets[9], *slices(chest.ct[:9, :, :], 2)], tmp_path / "study")
    assert_diameters(measure(input=tmp_path / "study", out=tmp_path / "out"), clean_ct, RESAMPLED_MM)
    record = (tmp_path / "out/result.json").read_text()
    assert len(json.loads(record)["provenance"]["inputs"]["input"]["repairs"]) == 3
    assert not any(
        secret in record for secret in ("PATIENT-7", "2.25.7", "20240229", "2024-02-29", str(tmp_path))
    )
    assert read_image(tmp_path / "out/mask.nii.gz").grid.matches(read_image(tmp_path / "study").grid)


@pytest.fixture(scope="module")
def tilted_ct(tmp_path_factory, chest):
    affine, shape = chest.ct.grid.affine.copy(), np.add(chest.ct.grid.shape, (40, 6, 0))
    affine[:3, 1] = Rotation.from_euler("x", -18, degrees=True).apply(affine[:3, 1])
    tilted = ops.resample(chest.ct, Grid(shape, affine), fill=-1000)
    return diameters(measure(input=folder_of(slices(tilted), tmp_path_factory.mktemp("tilt"))))


@pytest.mark.parametrize("which", range(7))
def test_gantry_tilt_gives_the_diameters_of_the_clean_scan(tilted_ct, clean_ct, which):
    assert tilted_ct[which] == pytest.approx(clean_ct[which], abs=RESAMPLED_MM)
