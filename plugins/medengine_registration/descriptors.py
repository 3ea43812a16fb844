"""MIND-SSC descriptors, which stay the same when the contrast changes, and comparing whole images by them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from medengine import Array
from medengine_registration import _kernels

CHANNELS, BITS = 12, 5
NOISE_VARIANCE = 0.003**2
CALM_SHARE, NOISE_MARGIN = 0.25, 5


def describe(values: Tensor, known: Tensor, reach: int = 1, floor: float = NOISE_VARIANCE) -> Array:
    """A 64-bit word for each voxel, from neighbours `reach` voxels away. Negative where not `known`."""
    padded = functional.pad(values[None], [reach + 1] * 6, mode="replicate")[0].cpu().numpy()
    return _kernels.descriptors(padded, known.cpu().numpy(), reach, floor, torch.get_num_threads())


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


def contrast(values: Tensor) -> Tensor:
    """The mean squared step from each voxel to the next."""
    padded = functional.pad(values[None], [0, 1] * 3, mode="replicate")[0]
    steps = padded[1:, :-1, :-1] - values, padded[:-1, 1:, :-1] - values, padded[:-1, :-1, 1:] - values
    return steps[0].square_().addcmul_(steps[1], steps[1]).addcmul_(steps[2], steps[2])


def noise_floor(values: Tensor) -> float:
    """A patch distance that the image's calmer parts stay below."""
    squares = contrast(values).cpu().numpy().ravel()[:: values.numel() // 50_000 | 1]
    varying = squares[squares > 1e-10]
    return NOISE_VARIANCE + (NOISE_MARGIN * float(np.quantile(varying, CALM_SHARE)) if varying.size else 0)


def agreement(images: list[Tensor], known: Tensor) -> float:
    """The correlation of two images' descriptors, noise left out: 1 for equal ones, near 0 for unrelated."""
    both = known.cpu().numpy()
    stride = np.count_nonzero(both) // 50_000 | 1
    a, b = (features(describe(image, known, floor=noise_floor(image))[both][::stride]) for image in images)
    return float((a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) + 1e-9))
