"""The paper's five networks. Each takes its phases as channels and returns logits on the venous grid."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from medengine import learning, ops
from medengine_pdac.names import CLASSES, LABELS


class Align(nn.Module):
    """`v + warp(a, T(v, a))`. The field has no loss of its own: it learns through the warp's gradient."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.field = learning.UNet(2 * channels, 3, (width, 2 * width))
        for parameter in self.field.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, venous: Tensor, arterial: Tensor) -> Tensor:
        field = self.field(_join(venous, arterial)).float()
        return _join(venous, ops.warp(arterial, field, padding="border"))


class TwoPhases(learning.UNet):
    """An encoder for each phase and one decoder, which gets both phases at the `joined` levels."""

    def __init__(self, widths: Sequence[int], joined: range) -> None:
        self.carried = [width * (1 + (level in joined)) for level, width in enumerate(widths)]
        super().__init__(1, CLASSES, widths, carried=self.carried)
        self.arterial = learning.encoder([1, *widths[:-1]], widths)


class Joined(TwoPhases):
    """No alignment; and early alignment, whose arterial phase is registered beforehand."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, range(len(widths)))

    def forward(self, x: Tensor) -> Tensor:
        venous, arterial = _phases(x)
        return self.decode(list(map(_join, _encode(self.down, venous), _encode(self.arterial, arterial))))


class Late(TwoPhases):
    """Aligns the deepest features only."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, range(len(widths) - 1, len(widths)))
        self.align = Align(widths[-1], widths[0])
        self.multiple *= self.align.field.multiple

    def forward(self, x: Tensor) -> Tensor:
        venous, arterial = _phases(x)
        skips = _encode(self.down, venous)
        skips[-1] = self.align(skips[-1], _encode(self.arterial, arterial)[-1])
        return self.decode(skips)


class Slow(TwoPhases):
    """Aligns after every downsampling. The venous encoder goes on from the fused features."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, range(1, len(widths)))
        self.down = learning.encoder([1, *self.carried[:-1]], widths)
        self.aligns = nn.ModuleList(Align(width, widths[0]) for width in widths[1:])
        self.multiple *= 2

    def forward(self, x: Tensor) -> Tensor:
        venous, arterial = _phases(x)
        skips, arterial = [self.down[0](venous)], self.arterial[0](arterial)
        for level, align in enumerate(self.aligns, start=1):
            arterial = self.arterial[level](arterial)
            skips.append(align(self.down[level](skips[-1]), arterial))
        return self.decode(skips)


def build(architecture: Mapping[str, Any]) -> learning.UNet:
    kind, widths = architecture["kind"], architecture["widths"]
    if kind == "single":
        return learning.UNet(1, CLASSES, widths)
    return {"none": Joined, "early": Joined, "late": Late, "slow": Slow}[kind](widths)


def probabilities(logits: Tensor, trained: Mapping[str, int]) -> Tensor:
    """The softmax over the background and the `trained` labels. The others get exactly zero."""
    barred = logits.new_zeros((CLASSES, 1, 1, 1), dtype=torch.float32)
    barred[[value for name, value in LABELS.items() if name not in trained]] = -torch.inf
    return (logits.contiguous() + barred).softmax(dim=1)


def _phases(x: Tensor) -> list[Tensor]:
    # A channel that is merely sliced out would send the convolutions down their slow, planar path.
    return [phase.clone(memory_format=torch.channels_last_3d) for phase in x.split(1, dim=1)]


def _encode(blocks: nn.ModuleList, x: Tensor) -> list[Tensor]:
    return list(accumulate(blocks, lambda features, block: block(features), initial=x))[1:]


def _join(venous: Tensor, arterial: Tensor) -> Tensor:
    return torch.cat([venous, arterial], dim=1)
