"""Generated scans that join the real ones: chests around a phantom aorta, and a head, which has none."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from medengine import Grid, Image, Labels
from medengine_aorta.phantoms import make_phantom
from medengine_aorta.synthetic import generate_chest

KINDS = ("ascending-aneurysm", "descending-aneurysm", "normal", "tortuous")
# Seed 0 is the demo's, and the tests use other small ones.
FIRST_SEED = 1001


def generated_scans(chests: int) -> Iterator[tuple[Image, Labels]]:
    for index in range(chests):
        seed = FIRST_SEED + index
        phantom = make_phantom(KINDS[index % len(KINDS)], seed, root=True, branches=True)
        chest = generate_chest(seed, phantom, contrast=index % 3 != 2, spacing_mm=1.5)
        yield chest.ct, chest.labels
    if chests:
        head = generate_head(FIRST_SEED)
        yield head, Labels(np.zeros(head.grid.shape, np.uint8), head.grid, {"aorta": 1})


def generate_head(seed: int) -> Image:
    """Scalp, skull and brain with ventricles, and eyes and sinuses in front."""
    random = np.random.default_rng(seed)
    grid = Grid.covering((-100, -120, -100), (100, 120, 100), 2.0)
    z, y, x = np.ix_(*[(np.arange(size) - size / 2) * 2.0 for size in grid.shape])
    hu = np.full(grid.shape, -1000.0)
    parts = [
        ((0, 0, 0), np.array((82, 98, 78)) - inset, value) for inset, value in ((0, 20), (6, 1100), (13, 35))
    ]
    for side in (-1, 1):
        parts += [((8, 0, 11 * side), (10, 32, 6), 5), ((-52, -52, 24 * side), (16, 17, 13), -1000)]
        parts += [((-22, -70, 32 * side), (18, 24, 18), -90), ((-22, -78, 32 * side), (12, 12, 12), 15)]
    for centre, radii, value in parts:
        offsets = zip((z, y, x), centre, np.multiply(radii, random.uniform(0.98, 1.02)), strict=True)
        hu[sum(((axis - at) / radius) ** 2 for axis, at, radius in offsets) < 1] = value
    return Image(ndimage.gaussian_filter(hu + random.normal(0, 20, hu.shape), 0.6).astype(np.float32), grid)
