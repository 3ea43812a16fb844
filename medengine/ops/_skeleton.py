"""A vessel's skeleton: the tree of deepest paths through its voxels, pruned to a trunk and branches."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from medengine.grid import Array, Grid
from medengine.image import Image
from medengine.ops._resample import resample
from medengine.ops._surface import LEVEL, Surface

NODES = 14_000
COARSEST_MM = 2.5
NEIGHBOURS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
# A side branch is told from a bulge by what lies this far outside the trunk's inscribed spheres.
CLEAR_OF_TRUNK_MM = 5.0
WIDEST_BRANCH_RADIUS_MM = 10.0


@dataclass(frozen=True, eq=False)
class Skeleton:
    trunk_mm: Array
    """The path between the two thick ends, voxel by voxel."""
    radii_mm: Array
    """The inscribed radius at each point of the trunk."""
    branches_mm: list[Array]
    """For each side branch, the centres of its voxels that are clear of the trunk."""


def skeleton(surface: Surface, threads: int | None = None) -> Skeleton:
    """Of the largest piece. The work is done on a grid of about NODES voxels inside, whatever the input's."""
    fine = surface.field.grid
    volume_mm3 = np.count_nonzero(surface.field.array > LEVEL) * fine.voxel_volume_mm3
    step_mm = float(np.clip((volume_mm3 / NODES) ** (1 / 3), fine.spacing_mm.min() / 2, COARSEST_MM))
    low, high = fine.bounds_mm
    coarse = resample(surface.field, Grid.covering(low, high, step_mm), threads=threads)
    pieces, count = ndimage.label(np.pad(coarse.array[1:-1, 1:-1, 1:-1] > LEVEL, 1), np.ones((3, 3, 3)))
    if count == 0 or np.bincount(pieces[pieces > 0]).max() < 8:
        raise ValueError("the mask is too thin to have a centreline")
    inside = Image(pieces == np.bincount(pieces[pieces > 0]).argmax(), coarse.grid)
    inside = inside[inside.nonzero_box(margin=1) or ()]
    voxels = np.argwhere(inside.array)
    steps = _steps(inside.array, voxels)
    depth = _depth(steps) * step_mm
    points = inside.grid.to_world(voxels)
    # Steps cost so much more near the wall that paths keep to the middle, and never cross where limbs touch.
    graph = sparse.csr_array(
        (steps.data * (depth**-4.0)[steps.indices], steps.indices, steps.indptr), steps.shape
    )
    girth = np.minimum(depth, np.quantile(depth, 0.9)) ** 2
    first_end = _heaviest_path(graph, int(depth.argmax()), points, girth)[0]
    trunk = _heaviest_path(graph, first_end, points, girth)
    return Skeleton(points[trunk], depth[trunk], _side_branches(graph, trunk[::2], points, depth))


def _steps(inside: Array, voxels: Array) -> sparse.csr_array:
    """The distance, in voxels, from each voxel to each of its 26 neighbours that is inside too."""
    node = np.full(inside.shape, -1, np.int32)
    node[inside] = np.arange(len(voxels))
    strides = np.array(node.strides) // node.itemsize
    others = node.ravel()[(voxels @ strides)[:, None] + NEIGHBOURS @ strides]
    linked = others >= 0
    lengths = np.broadcast_to(np.linalg.norm(NEIGHBOURS, axis=1), linked.shape)
    starts = np.concatenate([[0], np.cumsum(linked.sum(axis=1))]).astype(np.int32)
    return sparse.csr_array((lengths[linked], others[linked], starts), shape=(len(voxels),) * 2)


def _depth(steps: sparse.csr_array) -> Array:
    """The distance to the wall, in voxels, from those that lack a neighbour on one of their six faces."""
    faces = np.add.reduceat(steps.data == 1, steps.indptr[:-1].clip(0, steps.nnz - 1), dtype=int)
    return np.asarray(csgraph.dijkstra(steps, indices=np.flatnonzero(faces < 6), min_only=True) + 0.5)


def _heaviest_path(graph: sparse.csr_array, root: int, points: Array, girth: Array) -> list[int]:
    """From its far end back to `root`, the path of the tree that threads the most vessel.

    By volume, a long thin branch loses to the trunk. The girth is capped, so that a wide sac does too.
    """
    _, parents = csgraph.dijkstra(graph, indices=root, return_predecessors=True)
    parents[root] = root
    weight = np.linalg.norm(points - points[parents], axis=1) * girth
    ancestors = parents
    while (ancestors != root).any():
        weight, ancestors = weight + weight[ancestors], ancestors[ancestors]
    path = [int(weight.argmax())]
    while path[-1] != root:
        path.append(int(parents[path[-1]]))
    return path


def _side_branches(graph: sparse.csr_array, trunk: list[int], points: Array, depth: Array) -> list[Array]:
    """What sticks out further than it is wide. A sac does not, so it stays part of the vessel."""
    clearance = (cdist(points[trunk], points) - depth[trunk, None]).min(axis=0)
    clear = np.flatnonzero(clearance > CLEAR_OF_TRUNK_MM)
    count, piece = csgraph.connected_components(graph[clear][:, clear], directed=False)
    branches = []
    for nodes in (clear[piece == index] for index in range(count)):
        radius = depth[nodes].max()
        if radius < WIDEST_BRANCH_RADIUS_MM and clearance[nodes].max() > max(2.2 * radius + 3, 12):
            branches.append(points[nodes])
    return branches
