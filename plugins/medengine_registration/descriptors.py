"""MIND-SSC descriptors, which stay the same when the contrast changes, and comparing whole images by them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from medengine import Array
from medengine_registration import _kernels

CHANNELS, BITS = 12, 5
NOISE_VARIANCE = 0.003**2


def describe(values: Tensor, known: Tensor, reach: int = 1) -> Array:
    """One 64-bit word for each voxel, from neighbours `reach` voxels away. It is negative where not `known`."""
    padded = functional.pad(values[None], [reach + 1] * 6, mode="replicate")[0].cpu().numpy()
    return _kernels.descriptors(padded, known.cpu().numpy(), reach, NOISE_VARIANCE, torch.get_num_threads())


def features(words: Array) -> Array:
    """The channels (12, ...) about their means, so that flat and unknown voxels agree with nothing."""
    counts = np.array([bin(value).count("1") for value in range(1 << BITS)], np.float32)
    channels = np.stack(
        [counts.take(words >> BITS * channel & (1 << BITS) - 1) for channel in range(CHANNELS)]
    )
    channels -= channels.mean(axis=0)
    textured = channels.any(axis=0)
    usual = channels.reshape(CHANNELS, -1).sum(axis=1) / max(np.count_nonzero(textured), 1)
    return np.asarray((channels - usual.reshape(-1, *[1] * words.ndim).astype(np.float32)) * textured)


def agreement(first: Array, second: Array) -> float:
    """The correlation of two images' descriptors where both are known: 1 for equal, near 0 for unrelated."""
    both = (first >= 0) & (second >= 0)
    stride = np.count_nonzero(both) // 50_000 | 1
    a, b = features(first[both][::stride]), features(second[both][::stride])
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) + 1e-9))
