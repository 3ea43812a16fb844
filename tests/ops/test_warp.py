import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from medengine.ops import warp
from ops.warp_twins import LAST, assert_close, by_grid_sample, by_scipy, indices, pair, randn, with_gradients

PADDINGS = [{"padding": "zeros"}, {"padding": "constant", "fill": -3.0}, {"padding": "border"}]
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
MODES = ["nearest", "linear", "cubic"]
sizes = st.tuples(st.integers(1, 6), st.integers(1, 5), st.sampled_from([1, 2, 3, 8, 21]))


def strided(tensor, kind):
    """The same shape, laid out another way."""
    return {
        "contiguous": lambda: tensor,
        "last": lambda: tensor.contiguous(memory_format=LAST),
        "last sliced": lambda: torch.cat([tensor[:, :1], tensor], 1).contiguous(memory_format=LAST)[:, 1:],
        "reversed": lambda: tensor.permute(4, 3, 2, 1, 0).contiguous().permute(4, 3, 2, 1, 0),
        "gaps": lambda: tensor.repeat_interleave(2, 4)[..., 1::2],
        "expanded": lambda: tensor[:1, :, :, :1].expand_as(tensor),
    }[kind]()


layouts = st.sampled_from(["contiguous", "last", "last sliced", "reversed", "gaps", "expanded"])


def test_a_field_says_where_each_voxel_is_taken_from(device):
    x = torch.arange(24.0, device=device).reshape(1, 1, 2, 3, 4)
    field = torch.tensor([1, 0, -0.5], device=device).reshape(1, 3, 1, 1, 1).expand(1, 3, 2, 1, 4)
    assert warp(x, field)[0, 0].tolist() == [[[6, 12.5, 13.5, 14.5]], [[0, 0, 0, 0]]]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_agrees_with_grid_sample_and_scipy(device, mode, padding):
    x, field = pair(device, size=(7, 5, 13))
    ours = with_gradients(warp, x, field, mode=mode, **padding)
    assert_close(ours, with_gradients(by_grid_sample, x, field, mode=mode, **padding))
    assert_close(ours[0], by_scipy(x, field, mode, **padding))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels", [1, 3, 8, 12, 19, 48, 264])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_floating_types_and_channel_counts(device, dtype, channels, layout):
    x, field = pair(device, (2, channels, 3, 4, 9), dtype=dtype)
    x, field = x.contiguous(memory_format=layout), field + 2**-5
    field = field.where(field != field.round(), 0.5)  # on a voxel centre the derivative has two sides
    ours = with_gradients(warp, x, field, fill=1.0)
    assert [part.dtype for part in ours] == [dtype] * 3
    assert ours[0].is_contiguous(memory_format=layout) and ours[1].is_contiguous(memory_format=layout)
    assert_close(ours, with_gradients(by_grid_sample, x, field, fill=1.0), TOLERANCES[dtype])


@given(
    channels=st.sampled_from([1, 2, 9, 16]),
    batch=st.integers(1, 3),
    shape=sizes,
    size=sizes,
    kinds=st.tuples(layouts, layouts),
    mode=st.sampled_from(MODES),
    padding=st.sampled_from(PADDINGS),
)
def test_any_shape_and_strides(device, channels, batch, shape, size, kinds, mode, padding):
    x, field = map(strided, pair(device, (batch, channels, *shape), size), kinds)
    if mode == "cubic":
        plain = warp(x.double().contiguous(), field.contiguous(), mode=mode, **padding)
        assert_close(warp(x, field, mode=mode, **padding), plain)
    else:
        ours = with_gradients(warp, x, field, mode=mode, **padding)
        assert_close(ours, with_gradients(by_grid_sample, x, field, mode=mode, **padding))


