"""The two kinds of network, and each one's probabilities over a volume."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from medengine import Array, learning
from medengine_prostate.names import CLASSES

PATCH_OVERLAP = 0.2
PIXELS_AT_ONCE = 30_000
SLICES_AT_ONCE = 8


class SliceNet(nn.Module):
    """A 2D U-Net for inputs of any size, such as a patch of 11 pixels."""

    def __init__(self, inputs: int, classes: int, widths: list[int]) -> None:
        super().__init__()
        self.inputs = inputs
        self.unet = learning.UNet(inputs, classes, widths, dims=2)

    def forward(self, x: Tensor) -> Tensor:
        sizes = [size + -size % self.unet.multiple for size in x.shape[2:]]
        padded, undo = learning.pad_to(x, sizes, 0)
        return self.unet(learning.channels_last(padded))[..., *undo].float().contiguous()


def build_gland(architecture: Mapping[str, Any]) -> SliceNet:
    return SliceNet(1 + 2 * architecture["neighbours"], 1, architecture["widths"])


def build_patch(architecture: Mapping[str, Any]) -> SliceNet:
    return SliceNet(architecture["inputs"], 1 + len(CLASSES), architecture["widths"])


def with_neighbours(slices: Tensor, count: int) -> Tensor:
    """For each slice number (N,), those (N, count) around it."""
    return slices[:, None] + torch.arange(count, device=slices.device) - count // 2


def _on_device(array: Array, network: nn.Module) -> Tensor:
    return torch.from_numpy(array).float().to(next(network.parameters()).device)


@torch.inference_mode()
def gland_probability(network: Any, view: Array) -> Array:
    """(z, y, x) to (z, y, x): the mean over the scan and its mirror image."""
    volume = _on_device(view, network)
    chosen = with_neighbours(torch.arange(len(volume)), network.inputs).clamp(0, len(volume) - 1)
    parts = [
        network(x).sigmoid() + network(x.flip(-1)).sigmoid().flip(-1)
        for x in volume[chosen].split(SLICES_AT_ONCE)
    ]
    return (torch.cat(parts)[:, 0] / 2).cpu().numpy()


def stitched(network: Any, channels: Array, pixels: int) -> Array:
    """(C, z, y, x) to each class's probability (K, z, y, x), from overlapping patches.

    A window is one patch wide and spans all slices, which join the batch.
    """

    def on_columns(x: Tensor) -> Tensor:
        logits = network(x.transpose(1, 2).flatten(0, 1))
        return logits.softmax(dim=1).unflatten(0, (len(x), -1)).transpose(1, 2)

    x, undo = learning.pad_to(_on_device(channels, network), (pixels, pixels), 0)
    window = (x.shape[1], pixels, pixels)
    batch = max(PIXELS_AT_ONCE // math.prod(window), 1)
    found = learning.predict(on_columns, x, window=window, overlap=PATCH_OVERLAP, batch=batch)
    return found[:, :, *undo].cpu().numpy()
