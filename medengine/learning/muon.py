"""An optimiser that needs fewer steps than AdamW on convolutional networks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
# Narrower kernels, such as a first layer's and a head's, have too few directions to even out.
NARROWEST = 8
# The root mean square of AdamW's usual step, so that one learning rate serves both.
STEP_SIZE = 0.2


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the kernels of convolutions, and AdamW for every other parameter.

    A kernel moves by its momentum with all singular values made equal. torch's own takes only matrices.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(parameters, rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None or kernel.ndim < 3 or min(kernel.shape[:2]) < NARROWEST:
                    continue
                # Under AdamW's names, so that a checkpoint of that optimiser goes on with this one.
                if not (state := self.state[kernel]):
                    state.update(exp_avg=torch.zeros_like(kernel), step=kernel.new_zeros(()))
                ahead = kernel.grad.lerp(state["exp_avg"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(_evened(ahead), alpha=group["lr"] * STEP_SIZE)
                kernel.grad = None
        return super().step()


def _evened(kernel: Tensor) -> Tensor:
    """The nearest kernel with orthogonal filters, scaled to a root mean square of about 1."""
    filters = kernel.movedim(1, -1)
    rows = filters.flatten(1)
    rows = rows / rows.norm().clamp(min=1e-20)
    # The constant keeps directions without gradient, such as a dead channel's, from being amplified.
    products = (rows @ rows.T).double() + 1e-5 * torch.eye(len(rows), device=rows.device)
    squares, directions = torch.linalg.eigh(products)
    whitening = (directions * squares.rsqrt() @ directions.T).to(rows.dtype)
    return (whitening * rows.shape[1] ** 0.5 @ rows).view(filters.shape).movedim(-1, 1)
