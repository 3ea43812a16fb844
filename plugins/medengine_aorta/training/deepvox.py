"""DeepVox: the conditional GAN Vox2Vox (Cirillo et al. 2020) for any number of slices."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from medengine.learning import Conv3d

SLOPE, DROPOUT, RESIDUAL_BLOCKS = 0.2, 0.2, 4
# VGG-11: the convolutions before each pooling, with their widths in units of the first.
VGG_11 = ((1,), (2,), (4, 4), (8, 8), (8, 8))


def _norm(channels: int) -> nn.Module:
    """Instance norm. Written as a group norm, it keeps the channels-last layout."""
    return nn.GroupNorm(channels, channels)


class Generator(nn.Module):
    def __init__(self, inputs: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv3d(before, width, 4, 2, 1), _norm(width), nn.LeakyReLU(SLOPE))
            for before, width in pairwise([inputs, *widths])
        )
        deepest = widths[-1]
        self.bottleneck = nn.ModuleList(
            nn.Sequential(
                nn.ConstantPad3d((1, 2) * 3, 0),
                nn.Conv3d(deepest, deepest, 4),
                _norm(deepest),
                nn.Dropout(DROPOUT),
                nn.LeakyReLU(SLOPE),
            )
            for _ in range(RESIDUAL_BLOCKS)
        )
        arriving = [deepest, *(2 * width for width in reversed(widths[:-1]))]
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose3d(before, width, 4, 2, 1), _norm(width), nn.ReLU())
            for before, width in zip(arriving, reversed(widths[:-1]), strict=False)
        )
        self.head = nn.ConvTranspose3d(arriving[-1], classes, 4, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        skips.pop()
        for block in self.bottleneck:
            x = x + block(x)
        for block in self.up:
            x = torch.cat([block(x), skips.pop()], dim=1)
        return self.head(x)


class Discriminator(nn.Sequential):
    """The convolutions of VGG-11 on an image and its mask. It scores each region, so any size fits."""

    def __init__(self, inputs: int, width: int) -> None:
        layers: list[nn.Module] = []
        for stage in VGG_11:
            for factor in stage:
                conv = Conv3d(inputs, inputs := width * factor, 3, padding=1)
                nn.init.kaiming_normal_(conv.weight, SLOPE)
                layers += [conv, nn.LeakyReLU(SLOPE, inplace=True)]
            layers.append(nn.MaxPool3d(2, ceil_mode=True))
        super().__init__(*layers, nn.Conv3d(inputs, 1, 1))
