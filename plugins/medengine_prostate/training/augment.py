"""Random changes of place and contrast for batches of slices (N, C, H, W). They draw on torch's generator."""

import torch
from torch import Tensor
from torch.nn import functional


def spread(x: Tensor, amount: float, channels: int = 1) -> Tensor:
    """One number within plus and minus `amount` for each sample, shaped to broadcast."""
    return (torch.rand(len(x), channels, 1, 1, device=x.device) * 2 - 1) * amount


def smooth_noise(x: Tensor, channels: int, knots: int, side: int) -> Tensor:
    coarse = torch.randn(len(x), channels, knots, knots, device=x.device)
    return functional.interpolate(coarse, (side, side), mode="bilinear", align_corners=True)


def moved(x: Tensor, side: int, *, turn: float, zoom: float, shift: float = 0, bend: float = 0) -> Tensor:
    """The middle `side` pixels after mirroring, turning (radians), zooming (log), and shifts in pixels."""
    steps = torch.arange(side, device=x.device) - (side - 1) / 2
    scales = (spread(x, zoom) + spread(x, zoom / 3, 2)).exp()
    across, down = steps * scales[:, :1] * spread(x, 1).sign(), steps[:, None] * scales[:, 1:]
    angle = spread(x, turn)
    places = torch.cat(
        [across * angle.cos() - down * angle.sin(), across * angle.sin() + down * angle.cos()], 1
    )
    places += spread(x, shift, 2) + (bend * smooth_noise(x, 2, 5, side) if bend else 0)
    grid = places.movedim(1, -1) * 2 / (x.shape[-1] - 1)
    return functional.grid_sample(x, grid, padding_mode="reflection", align_corners=True)


def other_scanner(x: Tensor, gland: Tensor) -> Tensor:
    """Values in [0, 1] with another contrast, shading and noise, and a patchier gland."""
    side = x.shape[-1]
    x = x.clamp(min=1e-4) ** spread(x, 0.5).exp()
    shading = 0.15 * smooth_noise(x, 1, 3, side) + gland * (
        spread(x, 0.2) + 0.15 * smooth_noise(x, 1, 9, side)
    )
    x = x * (shading + spread(x, 0.2)).exp() + spread(x, 0.08)
    return x + torch.randn_like(x) * spread(x, 0.06)
