"""The blocks of a U-Net in two or three dimensions, and the plain U-Net made of them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class Conv3d(nn.Conv3d):
    """Use it wherever a volume may shrink to two slices.

    There, torch 2.13's bfloat16 kernel for CPUs reads uninitialised memory into the weights' gradient.
    """

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.shape[-3] != 2 or not input.is_cpu:
            return super()._conv_forward(input, weight, bias)
        with torch.autocast("cpu", enabled=False):
            return super()._conv_forward(input.to(weight.dtype), weight, bias)


CONV: dict[int, Any] = {2: nn.Conv2d, 3: Conv3d}
TRANSPOSED_CONV = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
NORM: dict[str, dict[int, Any]] = {
    "batch": {2: nn.BatchNorm2d, 3: nn.BatchNorm3d},
    "instance": {2: nn.InstanceNorm2d, 3: nn.InstanceNorm3d},
}


class ConvBlock(nn.Sequential):
    """Twice: a convolution of width 3, normalisation and ReLU. The first has the stride.

    A batch norm in evaluation mode is folded into its convolution, which saves a pass over the voxels both
    in inference and when fine-tuning with fixed statistics.
    """

    def __init__(
        self, inputs: int, outputs: int, *, stride: int = 1, dims: int = 3, norm: str = "batch"
    ) -> None:
        layers: list[nn.Module] = []
        for channels, step in ((inputs, stride), (outputs, 1)):
            layers.append(CONV[dims](channels, outputs, 3, step, padding=1, bias=False))
            layers += [NORM[norm][dims](outputs, affine=True), nn.ReLU(inplace=True)]
        super().__init__(*layers)

    def forward(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        for conv, norm, relu in (layers[:3], layers[3:]):
            if norm.training or norm.running_var is None:
                x = relu(norm(conv(x)))
                continue
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            weight = conv.weight * scale.view(-1, *[1] * (x.ndim - 1))
            x = relu(conv._conv_forward(x, weight, norm.bias - norm.running_mean * scale))
        return x


def encoder(
    inputs: Sequence[int], widths: Sequence[int], dims: int = 3, norm: str = "batch"
) -> nn.ModuleList:
    """A block for each level, from its `inputs` to its width. All but the first halve the size."""
    return nn.ModuleList(
        ConvBlock(before, width, stride=2 if level else 1, dims=dims, norm=norm)
        for level, (before, width) in enumerate(zip(inputs, widths, strict=True))
    )


class UNet(nn.Module):
    """(N, inputs, ...) to logits (N, classes, ...). Each size must be a multiple of `self.multiple`.

    A subclass that joins several encoders states in `carried` how many channels each level gives `decode`.
    """

    def __init__(
        self,
        inputs: int,
        classes: int,
        widths: Sequence[int],
        dims: int = 3,
        norm: str = "batch",
        carried: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.down = encoder([inputs, *widths[:-1]], widths, dims, norm)
        *skips, bottom = carried or widths
        rising = list(pairwise([bottom, *reversed(widths[:-1])]))
        self.lift = nn.ModuleList(TRANSPOSED_CONV[dims](below, width, 2, 2) for below, width in rising)
        self.up = nn.ModuleList(
            ConvBlock(width + skips.pop(), width, dims=dims, norm=norm) for _, width in rising
        )
        self.head = CONV[dims](widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        return self.decode(skips)

    def decode(self, skips: list[Tensor]) -> Tensor:
        """Logits from each level's features, finest first. It empties the list, to free them as it goes."""
        x = skips.pop()
        for lift, block in zip(self.lift, self.up, strict=True):
            x = torch.cat([lift(x), skips.pop()], dim=1)
            x = block(x)
        return self.head(x)
