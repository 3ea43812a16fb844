import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medengine import Grid, Image, Runtime, learning
from medengine_pdac import drawing
from medengine_pdac.names import LABELS, MEMBERS, NETWORKS, READS
from medengine_pdac.networks import Align, best_shift, build, probabilities
from medengine_pdac.preprocessing import Preprocessing


def network(kind, matching=False):
    torch.manual_seed(0)
    return build({"kind": kind, "widths": [4, 4, 8], "matching": matching})


@pytest.mark.parametrize(
    ("kind", "matching"), [*((kind, False) for kind in NETWORKS), ("late", True), ("slow", True)]
)
def test_the_dice_loss_alone_reaches_every_weight(kind, matching):
    net, x = network(kind, matching), torch.randn(2, len(READS[kind]), 16, 16, 16)
    target = learning.one_hot(torch.randint(4, (2, 16, 16, 16)), 4)
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    # A field starts at zero, so the layers before its last one get their gradient from the second step on.
    for _ in range(2):
        optimiser.zero_grad()
        learning.dice_loss(probabilities(net(x), LABELS), target).mean().backward()
        optimiser.step()
    assert [name for name, weight in net.named_parameters() if not weight.grad.any()] == []


def test_slow_aligns_at_the_papers_four_levels_and_late_at_the_last():
    for kind, expected in {"slow": [16, 8, 4, 2], "late": [2]}.items():
        net, sides = build({"kind": kind, "widths": [2] * 5, "matching": False}).eval(), []
        for module in net.modules():
            if isinstance(module, Align):
                module.register_forward_hook(lambda _, __, out, sides=sides: sides.append(out.shape[-1]))
        assert net(torch.zeros(1, 2, 32, 32, 32)).shape == (1, 4, 32, 32, 32)
        assert sides == expected


def test_the_field_moves_only_the_arterial_features():
    align, (venous, arterial) = Align(2, 2, matching=False), torch.randn(2, 1, 2, 4, 4, 4)
    align.net.head.bias.data[2] = 1
    fused = align(venous, arterial)
    assert torch.equal(fused[:, :2], venous)
    assert torch.allclose(fused[:, 2:, ..., :-1], arterial[..., 1:])


def test_the_best_shift_says_where_to_read_the_moving_features():
    fixed = 20 * ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(1, 4, 20, 20, 20)), (0, 0, 2, 2, 2)
    )
    moving = ndimage.shift(fixed, (0, 0, 0.5, -0.8, 0), mode="nearest")
    found = best_shift(torch.tensor(fixed), torch.tensor(moving))
    assert found[0].tolist() == pytest.approx([0.5, -0.8, 0], abs=0.12)


def test_an_untrained_class_is_never_drawn():
    found = probabilities(torch.tensor([0.0, 0, 99, 0]).view(1, 4, 1, 1, 1), {"pancreas": 1, "tumour": 3})
    assert found.ravel().tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])


def test_two_members_outvote_one_and_a_tie_goes_to_the_mean_probability():
    members = torch.tensor([[3, 0, 1, 0, 2], [3, 1, 0, 1, 2], [0, 1, 1, 3, 2]], dtype=torch.uint8)
    mean = torch.tensor([0.2, 0.3, 0.1, 0.4])[:, None].expand(4, 5)
    assert drawing.vote(list(members), mean).tolist() == [3, 1, 1, 3, 2]


@given(st.integers(1, 900), st.sampled_from([16, 32, 96, 256]))
def test_blocks_keep_each_voxel_once_and_stay_small(size, window):
    index, parts = np.arange(size), list(drawing.blocks(size, window))
    assert np.concatenate([index[read][within] for read, _, within in parts]).tolist() == index.tolist()
    assert all(np.array_equal(index[kept], index[read][within]) for read, kept, within in parts)
    assert max(len(index[read]) for read, *_ in parts) <= max(drawing.BLOCK_VOXELS, window)


def test_windows_and_blocks_put_each_voxel_back_and_give_each_member_its_phase(monkeypatch):
    monkeypatch.setattr(drawing, "BLOCK_VOXELS", 30)
    grid, random = Grid.upright((20, 47, 35), 2.0), np.random.default_rng(0)
    images = {
        key: Image(random.choice([-50, 50], grid.shape), grid) for key in ("venous", "arterial", "aligned")
    }
    preprocessing = Preprocessing(spacing_mm=2, patch_voxels=16, mean_hu=0, sd_hu=1)

    def bright_is_tumour(x):
        assert x.shape == (1, 2, 16, 16, 16)
        return x[:, 1:] * torch.tensor([-1, 0, 0, 1]).view(4, 1, 1, 1)

    members = dict.fromkeys(MEMBERS, drawing.Classifier(bright_is_tumour, preprocessing, LABELS))
    drawn = drawing.draw(members, images, grid, Runtime(threads=1, device="cpu"))
    for name, phase in {"early": "aligned", "late": "arterial", "ensemble": "arterial"}.items():
        np.testing.assert_array_equal(drawn[name].labels.array, 3 * (images[phase].array > 0))
    mean = ((images["aligned"].array > 0) + 2 * (images["arterial"].array > 0)) / 3
    np.testing.assert_allclose(drawn["ensemble"].probabilities["tumour"].array, mean, atol=1e-3)
