"""DeepAAA (Lu et al. 2019): a 3D U-Net that pools only within slices, so a scan may have any number."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from medengine.learning import ConvBlock

IN_PLANE = (1, 2, 2)
DROPOUT = 0.2


class DeepAAA(nn.Module):
    def __init__(self, inputs: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = tuple(step ** (len(widths) - 1) for step in IN_PLANE)
        self.down = nn.ModuleList(ConvBlock(before, width) for before, width in pairwise([inputs, *widths]))
        self.dropout = nn.Dropout(DROPOUT)
        rising = list(pairwise(reversed(widths)))
        self.lift = nn.ModuleList(nn.ConvTranspose3d(low, width, IN_PLANE, IN_PLANE) for low, width in rising)
        self.up = nn.ModuleList(ConvBlock(2 * width, width) for _, width in rising)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool3d(skips[-1], IN_PLANE)))
        x = self.dropout(skips.pop())
        for lift, block in zip(self.lift, self.up, strict=True):
            x = block(torch.cat([lift(x), skips.pop()], dim=1))
        return self.head(x)
