import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

from medengine import Grid, Image, learning, ops
from medengine_prostate import chan_vese, networks
from medengine_prostate.lesions import draw_lesions
from medengine_prostate.preprocessing import Preprocessing, equalised, middle_mm, slice_grid
from medengine_prostate.training.sampler import draw_centres
from medengine_prostate.training.scores import match
from medengine_prostate.training.tables import average_precision


def disc(centre, radius, side=100):
    y, x = np.indices((side, side))
    return np.hypot(y - centre[0], x - centre[1]) <= radius


def test_chan_vese_keeps_the_likeliest_region_and_fills_it():
    gland, other = disc((40, 40), 22), disc((85, 85), 9)
    probability = np.float32(0.95 * (gland & ~disc((45, 45), 4)) + 0.8 * other)
    found = chan_vese.outline(probability, drop=0.45)
    assert learning.dice(found, gland) > 0.98
    assert found[45, 45] and not found[other].any()


def test_chan_vese_stops_where_the_probability_drops():
    core, halo = disc((50, 50), 15), disc((50, 50), 25)
    probability = np.float32(np.where(core, 1, 0.7 * halo))
    assert learning.dice(chan_vese.outline(probability, drop=0.2), core) > 0.95
    assert learning.dice(chan_vese.outline(probability, drop=0.45), halo) > 0.95


@pytest.mark.parametrize("probability", [0.49 * disc((50, 50), 30), 1.0 * disc((50, 50), 3)])
def test_a_slice_without_a_seed_has_no_gland(probability):
    assert not chan_vese.outline(np.float32(probability), drop=0.45).any()


@given(st.floats(0.3, 2.5), st.floats(0.3, 2.5), st.floats(0.5, 5))
def test_a_pixel_is_the_same_millimetres_on_every_scanner(down, across, step):
    image = Image(np.zeros((24, 40, 50)), Grid.upright((24, 40, 50), (step, down, across)))[:, ::-1, :]
    grid = slice_grid(image, middle_mm(image.grid), (11, 11), 1.25)
    np.testing.assert_allclose(grid.spacing_mm[1:], 1.25)
    np.testing.assert_allclose(middle_mm(grid)[:2], middle_mm(image.grid)[:2])
    assert 1.7 < grid.spacing_mm[0] <= 5


def test_views_do_not_depend_on_gain(study):
    image, preprocessing = study.images["dwi"], Preprocessing(gland_pixel_mm=2)
    louder = Image(image.array * np.float32(8), image.grid)
    one, other = (preprocessing.gland_view(each, middle_mm(image.grid)).array for each in (image, louder))
    np.testing.assert_allclose(one, other, atol=0.01)


def test_clahe_lifts_contrast_in_dark_parts_alike_on_all_slices():
    plane = np.random.default_rng(0).random((120, 120)) * 0.1
    plane[:, 60:] += 0.9
    values = np.stack([plane, plane, plane])
    out = equalised(values, values, pixel_mm=1)
    assert out.min() >= 0 and out.max() <= 1
    assert out[..., :30].std() > 1.5 * values[..., :30].std()
    np.testing.assert_allclose(out[0], out[2], atol=0.01)


@pytest.mark.parametrize("shape", [(3, 37, 29), (1, 9, 40)])
def test_stitching_puts_each_pixel_back_in_its_place(shape):
    network = torch.nn.Conv2d(2, 3, 1)
    channels = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    whole = network(torch.from_numpy(channels).transpose(0, 1)).softmax(1).transpose(0, 1)
    np.testing.assert_allclose(networks.stitched(network, channels, 11), whole.detach(), atol=1e-5)


def test_a_small_aggressive_core_is_not_lost_in_a_large_mild_lesion():
    grid = Grid.upright((1, 100, 100), (3, 1, 1))
    core, alone = disc((30, 30), 4), disc((80, 80), 6)
    mild = (disc((35, 35), 20) | disc((80, 80), 8)) & ~core & ~alone
    maps = {
        "non_aggressive": Image(0.9 * mild[None], grid),
        "aggressive": Image(0.9 * (core | alone)[None], grid),
    }
    labels = draw_lesions(maps, Image(np.ones(grid.shape), grid), threshold=0.5, min_volume_ml=0.05)
    np.testing.assert_array_equal(labels.select("aggressive").array[0], core | alone)
    assert len(ops.components(labels.select("non_aggressive"))) == 1
    assert len(ops.components(labels)) == 3


def labelled_slices():
    classes = np.uint8([disc((30, 30), 18) + 2 * disc((70, 65), 18)] * 4)
    return {"classes": classes, "inside": np.ones_like(classes)}


def test_the_draw_is_balanced_spaced_fixed_and_drawn_to_edges():
    case = labelled_slices()
    centres = draw_centres([case, case], 240, seed=1)
    np.testing.assert_array_equal(centres, draw_centres([case, case], 240, seed=1))
    assert np.bincount(centres[:, 1]).tolist() == [80, 80, 80]
    assert (case["classes"][*centres[:, 2:].T] == centres[:, 1]).all()
    assert pdist(centres[:, [0, 2, 3, 4]] * (9, 9, 1, 1), "chebyshev").min() > 1
    lesion = case["classes"] > 0
    square = np.ones((1, 5, 5))
    edge = ndimage.binary_dilation(lesion, square) & ~ndimage.binary_erosion(lesion, square)
    for value in range(3):
        drawn = edge[*centres[centres[:, 1] == value, 2:].T].mean()
        assert drawn > 1.4 * edge[case["classes"] == value].mean()


def test_a_class_without_examples_is_not_drawn():
    case = labelled_slices()
    case["classes"][case["classes"] == 1] = 0
    assert np.bincount(draw_centres([case], 100, seed=0)[:, 1]).tolist() == [50, 0, 50]


def test_lesions_are_matched_as_hits_misses_and_false_alarms():
    grid = Grid.upright((1, 1, 60), 1)
    truth, found = np.zeros((2, *grid.shape))
    truth[..., 0:10] = truth[..., 20:32] = 1
    found[..., 0:6], found[..., 8:10], found[..., 31:34], found[..., 50:55] = 0.8, 0.7, 0.6, 0.9
    matches = match(Image(found, grid), Image(truth, grid))
    assert sorted(matches) == [(False, 0.6), (False, 0.9), (True, 0.0), (True, 0.8)]
    assert average_precision(matches) == 0.25
    assert average_precision([(False, 0.5)]) is None


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_agrees_with_picai_eval(seed):
    picai_eval = pytest.importorskip("picai_eval")
    random, grid = np.random.default_rng(seed), Grid.upright((4, 40, 40), 1)
    field, noise = ndimage.gaussian_filter(random.normal(size=(2, *grid.shape)), (0, 1, 2, 2))
    numbers, count = ndimage.label(field + noise > 0.2, np.ones((3, 3, 3)))
    found, truth = np.r_[0, random.random(count)].astype(np.float32)[numbers], field > 0.15
    theirs = picai_eval.evaluate([found], [np.int32(truth)], num_parallel_calls=1).AP
    assert 0 < theirs < 1
    assert average_precision(match(Image(found, grid), Image(truth, grid))) == pytest.approx(theirs)
