import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from medengine.ops import compose, invert, warp
from ops.warp_twins import assert_close, indices, randn

SIZE = (17, 17, 17)
MIDDLE = (..., slice(6, 11), slice(6, 11), slice(6, 11))


def linear_field(matrix, device):
    """Takes p to `matrix @ p`, about the middle voxel."""
    move = torch.as_tensor(matrix).double() - torch.eye(3)
    return torch.einsum("ab,bzyx->azyx", move, indices(SIZE) - 8)[None].float().to(device)


def smooth_field(seed, device):
    """Waves of one voxel and a quarter radian per voxel: interpolating them is off by less than 0.01."""
    directions = functional.normalize(randn(2, 3, 3, seed=seed, dtype=torch.float64), dim=2)
    return (torch.einsum("nab,bzyx->nazyx", directions, indices(SIZE)) / 4).sin().float().to(device)


def test_compose_warps_like_one_field_after_the_other(device):
    ramp = indices(SIZE)[None].float().to(device)
    first, second = smooth_field(0, device)[:1], smooth_field(1, device)[:1]
    twice = warp(warp(ramp, first), second)[MIDDLE]
    assert_close(warp(ramp, compose(first, second))[MIDDLE], twice)
    assert (warp(ramp, compose(second, first))[MIDDLE] - twice).abs().max() > 0.05


def test_shifts_add_up_and_invert_right_to_the_edge(device):
    shift = torch.tensor([4.5, -30, 0.25], device=device).reshape(1, 3, 1, 1, 1).expand(1, 3, 4, 5, 6)
    assert_close(compose(shift, 2 * shift), 3 * shift)
    assert_close(invert(shift.bfloat16()), -shift)


def test_compose_has_gradients(device):
    fields = [
        randn(1, 3, 2, 2, 3, seed=seed, dtype=torch.float64, device=device).requires_grad_()
        for seed in (0, 1)
    ]
    assert torch.autograd.gradcheck(compose, fields, nondet_tol=1e-12)


@given(seed=st.integers(0, 1000))
def test_an_inverse_undoes_a_smooth_field_from_either_side(device, seed):
    field = smooth_field(seed, device)
    inverse = invert(field, tolerance=1e-3)
    assert compose(field, inverse).norm(dim=1).max() <= 1e-3
    assert compose(inverse, field)[MIDDLE].abs().max() < 0.05


@pytest.mark.parametrize(
    "matrix",
    [
        [[3.5, 0, 0], [0, 1, 0], [0, 0, 0.3]],
        [[1, 0, 0], [0, math.cos(1.1), -math.sin(1.1)], [0, math.sin(1.1), math.cos(1.1)]],
    ],
    ids=["stretch", "turn"],
)
def test_fields_on_which_a_plain_fixed_point_iteration_diverges(device, matrix):
    inverse = invert(linear_field(matrix, device), tolerance=1e-3)
    assert (inverse - linear_field(torch.tensor(matrix).inverse(), device))[MIDDLE].abs().max() < 5e-3


def test_a_field_that_is_not_solved_is_refused():
    with pytest.raises(ValueError, match="could not be inverted at"):
        invert(3 * randn(1, 3, 8, 8, 8))
    with pytest.raises(ValueError, match="at 8 of 8 voxels"):
        invert(torch.full((1, 3, 2, 2, 2), math.nan), iterations=3)


def test_wrong_fields():
    field = torch.zeros(1, 3, 2, 2, 2)
    with pytest.raises(ValueError, match=r"\(N, 3, D, H, W\), not \(1, 1, 2, 2, 2\)"):
        compose(field[:, :1], field)
    with pytest.raises(TypeError, match="int64"):
        invert(field.long())
