import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medengine import ops
from medengine.errors import UsageError
from medengine.grid import Grid
from medengine.image import Image, Labels

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    ">i2",
]


def turned(grid, degrees=(20, -15, 30)):
    centre = grid.to_world((np.array(grid.shape) - 1) / 2)
    move = np.eye(4)
    move[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    move[:3, 3] = centre - move[:3, :3] @ centre
    return Grid(grid.shape, move @ grid.affine)


def centres(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def by_scipy(image, grid, order=1, fill=0.0):
    index = np.moveaxis(image.grid.to_index(centres(grid)), -1, 0)
    values = ndimage.map_coordinates(image.array.astype(float), index, order=order, mode="nearest")
    return np.where(image.grid.contains(centres(grid)), values, fill)


def noise(shape, dtype="float32", spacing_mm=1.0):
    array = np.random.default_rng(0).integers(-100, 2 if dtype == "bool" else 100, shape)
    array = array > -50 if dtype == "bool" else np.abs(array) if dtype[0] == "u" else array
    return Image(array.astype(dtype), Grid.upright(shape, spacing_mm))


def row(values, step_mm, first_mm, count, kind=Image, **options):
    array = np.array(values)[None, None]
    extra = ({},) if kind is Labels else ()
    image = kind(array, Grid.upright(array.shape, 1), *extra)
    return ops.resample(
        image, Grid.upright((1, 1, count), (1, 1, step_mm), (first_mm, 0, 0)), **options
    ).array[0, 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("oblique", [False, True])
def test_agrees_with_scipy(device, dtype, oblique):
    image = noise((9, 14, 50), dtype, (2.5, 0.7, 0.7))
    grid = Grid.upright((20, 9, 31), 1.3, (-1.51, -0.9, -2.2))
    grid = turned(grid) if oblique else grid
    out = ops.resample(image, grid, fill=-7, device=device)
    assert (out.array.dtype, out.grid) == (np.float32, grid)
    np.testing.assert_allclose(out.array, by_scipy(image, grid, fill=-7), atol=1e-4)


@given(
    shape=st.tuples(*[st.sampled_from([1, 2, 5, 40])] * 3),
    target=st.tuples(*[st.sampled_from([1, 3, 19])] * 3),
    order=st.permutations(range(3)),
    steps=st.tuples(*[st.sampled_from([1, -1, 2])] * 3),
    spacing=st.sampled_from([0.37, 1.0, 2.3]),
    oblique=st.booleans(),
)
def test_any_view_on_any_grid(device, shape, target, order, steps, spacing, oblique):
    whole = noise(shape, "int16")
    swapped = Image(
        whole.array.transpose(order), Grid(np.take(shape, order), whole.grid.affine[:, [*order, 3]])
    )
    image = swapped[tuple(slice(None, None, step) for step in steps)]
    grid = Grid.upright(target, spacing, -0.413)[::-1, :, :: steps[0]]
    grid = turned(grid) if oblique else grid
    out = ops.resample(image, grid, fill=3, device=device).array
    assert out.flags.c_contiguous
    np.testing.assert_allclose(out, by_scipy(image, grid, fill=3), atol=1e-4)
    labels = ops.resample(Labels(image.array, image.grid, {}), grid, fill=3, device=device).array
    np.testing.assert_array_equal(labels, by_scipy(image, grid, order=0, fill=3))
    smooth = ops.resample(image, grid, antialias=True, device=device).array
    nudged = ops.resample(image, turned(grid, (1e-4, 1e-4, 1e-4)), antialias=True, device=device).array
    np.testing.assert_allclose(smooth, nudged, atol=0.05)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32", "int64", "uint64"])
def test_labels_keep_their_values_type_and_names(device, dtype):
    array = np.array([[[0, np.iinfo(dtype).max, 3]]], dtype)
    labels = Labels(array, Grid.upright(array.shape, 1), {"a": 3})
    out = ops.resample(labels, Grid.upright((1, 2, 7), 0.5, -0.25), fill=9, antialias=True, device=device)
    assert (out.array.dtype, out.names) == (array.dtype, {"a": 3})
    assert out.array[0].tolist() == [[*np.repeat(array, 2).tolist(), 9]] * 2


def test_the_edge_is_held_for_half_a_voxel(device):
    assert row([10.0, 20.0], 0.25, -0.75, 11, fill=-1, device=device).tolist() == [
        *(-1, 10, 10, 10, 12.5, 15, 17.5, 20, 20, 20, -1)
    ]


def test_ties_between_labels_all_fall_the_same_way(device):
    array = np.arange(200, dtype=np.uint8)[None, None]
    labels = Labels(array, Grid.upright(array.shape, 0.7, (-171.3, 0, 0)), {})
    out = ops.resample(labels, Grid.upright((1, 1, 100), 1.4, (-171.3 + 0.35, 0, 0)), device=device)
    assert out.array.ravel().tolist() == list(range(1, 200, 2))


@pytest.mark.parametrize("antialias", [False, True])
def test_its_own_grid_gives_the_image_back_and_nan_stays_put(device, antialias):
    array = noise((4, 5, 40)).array
    array[2, 2, 20], array[0, 0, 1] = np.nan, np.inf
    image = Image(array, turned(Grid.upright(array.shape, (2.5, 0.7, 0.7), -123.4)))
    np.testing.assert_array_equal(
        ops.resample(image, image.grid, antialias=antialias, device=device).array, array
    )


def test_antialias_by_a_whole_factor_is_the_block_mean(device):
    image = noise((8, 9, 40), "int16")
    out = ops.resample(
        image, Grid.upright((4, 3, 10), (2, 3, 4), (1.5, 1, 0.5)), antialias=True, device=device
    )
    np.testing.assert_allclose(
        out.array, image.array.reshape(4, 2, 3, 3, 10, 4).mean(axis=(1, 3, 5)), atol=1e-4
    )


@pytest.mark.parametrize("oblique", [False, True])
def test_antialias_removes_noise_and_shifts_nothing(device, oblique):
    speckle = noise((48, 48, 48), spacing_mm=0.7)
    ramp = Image(centres(speckle.grid) @ [1.0, 2.0, 3.0], speckle.grid)
    grid = Grid.upright((8, 8, 8), 2, 9.1)
    grid = turned(grid) if oblique else grid
    out = ops.resample(ramp, grid, antialias=True, device=device)
    np.testing.assert_allclose(out.array, centres(grid) @ [1.0, 2.0, 3.0], atol=1e-3)
    spread = ops.resample(speckle, grid, antialias=True, device=device).array.std()
    assert spread < 1.1 * speckle.array.std() / (2 / 0.7) ** 1.5


def test_antialias_adds_no_blur_where_the_grid_is_not_coarser(device):
    image = noise((12, 12, 12))
    for grid in (Grid.upright((9, 9, 9), (1, 0.6, 1), 0.3), turned(image.grid)):
        plain, smooth = (
            ops.resample(image, grid, antialias=flag, device=device).array for flag in (False, True)
        )
        np.testing.assert_array_equal(plain, smooth)


def test_far_apart_oblique_planes_stay_sharp_within_each_plane(device):
    planes = turned(Grid.upright((3, 12, 12), (8, 0.9, 0.9), (15, 15, 12)))
    grid = Grid.upright((40, 40, 40), 1)
    image = Image(np.sin(planes.to_index(centres(grid))[..., 2]), grid)
    out = ops.resample(image, planes, antialias=True, device=device)
    np.testing.assert_allclose(out.array, np.sin(np.indices(planes.shape)[2]), atol=0.15)


@pytest.mark.parametrize("origin_mm", [100.0, -1e15])
def test_a_grid_that_misses_the_image_is_all_fill(device, origin_mm):
    for grid in (Grid.upright((3, 4, 20), 2, origin_mm), turned(Grid.upright((3, 4, 20), 2, origin_mm))):
        assert np.isnan(
            ops.resample(noise((4, 4, 4)), grid, fill=np.nan, antialias=True, device=device).array
        ).all()


def test_empty_images_and_grids(device):
    image = noise((4, 4, 4))
    assert ops.resample(image, image.grid[:0, :, :], device=device).array.shape == (0, 4, 4)
    assert (ops.resample(image[:0, :, :], image.grid, fill=2, device=device).array == 2).all()


def test_threads_do_not_change_the_result():
    image = noise((30, 40, 50), "int16")
    for grid, antialias in itertools.product([image.grid, turned(image.grid)[::2, :, :]], [False, True]):
        one, three = (ops.resample(image, grid, antialias=antialias, threads=n).array for n in (1, 3))
        np.testing.assert_array_equal(one, three)


def test_a_view_is_not_copied():
    image = noise((40, 100, 100), "int16")[::-1, ::2, ::-1]
    grid = Grid.upright((2, 2, 2), 3)
    ops.resample(image, grid)
    tracemalloc.start()
    ops.resample(image, grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.array.nbytes / 10


def test_the_cpu_path_imports_neither_torch_nor_scipy():
    code = """
import sys, numpy
from medengine import ops, grid, image
place = grid.Grid.upright((2, 2, 2), 1)
ops.resample(image.Image(numpy.ones(place.shape), place), place, antialias=True), ops.backends()
assert not {"torch", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    code = """
import multiprocessing, numpy
from medengine import ops, grid, image
place = grid.Grid.upright((40, 40, 40), 1)
def total():
    return ops.resample(image.Image(numpy.ones(place.shape), place), place, threads=2).array.sum()
expected = total()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(total).get(60) == expected
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_wrong_calls():
    with pytest.raises(ValueError, match="cannot hold fill=-1"):
        row(np.array([1], np.uint8), 1, 0, 1, Labels, fill=-1)
    with pytest.raises(ValueError, match="complex"):
        row([1j], 1, 0, 1)
    with pytest.raises(ValueError, match="threads"):
        row([1], 1, 0, 1, threads=0)
    with pytest.raises(UsageError, match="'gpu'"):
        row([1], 1, 0, 1, device="gpu")
    with pytest.raises(UsageError, match=r"cuda:99 is not there|built without CUDA"):
        row([1], 1, 0, 1, device="cuda:99")


def test_a_build_without_cuda_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("medengine._native.warp.cuda", False)
    assert ops.backends()["cuda"] is False
    with pytest.raises(UsageError, match="nvcc"):
        row([1], 1, 0, 1, device="cuda")
