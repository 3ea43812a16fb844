"""Composing and inverting displacement fields (N, 3, D, H, W), in voxels and z, y, x order.

Past its edge a field is taken to continue with its edge value.
"""

import torch
from torch import Tensor

from medengine.ops._warp import warp

GROW_STEP, SHRINK_STEP, LONGEST_STEP = 1.3, 0.4, 16.0


def compose(first: Tensor, second: Tensor) -> Tensor:
    """The one field that warps like `warp(warp(x, first), second)`. It has gradients for both."""
    _check_field(first)
    _check_field(second)
    return second + warp(first, second, padding="border")


@torch.no_grad()
def invert(displacement: Tensor, *, tolerance: float = 0.01, iterations: int = 200) -> Tensor:
    """The field for which `compose(displacement, inverse)` is within `tolerance` voxels of zero.

    The result is float32 or float64 and has no gradient. Raises ValueError if some voxel is not solved after
    `iterations`, as happens where the field folds or turns by a right angle or more.
    """
    _check_field(displacement)
    field = displacement.to(torch.promote_types(displacement.dtype, torch.float32))
    inverse = -field
    residual = compose(field, inverse)
    error = _squared_length(residual)
    step = torch.ones_like(error)
    # With a step of 1 this is the usual fixed-point iteration, which diverges where the field stretches
    # more than twofold. So each voxel keeps only moves that help, and adapts its own step.
    for _ in range(iterations):
        if (error <= tolerance**2).all():
            break
        trial = torch.addcmul(inverse, step, residual, value=-1)
        trial_residual = compose(field, trial)
        trial_error = _squared_length(trial_residual)
        better = trial_error < error
        inverse, residual = trial.where(better, inverse), trial_residual.where(better, residual)
        error = trial_error.where(better, error)
        step = torch.where(better, step * GROW_STEP, step * SHRINK_STEP).clamp_(max=LONGEST_STEP)
    if unsolved := int((~(error <= tolerance**2)).sum()):
        raise ValueError(
            f"the field could not be inverted at {unsolved} of {error.numel()} voxels (the worst is "
            f"{error.max().sqrt():.3g} voxels off): it may fold there, or not be finite"
        )
    return inverse


def _squared_length(field: Tensor) -> Tensor:
    return field.square().sum(1, keepdim=True)


def _check_field(field: Tensor) -> None:
    if not (isinstance(field, Tensor) and field.is_floating_point()):
        raise TypeError(
            f"a field must be a floating-point tensor, not {getattr(field, 'dtype', type(field))}"
        )
    if field.ndim != 5 or field.shape[1] != 3:
        raise ValueError(f"a field must be (N, 3, D, H, W), not {tuple(field.shape)}")
