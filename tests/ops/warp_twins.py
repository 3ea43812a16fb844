"""The warp written with torch and scipy, and small inputs for comparing with them."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

LAST = torch.channels_last_3d


def randn(*shape, seed=0, dtype=torch.float32, device="cpu"):
    values = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return values.to(device, dtype)


def pair(device, shape=(2, 3, 5, 6, 11), size=None, dtype=torch.float32):
    """A volume and a rough field that often leaves it."""
    field = 1.5 * randn(shape[0], 3, *(size or shape[2:]), seed=1, dtype=dtype, device=device)
    return randn(*shape, dtype=dtype, device=device), field


def indices(size):
    return torch.from_numpy(np.indices(size)).double()


def by_grid_sample(x, field, mode="linear", padding="zeros", fill=0.0):
    """In float64 on the CPU, with gradients."""
    x, field = x.cpu().double(), field.cpu().double()
    grid = (2 * (indices(field.shape[2:]) + field).movedim(1, -1) + 1) / torch.tensor(x.shape[2:]) - 1
    mode, padding = mode.replace("linear", "bilinear"), padding.replace("constant", "zeros")
    return functional.grid_sample(x - fill, grid.flip(-1), mode, padding, align_corners=False) + fill


def by_scipy(x, field, mode="linear", padding="zeros", fill=0.0):
    options = {"order": int(mode == "linear"), "mode": "nearest" if padding == "border" else "grid-constant"}
    points = indices(field.shape[2:]) + field.cpu()
    volumes = [
        [ndimage.map_coordinates(channel, where, cval=fill, **options) for channel in item]
        for item, where in zip(x.cpu().double().numpy(), points.numpy(), strict=True)
    ]
    return torch.from_numpy(np.array(volumes))


def with_gradients(function, x, field, **options):
    """The result and the gradients of x and the field, for an incoming gradient exact in every dtype."""
    leaves = x.detach().requires_grad_(), field.detach().requires_grad_()
    out = function(*leaves, **options)
    incoming = (8 * randn(*out.shape, seed=2)).round() / 8
    return out.detach(), *torch.autograd.grad(out, leaves, incoming.to(out))


def assert_close(ours, theirs, tolerance=1e-5):
    if isinstance(ours, torch.Tensor):
        ours, theirs = [ours], [theirs]
    for a, b in zip(ours, theirs, strict=True):
        scale = max(1.0, float(b.detach().double().nan_to_num(0, 0, 0).abs().max()))
        torch.testing.assert_close(
            a.cpu().double(), b.cpu().double(), atol=tolerance * scale, rtol=0, equal_nan=True
        )