@pytest.mark.parametrize("shape", [(1, 1, 3, 70, 301), (2, 2, 19, 47, 45), (1, 8, 5, 3, 1100)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_volumes_of_many_blocks_under_a_smooth_field(device, shape, layout):
    x, knots = pair(device, shape, (2, 3, 4))
    field = functional.interpolate(knots, shape[2:], mode="trilinear")
    x = x.contiguous(memory_format=layout)
    assert_close(with_gradients(warp, x, field), with_gradients(by_grid_sample, x, field))


@pytest.mark.parametrize("shape", [(70_000, 1, 1, 1, 1), (1, 1, 270_000, 1, 1)])
def test_batches_and_depths_past_the_limits_of_a_cuda_grid(real_device, shape):
    x = randn(*shape, device=real_device)
    assert torch.equal(warp(x, x.new_zeros(shape[0], 3, *shape[2:])), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_coordinates_keep_their_precision_far_from_the_origin(device, dtype):
    x = (torch.arange(5000, device=device) % 2).to(dtype).reshape(1, 1, 1, 1, -1)
    field = x.new_zeros(1, 3, 1, 1, 4999)
    field[:, 2] = 2**-14
    assert warp(x, field)[..., ::2].unique().tolist() == [2**-14]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_16_bit_floats_are_read_and_rounded_as_torch_does(device, dtype, layout):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).reshape(1, 8, 1, 1, -1)
    field = torch.zeros(1, 3, 1, 1, every.shape[-1], device=device)
    for shift in (0, 0.25, 0.5):
        field[:, 2] = shift
        ours = warp(every.contiguous(memory_format=layout), field)
        torch.testing.assert_close(ours, warp(every.float(), field).to(dtype), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint8, torch.uint16])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_integer_images_are_rounded_and_saturate(device, dtype, mode, layout):
    x, field = pair(device, (1, 9, 4, 5, 11))
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = (x * high).round().clamp(low, high)
    out = warp(x.to(dtype, memory_format=layout), field, mode=mode, fill=7)
    assert out.dtype == dtype
    assert (out.float() - warp(x, field, mode=mode, fill=7).clamp(low, high)).abs().max() < 0.52


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_labels_are_never_blended(device, dtype, layout):
    x, field = pair(device, (1, 9, 4, 5, 11))
    top = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    out = warp(((x > 0) * top).to(dtype, memory_format=layout), field, fill=1)
    picked = by_scipy(x.sign(), field, "nearest").to(device)
    assert out.dtype == dtype
    assert torch.equal(out.long(), torch.where(picked == 0, 1, (picked > 0) * top))


def test_nearest_breaks_ties_upwards(device):
    x = torch.arange(1, 5, device=device).reshape(1, 1, 1, 1, 4)
    field = torch.full((1, 3, 1, 1, 4), -0.5, device=device)
    assert torch.equal(warp(x, field), x)
    field[:, 2] = 0.5
    assert warp(x, field, fill=-1).flatten().tolist() == [2, 3, 4, -1]


def test_cubic_is_exact_on_quadratics(device):
    def quadratic(z, y, x):
        return (z * z - 2 * y * y + x * x + z * y * x + 3 * x)[None, None]

    field = randn(1, 3, 4, 5, 6, dtype=torch.float64).sigmoid() * 2 + 1
    out = warp(quadratic(*indices((9, 10, 11))).to(device), field.to(device), mode="cubic")
    assert_close(out, quadratic(*(indices((4, 5, 6)) + field[0])), 1e-12)


@pytest.mark.parametrize("padding", PADDINGS)
def test_cubic_padding_is_that_of_a_padded_volume(device, padding):
    x, field = pair(device, (1, 2, 1, 3, 9), (4, 5, 9))
    how = {"mode": "replicate"} if padding["padding"] == "border" else {"value": padding.get("fill", 0)}
    padded = warp(functional.pad(x, [12] * 6, **how), field + 12, mode="cubic")
    assert_close(warp(x, field, mode="cubic", **padding), padded)


@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 6), st.sampled_from([1, 7, 30, 600])),
    knots=st.tuples(*[st.integers(1, 7)] * 3),
    corners=st.booleans(),
    layout=layouts,
)
def test_a_coarse_field_is_upsampled_as_interpolate_does(device, size, knots, corners, layout):
    def upsampled(x, field):
        return warp(x, functional.interpolate(field, size, mode="trilinear", align_corners=corners))

    x, field = pair(device, (2, 2, *size), tuple(map(min, knots, size)), torch.float64)
    field = strided(field, layout)
    ours = with_gradients(warp, x, field, size=size, align_corners=corners)
    assert_close(ours, with_gradients(upsampled, x, field), 1e-10)
    assert_close(warp(x.float(), field, size=size, align_corners=corners), ours[0])


