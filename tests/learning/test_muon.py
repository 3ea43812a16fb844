from functools import partial

import pytest
import torch
from torch import nn

from medengine import learning
from medengine.learning import checkpoints


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_a_kernel_moves_by_the_polar_factor_of_its_gradient(layout):
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.zeros(8, 16, 3, 3, 3).contiguous(memory_format=layout))
    gradient = torch.randn_like(kernel) * torch.arange(1.0, 9).view(-1, 1, 1, 1, 1)
    kernel.grad = gradient.clone()
    learning.Muon([kernel], 0.01, weight_decay=0).step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    expected = -0.01 * 0.2 * (16 * 27) ** 0.5 * left @ right
    torch.testing.assert_close(kernel.detach().flatten(1), expected, atol=2e-5, rtol=0.01)


def test_other_parameters_move_as_with_adamw():
    torch.manual_seed(0)
    start, gradient = torch.randn(2, 8, 2, 3, 3, 3)
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    ours.grad, theirs.grad = gradient.clone(), gradient.clone()
    learning.Muon([ours], 0.01, weight_decay=0.1).step()
    torch.optim.AdamW([theirs], 0.01, (0.9, 0.99), weight_decay=0.1).step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("earlier", [learning.Muon, partial(torch.optim.AdamW, betas=(0.9, 0.99))])
def test_it_goes_on_from_a_checkpoint_of_its_own_or_of_adamw(earlier, tmp_path):
    def descend(network, optimiser):
        torch.manual_seed(1)
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimiser.step()

    first, second = nn.Conv3d(8, 8, 3), nn.Conv3d(8, 8, 3)
    old, new = earlier(first.parameters(), 0.01, weight_decay=0), learning.Muon(second.parameters(), 0.01, 0)
    descend(first, old)
    checkpoints.save(tmp_path / "saved", checkpoints.History(), {"net": first}, {"loss": old})
    checkpoints.restore(checkpoints.read(tmp_path / "saved")[1], {"net": second}, {"loss": new})
    descend(first, old)
    descend(second, new)
    torch.testing.assert_close(new.state[second.weight]["exp_avg"], old.state[first.weight]["exp_avg"])
    torch.testing.assert_close(second.bias, first.bias, atol=1e-4, rtol=0)
