"""The warp as a part of torch: autograd, the compiler, streams and errors."""

import math
import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from medengine._native import warp as native
from medengine.ops import warp
from ops.warp_twins import LAST, assert_close, by_grid_sample, pair, randn, with_gradients


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    "options", [{}, {"fill": 2.0}, {"padding": "border"}, {"mode": "nearest"}, {"size": (3, 2, 5)}]
)
def test_gradcheck(device, options):
    leaves = [part.requires_grad_() for part in pair(device, (1, 2, 3, 3, 4), (2, 2, 3), torch.float64)]
    assert torch.autograd.gradcheck(lambda *inputs: warp(*inputs, **options), leaves, nondet_tol=1e-12)


@pytest.mark.parametrize("wanted", [0, 1])
def test_only_the_needed_gradient_is_made(device, wanted, monkeypatch):
    inputs = pair(device)
    expected = with_gradients(lambda *both: warp(*both).sum(), *inputs)
    calls, backward = [], native.backward
    monkeypatch.setattr(
        native, "backward", lambda *arguments: calls.append(arguments) or backward(*arguments)
    )
    inputs[wanted].requires_grad_()
    (warp(*inputs).sum() * (8 * randn(seed=2)).round() / 8).backward()
    assert_close(inputs[wanted].grad, expected[1 + wanted])
    assert calls[0][5 - wanted] is None


def test_an_integer_result_has_no_gradient(device):
    x, field = pair(device)
    assert not warp(x.short(), field.requires_grad_()).requires_grad


def test_gradients_have_the_same_bits_on_any_number_of_threads(set_threads):
    x, field = pair("cpu", (1, 3, 20, 40, 60))
    results = []
    for count in (1, 2, 5):
        set_threads(count)
        results.append(with_gradients(warp, x, field) + with_gradients(warp, x, field / 9, mode="nearest"))
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True))


@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
@pytest.mark.parametrize("gain", [1e-30, 1.0, 1e30])
def test_deterministic_gradients(device, deterministic, layout, gain):
    x, field = pair(device, (1, 4, 3, 3, 3), (12, 20, 20))  # thousands of voxels add to one corner
    x = x.contiguous(memory_format=layout)
    runs = [with_gradients(lambda *both: warp(*both, padding="border") * gain, x, field) for _ in range(2)]
    assert all(map(torch.equal, *runs))
    torch.use_deterministic_algorithms(False)
    assert_close(
        [part / gain for part in runs[0]], with_gradients(by_grid_sample, x, field, padding="border")
    )


@pytest.mark.parametrize("value", [0.0, math.inf, math.nan])
def test_a_deterministic_gradient_shows_overflow(device, deterministic, value):
    x, field = pair(device)
    warp(x.requires_grad_(), field).backward(torch.full_like(x, value))
    assert not x.grad.any() if value == 0 else not x.grad.isfinite().all()


def test_derivatives_that_do_not_exist_are_errors():
    x, field = (part.requires_grad_() for part in pair("cpu"))
    with pytest.raises(NotImplementedError, match="cubic"):
        warp(x, field, mode="cubic").sum().backward()
    for constant in (False, True):
        out = warp(x, field)
        (slope,) = torch.autograd.grad(
            out.sum() if constant else out.square().sum(), field, create_graph=True
        )
        with pytest.raises(NotImplementedError, match="second derivative"):
            (slope.square().sum() + x.sum()).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        warp(forward_ad.make_dual(x.detach(), x.detach()), field.detach())


def test_autocast_leaves_the_field_in_float32(device):
    x, field = pair(device)
    with torch.autocast(device, torch.bfloat16):
        ours = with_gradients(warp, x.bfloat16(), field)
        assert torch.equal(
            warp(x, field), torch.ops.medengine.warp(x, field, x.shape[2:], "linear", False, 0, True)
        )
    assert [part.dtype for part in ours] == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert_close(ours[2], with_gradients(by_grid_sample, x.bfloat16(), field)[2])


