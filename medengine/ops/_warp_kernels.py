"""Allocates the warp's results and hands tensors to the compiled kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from medengine._native import warp as native
from medengine.errors import UsageError
from medengine.ops._backends import require_cuda

DTYPES = {getattr(torch, name): code for code, name in enumerate(native.DTYPES)}
DTYPES |= {
    torch.bool: DTYPES[torch.uint8],
    torch.uint32: DTYPES[torch.int32],
    torch.uint64: DTYPES[torch.int64],
}
MODES = {name: code for code, name in enumerate(native.MODES)}
INTERPOLATED_INTEGERS = (torch.uint8, torch.int16, torch.uint16)


def cuda_device(name: str) -> torch.device:
    device = torch.device(name)
    if (device.index or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} finds {torch.cuda.device_count()} CUDA device(s)"
        raise UsageError(f"device={name} is not there: {found}")
    return device


def where(tensor: Tensor) -> tuple[int, int, int]:
    if tensor.is_cpu:
        return torch.get_num_threads(), -1, 0
    require_cuda()
    index = tensor.get_device()
    # What torch's own compiled kernels call; torch.cuda.current_stream takes longer than a small warp.
    return 1, index, torch._C._cuda_getCurrentRawStream(index)


def view(tensor: Tensor) -> tuple[int, int, Sequence[int], Sequence[int]]:
    return tensor.data_ptr(), DTYPES[tensor.dtype], tensor.shape, tensor.stride()


def layout(x: Tensor) -> torch.memory_format:
    """Results have their channels last if x has."""
    last = not x.is_contiguous() and x.stride(1) == 1 and x.shape[1] > 1
    return torch.channels_last_3d if last else torch.contiguous_format


def empty(x: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    shape = x.shape
    if x.is_contiguous():  # the quicker call, which shows on small tensors
        return x.new_empty(shape[0], shape[1], *size, dtype=dtype)
    return torch.empty(shape[0], shape[1], *size, dtype=dtype, device=x.device, memory_format=layout(x))


def real_type(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def like(gradient: Tensor, tensor: Tensor) -> Tensor:
    return gradient if gradient.dtype == tensor.dtype else gradient.to(tensor.dtype)


def readable_field(x: Tensor, displacement: Tensor, size: Sequence[int]) -> Tensor:
    """A dense field is read as it is; a coarse one in the type that coordinates are computed in."""
    if displacement.shape[2:] == tuple(size):
        return displacement
    return displacement.to(real_type(x))


def forward(
    x: Tensor,
    displacement: Tensor,
    size: Sequence[int],
    mode: str,
    border: bool,
    fill: float,
    align_corners: bool,
) -> Tensor:
    out = empty(x, size, x.dtype)
    if out.numel():
        field = readable_field(x, displacement, size)
        native.forward(view(x), view(field), view(out), (MODES[mode], border, fill, align_corners), where(x))
    return out


def backward(
    incoming: Tensor,
    x: Tensor,
    displacement: Tensor,
    mode: str,
    border: bool,
    fill: float,
    align_corners: bool,
    needs_x: bool,
    needs_field: bool,
) -> list[Tensor]:
    """The gradients that are needed, that of x first."""
    size, real, place = incoming.shape[2:], real_type(x), where(x)
    if not incoming.numel():
        zeros = [empty(x, x.shape[2:], x.dtype).zero_()] if needs_x else []
        return zeros + ([displacement.new_zeros(displacement.shape)] if needs_field else [])
    incoming = incoming.contiguous(memory_format=layout(x))
    on_gpu = place[1] >= 0
    exact = needs_x and on_gpu and torch.are_deterministic_algorithms_enabled()
    scale = fixed_point_scale(incoming) if exact else None
    to_x = empty(x, x.shape[2:], real if scale is None else torch.int64) if needs_x else None
    to_field = x.new_empty(x.shape[0], 3, *size, dtype=real) if needs_field and mode == "linear" else None
    if to_x is not None or to_field is not None:
        field = readable_field(x, displacement, size)
        native.backward(
            view(x),
            view(field),
            view(incoming),
            (MODES[mode], border, fill, align_corners),
            None if to_x is None else view(to_x),
            None if to_field is None else view(to_field),
            0 if scale is None else scale.data_ptr(),
            place,
        )
    gradients = []
    if to_x is not None:
        gradients.append(like(to_x if scale is None else to_x.double().div_(scale), x))
    if to_field is not None:
        gradients.append(like(shrink(to_field, displacement.shape[2:], align_corners), displacement))
    elif needs_field:
        gradients.append(displacement.new_zeros(displacement.shape))
    return gradients


def fixed_point_scale(incoming: Tensor) -> Tensor:
    """Integers add up the same in any order. At this scale all of a channel fits into one int64.

    A gradient that is not finite makes the scale 0 or NaN, and so the whole result not finite.
    """
    peak = torch.linalg.vector_norm(incoming, torch.inf).double().clamp_min(1e-280)
    return 2.0 ** (62 - incoming.shape[2:].numel().bit_length()) / peak


def shrink(gradient: Tensor, knots: Sequence[int], align_corners: bool) -> Tensor:
    """From the gradient of an upsampled field to that of its knots."""
    if gradient.shape[2:] == knots:
        return gradient
    for axis, count in enumerate(knots):
        shape = list(gradient.shape)
        if shape[2 + axis] != count:
            shape[2 + axis] = count
            fine, gradient = gradient, gradient.new_empty(shape)
            native.shrink(view(fine), view(gradient), axis, align_corners, where(fine))
    return gradient
