"""The paper's five networks. Each takes its phases as channels and returns logits on the venous grid."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from medengine import learning, ops
from medengine_pdac.names import CLASSES, LABELS

# One least-squares step finds under half of a shift of a voxel or two.
FIRST_GAIN = 2.3
# At full scale, Adam's steps make a field drift by many millimetres before it has learnt anything.
CORRECTION_SCALE = 0.1


class Align(nn.Module):
    """`v + warp(a, T(v, a))`. The field has no loss of its own: it learns through the warp's gradient.

    With `matching`, the light U-Net `T` only corrects the shift that best lays `a` on `v`.
    """

    def __init__(self, channels: int, width: int, matching: bool) -> None:
        super().__init__()
        self.net = learning.UNet(2 * channels, 3, (width, 2 * width))
        self.gain = nn.Parameter(torch.tensor(FIRST_GAIN)) if matching else None
        for parameter in self.net.head.parameters():
            nn.init.zeros_(parameter)

    def field(self, venous: Tensor, arterial: Tensor) -> Tensor:
        field = self.net(_join(venous, arterial)).float()
        if self.gain is None:
            return field
        return CORRECTION_SCALE * field + self.gain * best_shift(venous, arterial)[..., None, None, None]

    def forward(self, venous: Tensor, arterial: Tensor) -> Tensor:
        return _join(venous, ops.warp(arterial, self.field(venous, arterial), padding="border"))


def best_shift(fixed: Tensor, moving: Tensor) -> Tensor:
    """(N, 3): along each axis, one least-squares step (Lucas-Kanade) on all channels of two feature maps."""
    total, residual = (fixed + moving).float(), (fixed - moving).float()
    steps = []
    for axis in (2, 3, 4):
        if (inner := total.shape[axis] - 2) < 1:
            return total.new_zeros((len(total), 3))
        slope = (total.narrow(axis, 2, inner) - total.narrow(axis, 0, inner)) / 4
        pull = (residual.narrow(axis, 1, inner) * slope).mean(dim=(1, 2, 3, 4))
        steps.append(pull / (slope.square().mean(dim=(1, 2, 3, 4)) + 1e-3))
    return torch.stack(steps, dim=1)


class TwoPhases(learning.UNet):
    """An encoder for each phase and one decoder, which gets both phases at the `joined` levels."""

    def __init__(self, widths: Sequence[int], joined: range) -> None:
        self.carried = [width * (1 + (level in joined)) for level, width in enumerate(widths)]
        super().__init__(1, CLASSES, widths, carried=self.carried)
        self.arterial = learning.encoder([1, *widths[:-1]], widths)

    @torch.no_grad()
    def start_alike(self) -> None:
        """Give the venous encoder the arterial one's first weights, so that their features can be matched."""
        for ours, theirs in zip(self.down.parameters(), self.arterial.parameters(), strict=True):
            ours.zero_()[tuple(map(slice, theirs.shape))] = theirs


class Joined(TwoPhases):
    """No alignment; and early alignment, whose arterial phase is registered beforehand."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, range(len(widths)))

    def forward(self, x: Tensor) -> Tensor:
        venous, arterial = _phases(x)
        return self.decode(list(map(_join, _encode(self.down, venous), _encode(self.arterial, arterial))))


class Late(TwoPhases):
    """Aligns the deepest features only."""

    def __init__(self, widths: Sequence[int], matching: bool) -> None:
        super().__init__(widths, range(len(widths) - 1, len(widths)))
        self.align = Align(widths[-1], widths[0], matching)
        self.multiple *= 2
        if matching:
            self.start_alike()

    def forward(self, x: Tensor) -> Tensor:
        venous, arterial = _phases(x)
        skips = _encode(self.down, venous)
        skips[-1] = self.align(skips[-1], _encode(self.arterial, arterial)[-1])
        return self.decode(skips)


class Slow(TwoPhases):
    """Aligns after every downsampling. The venous encoder goes on from the fused features."""

    def __init__(self, widths: Sequence[int], matching: bool) -> None:
        super().__init__(widths, range(1, len(widths)))
        self.down = learning.encoder([1, *self.carried[:-1]], widths)
        self.aligns = nn.ModuleList(Align(width, widths[0], matching) for width in widths[1:])
        self.multiple *= 2
        if matching:
            self.start_alike()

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
    if kind in ("none", "early"):
        return Joined(widths)
    return {"late": Late, "slow": Slow}[kind](widths, architecture["matching"])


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