@pytest.mark.parametrize(
    "mode, knots, layout", [("linear", (2, 2, 3), LAST), ("nearest", None, torch.contiguous_format)]
)
def test_opcheck(real_device, mode, knots, layout):
    x, field = pair(real_device, (2, 2, 3, 4, 5), knots)
    x = x.contiguous(memory_format=layout).requires_grad_()
    arguments = x, field.requires_grad_(), [3, 4, 5], mode, False, 1.0, True
    assert set(torch.library.opcheck(torch.ops.medengine.warp, arguments).values()) == {"SUCCESS"}


def test_compiles_into_one_graph_for_any_size(real_device):
    def model(x, field):
        return warp(x * 2, field, padding="border", size=x.shape[2:]) + 1

    # The default backend spends ten seconds in the C++ compiler on the CPU.
    backend = "inductor" if real_device == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for shape in [(2, 4, 5, 6, 7), (2, 4, 6, 8, 9)]:
        x, field = pair(real_device, shape, (2, 3, 4))
        assert_close(with_gradients(compiled, x, field), with_gradients(model, x, field))


def test_tracers_and_transforms_see_the_operator():
    x, field = pair("cpu")
    assert torch.equal(make_fx(lambda *both: warp(*both))(x, field)(2 * x, -field), warp(2 * x, -field))
    assert warp(x.to("meta"), field.to("meta")).shape == x.shape
    assert torch.equal(torch.vmap(warp)(x[:, None], field[:, None])[:, 0], warp(x, field))


def test_runs_on_the_current_stream_of_any_gpu(real_device):
    if real_device != "cuda":
        pytest.skip("needs a GPU")
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    x, field = pair(last)
    late, stream = torch.zeros_like(x), torch.cuda.Stream(last)
    torch.cuda.synchronize(last)
    assert_close(warp(x, field), by_grid_sample(x, field))
    assert torch.cuda.current_device() == 0
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        out = warp(late.copy_(x), field)
    stream.synchronize()
    assert_close(out, by_grid_sample(x, field))


def test_eager_calls_do_not_import_the_compiler():
    code = """
import sys, torch
from medengine.ops import warp
warp(torch.ones(1, 1, 2, 2, 2, requires_grad=True), torch.zeros(1, 3, 2, 2, 2)).sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


X, FIELD = torch.zeros(2, 1, 3, 4, 5), torch.zeros(2, 3, 3, 4, 5)


@pytest.mark.parametrize(
    "x, field, options, error, words",
    [
        (X[0], FIELD, {}, ValueError, r"x must be \(N, C, D, H, W\)"),
        (X[:, :, :0], FIELD, {}, ValueError, "at least one voxel"),
        (X, FIELD.movedim(1, -1)[:, :2], {}, ValueError, r"displacement must be \(2, 3, D, H, W\)"),
        (X, FIELD[:1], {}, ValueError, r"not \(1, 3, 3, 4, 5\)"),
        (X.numpy(), FIELD, {}, TypeError, "ndarray"),
        (X, FIELD.long(), {}, TypeError, "torch.int64"),
        (X.long(), FIELD, {"mode": "linear"}, TypeError, "nearest"),
        (X.cfloat(), FIELD, {}, TypeError, "complex64"),
        (X, FIELD.to("meta"), {}, ValueError, "x is on cpu but displacement is on meta"),
        (X, FIELD, {"mode": "bilinear"}, ValueError, "nearest, linear, cubic"),
        (X, FIELD, {"padding": "reflection"}, ValueError, "zeros, constant, border"),
        (X, FIELD, {"padding": "border", "fill": 1}, ValueError, "needs padding='constant'"),
        (X.byte(), FIELD, {"fill": -1000}, ValueError, "cannot hold fill=-1000"),
        (X.short(), FIELD, {"fill": math.nan}, ValueError, "cannot hold fill=nan"),
        (X, FIELD, {"size": (3, 4)}, ValueError, "size must be"),
        (X, FIELD, {"size": (3, 4, 4)}, ValueError, "no smaller than the field"),
        (X, FIELD[..., :0], {"size": (3, 4, 5)}, ValueError, "size must be"),
        (X[..., :1].expand(2, 1, 3, 4, 2**30), FIELD, {}, ValueError, "an axis may have up to"),
    ],
)
def test_wrong_calls(x, field, options, error, words):
    with pytest.raises(error, match=words):
        warp(x, field, **options)
