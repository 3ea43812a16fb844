"""Running a trained network quickly, and on volumes of any size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

AnyModule = TypeVar("AnyModule", bound=nn.Module)

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    """A batch of 2D or 3D images in the layout that convolutions run fastest in; others are unchanged."""
    return x.contiguous(memory_format=_LAYOUTS[x.ndim]) if x.ndim in _LAYOUTS else x


def place(network: AnyModule, device: torch.device) -> AnyModule:
    """Move a network to a device, with its kernels channels last."""
    for parameter in network.to(device).parameters():
        parameter.data = channels_last(parameter.data)
    return network


def for_inference(network: AnyModule, device: torch.device) -> AnyModule:
    return place(network.eval().requires_grad_(False), device)


def pad_to(x: Tensor, sizes: Sequence[int], fill: float) -> tuple[Tensor, tuple[slice, ...]]:
    """Pad the last axes evenly up to `sizes`. Returns the slices that undo it: `padded[..., *slices]`."""
    have = x.shape[-len(sizes) :]
    extra = [max(size - length, 0) for size, length in zip(sizes, have, strict=True)]
    margins = [side for amount in reversed(extra) for side in (amount // 2, amount - amount // 2)]
    undo = tuple(slice(amount // 2, amount // 2 + length) for amount, length in zip(extra, have, strict=True))
    return functional.pad(x, margins, value=fill), undo


@torch.inference_mode()
def predict(
    network: Callable[[Tensor], Tensor],
    x: Tensor,
    *,
    window: Sequence[int],
    multiple: int | Sequence[int] = 1,
    overlap: float = 0.25,
    fill: float = 0.0,
    batch: int = 1,
) -> Tensor:
    """Apply `network`, (N, C, ...) to (N, K, ...), to one image (C, ...) and return (K, ...) on its device.

    The network sees at most `batch` windows at once, which bounds the memory. A smaller image is only
    padded with `fill` to a `multiple`. Overlapping windows are blended with weights that fall to their edges.
    """
    steps = [multiple] * len(window) if isinstance(multiple, int) else multiple
    sizes = [
        math.ceil(min(length, most) / step) * step
        for length, most, step in zip(x.shape[1:], window, steps, strict=True)
    ]
    x, undo = pad_to(x, sizes, fill)
    if list(x.shape[1:]) == sizes:
        return network(channels_last(x[None]))[0].to(x.device)[:, *undo]
    weight = _taper(sizes).to(x.device)
    total, weights = None, x.new_zeros(x.shape[1:], dtype=torch.float32)
    spans = [_spans(length, size, overlap) for length, size in zip(x.shape[1:], sizes, strict=True)]
    remaining = itertools.product(*spans)
    while boxes := list(itertools.islice(remaining, batch)):
        parts = network(channels_last(torch.stack([x[:, *box] for box in boxes]))).to(x.device)
        total = weights.new_zeros((parts.shape[1], *weights.shape)) if total is None else total
        for box, part in zip(boxes, parts, strict=True):
            total[:, *box].addcmul_(part, weight)
            weights[box] += weight
    assert total is not None
    return total.div_(weights)[:, *undo]


def _spans(length: int, size: int, overlap: float) -> list[slice]:
    count = math.ceil((length - size) / max(size * (1 - overlap), 1)) + 1
    starts = torch.linspace(0, length - size, count).round().int().tolist()
    return [slice(start, start + size) for start in starts]


def _taper(sizes: Sequence[int]) -> Tensor:
    weight = torch.ones(())
    for size in sizes:
        weight = weight[..., None] * torch.hann_window(size + 2, periodic=False)[1:-1].clamp(min=1e-3)
    return weight
