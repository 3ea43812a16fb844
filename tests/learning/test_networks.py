import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medengine import InputError, learning

ARCHITECTURE = {"inputs": 1, "classes": 2, "widths": [2, 4]}


def build(architecture):
    return learning.UNet(**architecture)


@pytest.mark.parametrize("dims", [2, 3])
def test_folding_batch_norm_changes_neither_output_nor_gradients(dims):
    torch.manual_seed(0)
    block, x = learning.ConvBlock(2, 3, dims=dims), torch.randn(2, 2, *[6] * dims)
    block(3 * x + 1)
    outputs = block.eval()(x), torch.nn.Sequential(*block)(x)
    gradients = [torch.autograd.grad(y.square().sum(), list(block.parameters())) for y in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_gradients_on_two_slices_are_right_in_mixed_precision():
    conv = learning.Conv3d(64, 64, 3, padding=1).to(memory_format=torch.channels_last_3d)
    x = learning.channels_last(torch.randn(1, 64, 2, 4, 4))
    (expected,) = torch.autograd.grad(conv(x).square().sum(), conv.weight)
    with torch.autocast("cpu", torch.bfloat16):
        y = conv(x)
    assert y.dtype == torch.float32
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), conv.weight)[0], expected)


@given(st.tuples(*[st.integers(1, 30)] * 3), st.sampled_from([0, 0.25, 0.5]))
def test_windows_cover_any_size_and_never_exceed_the_limit(shape, overlap):
    def network(part):
        assert all(size % 4 == 0 and size <= 12 for size in part.shape[2:])
        return torch.cat([part, -2 * part], dim=1)

    x = torch.arange(float(torch.Size(shape).numel())).view(1, *shape)
    found = learning.predict(network, x, window=(12, 12, 12), multiple=4, overlap=overlap, fill=-5)
    torch.testing.assert_close(found, torch.cat([x, -2 * x]))


@pytest.fixture
def folder(tmp_path):
    card = learning.Card(plugin="toy", name="toy", architecture={"net": ARCHITECTURE})
    learning.write_model(tmp_path, card, {"net": build(ARCHITECTURE)})
    return tmp_path


def test_a_model_folder_gives_back_its_network(tmp_path):
    network, x = build(ARCHITECTURE).eval(), torch.randn(1, 1, 4, 4, 4)
    card = learning.Card(plugin="toy", name="toy", architecture={"net": ARCHITECTURE})
    learning.write_model(tmp_path, card, {"net": network})
    loaded = learning.for_inference(learning.Model(tmp_path, "toy").load("net", build), torch.device("cpu"))
    torch.testing.assert_close(loaded(x), network(x), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plugin": "other"}, "is a model for plugin=other"),
        ({"format": 2}, "not a model card of format 1"),
        ({"architecture": {"else": {}}}, "holds no network named net"),
        ({"architecture": {"net": {"depth": 3}}}, "known architecture"),
        ({"architecture": {"net": ARCHITECTURE | {"classes": 3}}}, "the weights that the card describes"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(folder, change, message):
    (folder / "card.json").write_text(json.dumps(json.loads((folder / "card.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        learning.Model(folder, "toy").load("net", build)


def test_pickled_or_missing_weights_are_refused(folder):
    torch.save(build(ARCHITECTURE).state_dict(), folder / "weights.safetensors")
    with pytest.raises(InputError, match=r"weights\.safetensors"):
        learning.Model(folder, "toy").load("net", build)
    (folder / "weights.safetensors").unlink()
    with pytest.raises(InputError, match="is not a model folder"):
        learning.Model(folder, "toy")
