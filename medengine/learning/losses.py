"""Losses that several recipes share. They compute in float32, also under mixed precision."""

from torch import Tensor
from torch.nn import functional


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Integer labels (N, ...) as float (N, classes, ...)."""
    return functional.one_hot(labels.long(), classes).movedim(-1, 1).float()


def class_sums(x: Tensor) -> Tensor:
    """(N, C, ...) summed to (C,)."""
    return x.float().sum(dim=(0, *range(2, x.ndim)))


def dice_loss(probabilities: Tensor, target: Tensor, smooth: float = 1.0) -> Tensor:
    """One minus the soft Dice of each class (C,), over the whole batch. Both are (N, C, ...)."""
    overlap = class_sums(probabilities.float() * target)
    return 1 - (2 * overlap + smooth) / (class_sums(probabilities) + class_sums(target) + smooth)
