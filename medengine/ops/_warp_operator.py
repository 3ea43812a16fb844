"""The warp as `torch.ops.medengine.warp`, and a shorter way to the same kernels for plain eager calls.

`torch.library.custom_op` is avoided because its first call imports `torch._dynamo`, which takes a second.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from medengine.ops import _warp_kernels as kernels
from medengine.ops._warp_checks import check_tensors

SAMPLING = "str mode, bool border, float fill, bool align_corners"
PLAIN = (Tensor, torch.nn.Parameter)


def run(x: Tensor, displacement: Tensor, *settings: Any) -> Tensor:
    if not _is_plain(x, displacement):
        return torch.ops.medengine.warp(x, displacement, *settings)
    wanted = (x.requires_grad or displacement.requires_grad) and torch.is_grad_enabled()
    if wanted or forward_ad._current_level >= 0:
        return _Warp.apply(x, displacement, *settings)
    return kernels.forward(x, displacement, *settings)


def _is_plain(x: Tensor, other: Tensor) -> bool:
    """Whether these are tensors in memory, with no compiler, tracer or transform watching."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in PLAIN
        and type(other) in PLAIN
        and not x.is_meta
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._is_tracing()
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.sampling = inputs[3:]


def _differentiate(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.sampling[0] == "cubic":
        raise NotImplementedError("warp has no gradient for mode='cubic'; use mode='linear'")
    x, displacement = ctx.saved_tensors
    needs = ctx.needs_input_grad[:2]
    direct = _is_plain(x, incoming) and not torch.is_grad_enabled()
    backward = kernels.backward if direct else torch.ops.medengine.warp_backward
    gradients = iter(backward(incoming, x, displacement, *ctx.sampling, *needs))
    return *(next(gradients) if needed else None for needed in needs), None, None, None, None, None


def _refuse_second_derivative(ctx: Any, *incoming: Any) -> None:
    raise NotImplementedError("warp has no second derivative")


class _Warp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return kernels.forward(*inputs)

    backward = staticmethod(_differentiate)


def _forward(x: Tensor, displacement: Tensor, size: Sequence[int], mode: str, *rest: Any) -> Tensor:
    check_tensors(x, displacement, size, mode)
    return kernels.forward(x, displacement, size, mode, *rest)


def _backward(incoming: Tensor, x: Tensor, displacement: Tensor, mode: str, *rest: Any) -> list[Tensor]:
    check_tensors(x, displacement, incoming.shape[2:], mode)
    if (incoming.shape[:2], incoming.dtype, incoming.device) != (x.shape[:2], x.dtype, x.device):
        raise ValueError("the gradient must have the shape, dtype and device of the warp's result")
    return kernels.backward(incoming, x, displacement, mode, *rest)


def _fake_forward(x: Tensor, displacement: Tensor, size: Sequence[int], *sampling: Any) -> Tensor:
    return kernels.empty(x, size, x.dtype)


def _fake_backward(incoming: Tensor, x: Tensor, displacement: Tensor, *settings: Any) -> list[Tensor]:
    gradients = kernels.empty(x, x.shape[2:], x.dtype), displacement.new_empty(displacement.shape)
    return [gradient for gradient, needed in zip(gradients, settings[-2:], strict=True) if needed]


_library = torch.library.Library("medengine", "FRAGMENT")
_library.define(f"warp(Tensor x, Tensor displacement, SymInt[] size, {SAMPLING}) -> Tensor")
_library.define(
    f"warp_backward(Tensor incoming, Tensor x, Tensor displacement, {SAMPLING},"
    " bool needs_x, bool needs_field) -> Tensor[]"
)
for _key in ("CPU", "CUDA"):
    _library.impl("warp", _forward, _key)
    _library.impl("warp_backward", _backward, _key)
torch.library.register_fake("medengine::warp", _fake_forward, lib=_library)
torch.library.register_fake("medengine::warp_backward", _fake_backward, lib=_library)
torch.library.register_autograd("medengine::warp", _differentiate, setup_context=_remember, lib=_library)
torch.library.register_autograd("medengine::warp_backward", _refuse_second_derivative, lib=_library)
