import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from medengine import Grid, Image, Labels, learning

SPACING = (2.5, 1.0, 0.7)


def blobs(seed):
    noise = np.random.default_rng(seed).normal(size=(2, 12, 16, 16))
    return [one > np.quantile(one, 0.7) for one in ndimage.gaussian_filter(noise, (0, 2, 2, 2))]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(st.integers(0, 10**6))
def test_dice_and_hausdorff_equal_monais(seed):
    metrics = pytest.importorskip("monai.metrics")
    found, truth = blobs(seed)
    tensors = [torch.from_numpy(mask)[None, None] for mask in (found, truth)]
    assert learning.dice(found, truth) == pytest.approx(metrics.compute_dice(*tensors).item(), abs=1e-6)
    theirs = metrics.compute_hausdorff_distance(*tensors, True, percentile=95, spacing=SPACING).item()
    grid = Grid.upright(found.shape, SPACING)
    assert learning.hausdorff_mm(Image(found, grid), Image(truth, grid)) == pytest.approx(theirs, abs=1e-4)


def test_undefined_scores_are_none():
    grid = Grid.upright((3, 3, 3), 1)
    empty, full = np.zeros(grid.shape, bool), np.ones(grid.shape, bool)
    assert learning.dice(empty, empty) is None and learning.dice(empty, full) == 0
    assert learning.hausdorff_mm(Image(empty, grid), Image(full, grid)) is None
    assert learning.auroc([0.1, 0.2], [1, 1]) is None
    assert learning.estimate([None, np.nan]) == learning.Estimate(None, None, None, 0)
    assert learning.estimate([3, None]) == learning.Estimate(3, None, None, 1)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auroc_is_the_share_of_pairs_in_the_right_order(high, low):
    pairs = np.mean([(a > b) + (a == b) / 2 for a in high for b in low])
    assert learning.auroc(high + low, [1] * len(high) + [0] * len(low)) == pytest.approx(pairs)


def test_the_interval_equals_scipys_and_repeat_scans_do_not_narrow_it():
    values = np.random.default_rng(1).normal(size=40)
    ours = learning.estimate(values)
    theirs = stats.bootstrap((values,), np.mean, method="percentile", random_state=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.03)
    repeated = learning.estimate(np.tile(values, 4), patients=[f"{index:02}" for index in range(40)] * 4)
    assert (repeated.low, repeated.high) == pytest.approx((ours.low, ours.high))


def test_two_of_three_raters_make_a_voxel():
    grid = Grid.upright((1, 1, 5), 1)
    rows = [1, 1, 1, 0, 2], [1, 1, 0, 0, 2], [1, 0, 0, 1, 1]
    raters = [Labels(np.array([[row]], np.uint8), grid, {"a": 1, "b": 2}) for row in rows]
    assert learning.vote(raters).array.ravel().tolist() == [1, 1, 0, 0, 2]
    assert learning.pairwise_dice(raters, "a") == pytest.approx({(1, 2): 0.8, (1, 3): 1 / 3, (2, 3): 0.4})
