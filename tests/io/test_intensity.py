import numpy as np
import pytest

from io_samples import GRID, body
from medengine import Image, InputError
from medengine.io import read_image

HU = body().array
OUTSIDE = np.zeros(GRID.shape, bool)
OUTSIDE[:, :2] = True
RANDOM = np.random.default_rng(0)


def read_ct(array, **settings):
    return read_image(Image(array, GRID), modality="CT", **settings)


@pytest.mark.parametrize("padding", [-2000, -3024, -32768, 32767, np.nan, -np.inf])
def test_padding_and_nan_become_air(padding):
    given = np.where(OUTSIDE, padding, HU)
    before = given.copy()
    image = read_ct(given)
    np.testing.assert_array_equal(image.array, np.where(OUTSIDE, -1024, HU))
    np.testing.assert_array_equal(given, before)
    assert image.array.dtype == np.int16
    assert "air" in image.source.repairs[0]


def test_fractions_are_kept():
    image = read_ct(HU + 0.25)
    np.testing.assert_array_equal(image.array, HU + 0.25)
    assert (image.array.dtype, image.source.repairs) == (np.float32, ())


@pytest.mark.parametrize("padding", [None, -1024, -2000, -2048, -3024])
@pytest.mark.parametrize("offset", [1024, -1024])
def test_offset_is_refused_with_the_setting_that_corrects_it(padding, offset):
    shifted = (HU if padding is None else np.where(OUTSIDE, padding, HU)) + offset
    for tried in (0, offset):
        with pytest.raises(InputError, match="Hounsfield" if tried else f"hu_offset={-offset}$"):
            read_ct(shifted, hu_offset=tried)
    np.testing.assert_array_equal(read_ct(shifted, hu_offset=-offset).array[~OUTSIDE], HU[~OUTSIDE])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.clip((HU + 160) / 400 * 255, 0, 255).astype(np.uint8), "windowed"),
        (np.clip((HU + 1000) / 2000, 0, 1), "windowed"),
        ((HU - HU.mean()) / HU.std(), "normalised"),
        (RANDOM.rayleigh(np.where(HU > -500, 300, 10)), "an MR"),
        (np.zeros(GRID.shape), "blank"),
        (np.full(GRID.shape, np.nan), "NaN"),
    ],
)
def test_what_is_not_in_hounsfield_units(array, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(array)


@pytest.mark.parametrize(
    "array",
    [
        np.maximum(HU, -110),
        np.minimum(HU, -800),
        np.where(abs(HU + 100) < 30, RANDOM.normal(1000, 300, GRID.shape).round(), HU),
        np.where(HU > 0, 1000, -1000),
        RANDOM.integers(-1000, 1000, GRID.shape),
    ],
    ids=["no air", "lung only", "head", "two-valued phantom", "noise"],
)
def test_unusual_cts_pass(array):
    np.testing.assert_array_equal(read_ct(array).array, array)


def test_ct_given_as_mr():
    with pytest.raises(InputError, match="looks like a CT"):
        read_image(Image(HU, GRID), modality="MR")


def test_nan_in_mr_becomes_background():
    image = read_image(Image(np.where(OUTSIDE, np.nan, 40000), GRID), modality="MR")
    np.testing.assert_array_equal(image.array, np.where(OUTSIDE, 0, 40000))


@pytest.mark.parametrize(
    "name", ["aorta/lidc_0001/ct", "pancreas/PANCREAS_0001/venous", "registration/lung/fixed"]
)
def test_real_cts(data, name):
    raw = read_image(data / f"{name}.nii.gz")
    assert read_image(raw, modality="CT").array.min() >= -1024
    with pytest.raises(InputError, match="hu_offset=-1024"):
        read_image(Image(raw.array + 1024, raw.grid), modality="CT")
    with pytest.raises(InputError, match="looks like a CT"):
        read_image(raw, modality="MR")


def test_real_mr_given_as_ct(data):
    with pytest.raises(InputError, match="an MR"):
        read_image(data / "prostate/ProstateX-0002/t2.nii.gz", modality="CT")