@pytest.mark.parametrize("mode", MODES)
def test_a_coarse_field_in_every_mode(device, mode):
    x, field = pair(device, (1, 1, 5, 5, 9), (3, 2, 5), torch.bfloat16)
    dense = functional.interpolate(field.float(), x.shape[2:], mode="trilinear", align_corners=True)
    assert_close(warp(x, field, mode=mode, size=x.shape[2:]), warp(x, dense, mode=mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
def test_nan_and_infinity_in_x_or_the_fill_do_not_spread(device, mode, layout):
    x, field = pair(device, (1, 8, 3, 4, 9))
    x[0, 1, 1, 2, 4], x[0, 0, 0, 0, 0], x[0, 7, 2, 3, 7] = math.nan, math.inf, -math.inf
    x = x.contiguous(memory_format=layout)
    assert_close(warp(x, 0 * field, mode=mode, fill=math.nan), x, 0)
    assert (warp(x, field - 30, mode=mode, fill=2) == 2).all()


@pytest.mark.parametrize("far", [math.inf, 3e38, 2.0**31, 2.0**30, 1e9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_huge_displacements_land_outside(device, far, dtype):
    x, field = pair(device, dtype=dtype)
    field = field.sign() * far
    corners = by_scipy(x, field.sign() * 100, padding="border")
    for mode in MODES:
        assert (warp(x, field, mode=mode, fill=5) == 5).all()
        assert_close(warp(x, field, mode=mode, padding="border"), corners)
    assert not any(part.any() for part in with_gradients(warp, x, field))
    _, to_x, to_field = with_gradients(warp, x, field, padding="border")
    assert not to_field.any() and not to_x[..., 1:-1].any()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", PADDINGS)
def test_a_nan_displacement_gives_nan_at_its_voxel_alone(device, mode, padding):
    x, field = pair(device)
    broken = field.masked_fill(field > 2, math.nan)
    lost = broken.isnan().any(1, keepdim=True)
    options = {"mode": mode, **padding}
    assert_close(warp(x, broken, **options), warp(x, field, **options).masked_fill(lost, math.nan))
    assert (warp((100 * x).short(), broken, **options).masked_select(lost) == padding.get("fill", 0)).all()
    assert warp(x, broken[..., ::2], size=x.shape[2:], **options).isnan().any()
    if mode != "cubic":
        masked = with_gradients(lambda *inputs: warp(*inputs, **options) * ~lost, x, field)
        assert_close(with_gradients(warp, x, broken, **options)[1:], masked[1:])


@pytest.mark.parametrize(
    "shape, size", [((0, 2, 3, 3, 3), None), ((1, 0, 3, 3, 3), None), ((1, 2, 3, 3, 3), (3, 0, 3))]
)
def test_empty_results(device, shape, size):
    x, field = pair(device, shape, size)
    out, to_x, to_field = with_gradients(warp, x, field)
    assert (out.shape, to_x.shape, to_field.shape) == (shape[:2] + field.shape[2:], x.shape, field.shape)
    assert not to_x.any() and not to_field.any()


@pytest.mark.parametrize("mode", MODES)
def test_offsets_past_2_to_the_32(device, mode):
    x = torch.empty(
        1, 1, 1100, 2048, 2048, dtype=torch.uint8, device=device
    )  # only touched pages take memory
    x[0, 0, -1, -1, -9:] = torch.arange(9)
    field = torch.tensor([1099.0, 2047, 2039], device=device).reshape(1, 3, 1, 1, 1).expand(1, 3, 1, 1, 9)
    assert warp(x, field, mode=mode).flatten().tolist() == list(range(9))


def test_a_result_past_2_to_the_31(device):
    if device != "cuda" or torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs a GPU with 40 GB")
    x = torch.zeros(1, 1, 520, 2048, 2048, dtype=torch.bfloat16, device=device)
    x[0, 0, -1] = 3
    x.requires_grad_()
    out = warp(x, torch.tensor([1.0, 0, 0], device=device).reshape(1, 3, 1, 1, 1), size=x.shape[2:])
    assert out.amax((0, 1, 3, 4)).tolist() == [0] * 518 + [3, 0]
    out.backward(out.detach())
    assert torch.equal(x.grad, x)
