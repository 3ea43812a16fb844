"""The paper's draw of training patches: balanced by class, drawn to the lesions' edges, and spaced apart."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from medengine import Array
from medengine_prostate.names import CLASSES

EDGE_PIXELS = 2
# The share of a class's weight that lies along the lesions' edges, at least.
EDGE_SHARE = 0.3
EDGE_WEIGHT = 3.0
SPACING_PIXELS = 1
MARGIN_PIXELS = 3
CANDIDATES_PER_PATCH = 12


def draw_centres(cases: Sequence[Mapping[str, Array]], count: int, seed: int) -> Array:
    """Rows of case, class, z, y, x. Each class that occurs gets an equal part of `count`, or all it can give.

    A case has `classes` and `inside`, the gland. No two centres of a slice are neighbours.
    """
    random = np.random.default_rng(seed)
    most = count * CANDIDATES_PER_PATCH
    pools = [np.empty((0, 6))] * (1 + len(CLASSES))
    for number, case in enumerate(cases):
        for value, (places, weights) in enumerate(_candidates(case["classes"], case["inside"])):
            # Sorting by these keys is a weighted draw without replacement, one case at a time.
            keys = random.exponential(size=len(places)) / weights
            rows = np.column_stack([keys, np.tile((number, value), (len(places), 1)), places])
            pool = np.concatenate([pools[value], rows])
            pools[value] = pool[np.argsort(pool[:, 0])[:most]]
    present = [pool[:, 1:].astype(int) for pool in pools if len(pool)]
    taken: set[tuple[int, ...]] = set()
    drawn = [_spaced(pool, count // len(present), taken) for pool in sorted(present, key=len)]
    return np.concatenate(drawn)


def _candidates(classes: Array, inside: Array) -> list[tuple[Array, Array]]:
    """Each class's pixels (N, 3) in and just around the gland, and their weights."""
    square = (1, 2 * EDGE_PIXELS + 1, 2 * EDGE_PIXELS + 1)
    edge = ndimage.maximum_filter(classes, square) != ndimage.minimum_filter(classes, square)
    near = ndimage.maximum_filter(inside, (1, 2 * MARGIN_PIXELS + 1, 2 * MARGIN_PIXELS + 1)) > 0
    found = []
    for value in range(1 + len(CLASSES)):
        chosen = (classes == value) & (near | (value > 0))
        on_edge = edge[chosen]
        weight = max(EDGE_WEIGHT, EDGE_SHARE / (1 - EDGE_SHARE) * (~on_edge).sum() / max(on_edge.sum(), 1))
        found.append((np.argwhere(chosen), np.where(on_edge, weight, 1.0)))
    return found


def _spaced(pool: Array, count: int, taken: set[tuple[int, ...]]) -> Array:
    """The first `count` rows that are not near an earlier one."""
    rows: list[tuple[int, ...]] = []
    reach = range(-SPACING_PIXELS, SPACING_PIXELS + 1)
    for case, value, z, y, x in pool.tolist():
        if len(rows) < count and (case, z, y, x) not in taken:
            rows.append((case, value, z, y, x))
            taken.update((case, z, y + down, x + right) for down in reach for right in reach)
    return np.array(rows, int).reshape(-1, 5)
