"""One level of DEEDS: each displacement of each control point, solved exactly on a minimum spanning tree."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor

from medengine import Array
from medengine_registration import _kernels
from medengine_registration.deeds import Level
from medengine_registration.descriptors import contrast, describe, noise_floor
from medengine_registration.fields import Field
from medengine_registration.midway import View

CONSISTENCY_ROUNDS = 10
# An edge to a point outside the overlap costs this much more, so the tree never passes through one.
DETOUR = 10.0


def search(view: View, half: Field, level: Level, regularisation: float) -> tuple[Field, Tensor]:
    """The improved field, and how much each control point tells: 0 where flat or outside the overlap."""
    half = half.on(view.nodes)
    values, known = view.values(half), view.known(half)
    words = [describe(*side, reach=level.step // 2 + 1) for side in zip(values, known, strict=True)]
    shared = view.at_nodes(known[0] & known[1])
    telling = shared * _structure(view, values[0]) * _structure(view, values[1])
    step_mm = level.step * view.voxel_mm
    bends = 2 * half.bends(telling) / step_mm
    offsets = bends.flatten(1).T.contiguous().cpu().numpy()
    weight = 2 * regularisation * level.step / level.spacing
    edges = [_edge_weights(view, image, shared) for image in values]
    threads = torch.get_num_threads()

    def one_way(side: int) -> Field:
        share = max(threads // 2, 1)
        costs = _kernels.costs(words[side], words[1 - side], level.spacing, level.radius, level.step, share)
        order, parents = spanning_tree(edges[side])
        labels = _kernels.best_labels(costs, order, parents, -offsets if side else offsets, weight)
        vectors = ((labels.T - level.radius) * step_mm).astype(np.float32, order="C")
        return Field(view.nodes, torch.from_numpy(vectors).to(bends.device).view_as(bends))

    with ThreadPoolExecutor(min(threads, 2)) as pool:
        forward, backward = pool.map(one_way, (0, 1))
    return _advanced(half, _consistent(forward, backward)), telling


def _structure(view: View, image: Tensor) -> Tensor:
    """From 0 at a control point in a flat region to 1 at one with edges."""
    around = view.cell_means(contrast(image))
    return around / (around + noise_floor(image))


def spanning_tree(weights: list[Array]) -> tuple[Array, Array]:
    """A grid's nodes from the root down, and their parents. `weights` holds the edges along each axis."""
    shape = (weights[0].shape[0] + 1, *weights[0].shape[1:])
    nodes = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    ends = [np.concatenate([np.delete(nodes, cut, axis).ravel() for axis in range(3)]) for cut in (-1, 0)]
    # To csgraph a weight of zero is no edge.
    lengths = np.concatenate([part.ravel() for part in weights]).astype(float) + 1
    tree = csgraph.minimum_spanning_tree(coo_array((lengths, ends), shape=(nodes.size,) * 2))
    order, parents = csgraph.breadth_first_order(
        tree, nodes[tuple(size // 2 for size in shape)], directed=False
    )
    return order, parents


def _edge_weights(view: View, image: Tensor, shared: Tensor) -> list[Array]:
    """How much the cells of neighbouring control points differ. The tree then seldom crosses the pleura."""
    weights, spacing = [], view.spacing
    for axis, size in enumerate(image.shape):
        apart = (image.narrow(axis, spacing, size - spacing) - image.narrow(axis, 0, size - spacing)).abs()
        count = shared.shape[axis] - 1
        leaving = ~shared.narrow(axis, 0, count) | ~shared.narrow(axis, 1, count)
        weights.append((view.cell_means(apart) + DETOUR * leaving).cpu().numpy())
    return weights


def _consistent(forward: Field, backward: Field) -> Tensor:
    """The half step at each midway point that both directions agree on."""
    points, step = forward.points(), (forward.vectors - backward.vectors) / 4
    for _ in range(CONSISTENCY_ROUNDS):
        step = (step + (forward.at(points - step) - backward.at(points + step)) / 4) / 2
    return step


def _advanced(half: Field, step: Tensor) -> Field:
    """The field after a further half step, which was found between the already warped images."""
    points = half.points()
    return Field(half.grid, step + (half.at(points - step) + half.at(points + step)) / 2)
