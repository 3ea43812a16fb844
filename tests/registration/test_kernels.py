import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medengine_registration import _kernels
from medengine_registration.descriptors import NOISE_VARIANCE, describe
from medengine_registration.refine import windows
from medengine_registration.search import spanning_tree

seeds = st.integers(0, 2**31)


@pytest.fixture(params=[0, 1, 2], ids=["portable", "avx2", "avx512"], autouse=True, scope="module")
def simd(request):
    _kernels.limit_simd(request.param)
    yield
    _kernels.limit_simd(2)


def bits(words):
    return np.unpackbits(np.ascontiguousarray(words)[..., None].view(np.uint8), axis=-1).sum(axis=-1)


@pytest.mark.parametrize("reach", [1, 2])
def test_descriptors_follow_the_definition(reach):
    random = np.random.default_rng(reach)
    image, known = random.random((7, 9, 21), np.float32), random.random((7, 9, 21)) > 0.1
    padded, steps, distances = np.pad(image, reach + 1, "edge"), np.eye(3, dtype=int) * reach, []
    for axis, second, first in itertools.product(range(3), (1, -1), (1, -1)):
        a, b = (
            np.roll(padded, by, (0, 1, 2)) for by in (first * steps[axis], second * steps[(axis + 1) % 3])
        )
        distances.append(ndimage.uniform_filter((a - b) ** 2, 3)[(slice(reach + 1, -reach - 1),) * 3])
    above = distances - np.min(distances, axis=0)
    levels = np.rint(5 * np.exp(-above / (above.mean(axis=0) + NOISE_VARIANCE)))
    words = describe(torch.from_numpy(image), torch.from_numpy(known), reach)
    found = np.stack([bits(words >> 5 * channel & 31) for channel in range(12)])
    assert ((words >= 0) == known).all()
    assert np.mean(found[:, known] == levels[:, known]) > 0.999


@given(seeds, st.integers(1, 5), st.integers(1, 3))
def test_costs_are_mean_hamming_distances(seed, radius, step):
    random = np.random.default_rng(seed)
    source, target = random.integers(0, 2**60, (2, 37, 37, 37))
    costs = _kernels.costs(source, target, 18, radius, step, 1)
    for label in random.integers(0, 2 * radius + 1, (5, 3)):
        # At this spacing the patch's samples are 5 voxels apart.
        patch = 18 - 7 + 5 * np.indices((4, 4, 4))
        moved = patch + ((label - radius) * step)[:, None, None, None]
        if moved.min() >= 0 and moved.max() < 37:
            assert costs[13][*label] == bits(source[*patch] ^ target[*moved]).mean()


@given(seeds, st.sampled_from([3, 9, 17]))
def test_the_tree_is_solved_exactly(seed, side):
    random = np.random.default_rng(seed)
    costs, offsets = (
        random.random((4, side, side, side), np.float32) * 9,
        random.normal(size=(4, 3)).astype("f4"),
    )
    parents, allowed = np.array([-1, 0, 0, 2], np.int32), random.integers(0, side, (4, 4, 3))
    for node in range(4):
        costs[node] += 1000
        costs[node][*allowed[node].T] -= 1000

    def energy(labels):
        places = labels + offsets
        return costs[range(4), *labels.T].sum() + 0.3 * np.square(places[1:] - places[parents[1:]]).sum()

    found = _kernels.best_labels(costs.copy(), np.arange(4, dtype=np.int32), parents, offsets, 0.3)
    assert energy(found) == pytest.approx(
        min(energy(np.array(pick)) for pick in itertools.product(*allowed)), abs=0.03
    )


def test_the_tree_crosses_a_boundary_once():
    weights = [np.zeros((3, 4, 4)), np.zeros((4, 3, 4)), np.zeros((4, 4, 3))]
    weights[0][1] = 5
    order, parents = spanning_tree(weights)
    assert sorted(order) == list(range(64))
    assert sum((node < 32) != (parents[node] < 32) for node in order[1:]) == 1


@pytest.mark.parametrize("gain", [3, -0.5])
def test_a_window_gives_the_shift_whatever_the_contrast(gain):
    def waves(z, y, x):
        return torch.tensor(np.sin(z / 1.9) + np.cos(y / 2.2) * np.sin(x / 1.8 + z / 5), dtype=torch.float32)

    index, shift = np.indices((13, 13, 13)), np.array([0.2, -0.1, 0.15])
    a, b = waves(*index), gain * waves(*(index - shift[:, None, None, None])) + 7
    found = windows(a, b, torch.ones_like(a), 3)[:, 2, 2, 2].numpy()
    assert np.linalg.solve(found[[[0, 3, 5], [3, 1, 4], [5, 4, 2]]], found[6:9]) == pytest.approx(
        shift, abs=0.03
    )
    assert found[9:] == pytest.approx([np.sign(gain), 1], abs=0.02)
