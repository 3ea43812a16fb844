"""The blocks of a U-Net in two or three dimensions, and the plain U-Net made of them."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

CONV = {2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED_CONV = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
NORM = {
    "batch": {2: nn.BatchNorm2d, 3: nn.BatchNorm3d},
    "instance": {2: nn.InstanceNorm2d, 3: nn.InstanceNorm3d},
}


def conv_block(
    inputs: int, outputs: int, *, stride: int = 1, dims: int = 3, norm: str = "batch"
) -> nn.Sequential:
    """Twice: a convolution of width 3, normalisation and ReLU. The first has the stride."""
    layers: list[nn.Module] = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers.append(CONV[dims](channels, outputs, 3, step, padding=1, bias=False))
        layers += [NORM[norm][dims](outputs, affine=True), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """(N, inputs, ...) to logits (N, classes, ...). Each size must be a multiple of `self.multiple`."""

    def __init__(
        self, inputs: int, classes: int, widths: Sequence[int], dims: int = 3, norm: str = "batch"
    ) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.down = nn.ModuleList(
            conv_block(before, width, stride=2 if level else 1, dims=dims, norm=norm)
            for level, (before, width) in enumerate(pairwise([inputs, *widths]))
        )
        rising = list(pairwise(reversed(widths)))
        self.lift = nn.ModuleList(TRANSPOSED_CONV[dims](below, width, 2, 2) for below, width in rising)
        self.up = nn.ModuleList(conv_block(2 * width, width, dims=dims, norm=norm) for _, width in rising)
        self.head = CONV[dims](widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        x = skips.pop()
        for lift, block in zip(self.lift, self.up, strict=True):
            x = torch.cat([lift(x), skips.pop()], dim=1)
            x = block(x)
        return self.head(x)
