"""The losses of the default network and of DeepVox. Logits and targets are (N, classes, z, y, x)."""

import functools

import torch
from torch import Tensor

from medengine.learning import class_sums

BRANCH_WEIGHT = 0.1
SURE_LOGIT, SURE_SHARE = 7, 0.999
FALSE_NEGATIVES, FALSE_POSITIVES, TVERSKY_EXPONENT, FOCAL_GAMMA = 0.7, 0.3, 0.75, 2


def soft_label_loss(logits: Tensor, target: Tensor, drawn: Tensor) -> Tensor:
    """Cross-entropy plus a Dice with squared terms. Both are least at the target, so soft edges stay soft.

    `drawn` (N, classes - 1) says which structures each sample's labels hold. The others may lie anywhere in
    its background, so labels of the aorta alone do not teach a network to forget the branches.
    """
    voxels, classes = target[:, 0].numel(), target.shape[1]
    rows = logits.movedim(1, -1).reshape(voxels, classes)
    lead = rows.detach()[:, 0] - functools.reduce(torch.maximum, rows.detach().unbind(1)[1:])
    # Nine voxels in ten are background that the network is sure of. They add nothing but time.
    (kept,) = ((lead < SURE_LOGIT) | (target[:, 0] < SURE_SHARE).flatten()).nonzero(as_tuple=True)
    sample, place = kept // (voxels // len(target)), kept % (voxels // len(target))
    logs = rows.index_select(0, kept).T.float().contiguous().log_softmax(dim=0)
    wanted, found = target.flatten(2)[sample, :, place].T.contiguous(), logs.exp()
    if not drawn.all():
        free = torch.cat([drawn.new_ones(len(drawn), 1), ~drawn], dim=1)[sample].T
        wanted = torch.where(
            free, logs.detach().masked_fill(~free, -torch.inf).softmax(0) * wanted[0], wanted
        )
    entropy = -(wanted * logs).sum() / voxels
    squares = (found.square() + wanted.square()).sum(1)
    # The constant keeps a patch that holds little or no aorta from dominating a step.
    dice = ((found - wanted).square().sum(1) / (squares + 0.002 * voxels))[1:]
    return 3 * entropy + dice[0] + BRANCH_WEIGHT * dice[1:].sum()


def hybrid_focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Yeung et al.: the focal Tversky loss of the foreground classes plus focal cross-entropy."""
    logs = logits.float().log_softmax(dim=1)
    found = logs.exp()
    hits = class_sums(found * target)
    errors = FALSE_NEGATIVES * (class_sums(target) - hits) + FALSE_POSITIVES * (class_sums(found) - hits)
    tversky = (errors / (hits + errors + 1))[1:].clamp(min=1e-7) ** TVERSKY_EXPONENT
    return tversky.mean() - (target * (1 - found) ** FOCAL_GAMMA * logs).sum(dim=1).mean()
