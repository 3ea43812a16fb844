"""Seeded changes to a labelled scan, for benchmarks/aorta_model.py. They share no code with the training."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medengine import Array, Grid, Image, Labels, ops


@dataclass(frozen=True)
class Site:
    point_mm: Array
    tangent: Array
    diameter_mm: float


@dataclass(frozen=True)
class Scan:
    ct: Image
    labels: Labels

    def with_hu(self, hu: Array) -> "Scan":
        return replace(self, ct=replace(self.ct, array=hu.astype(np.float32)))

    def around(self, site: Site, reach_mm: float) -> tuple[tuple[slice, ...], Array]:
        """A box of voxels, and each one's offset from the site."""
        box = self.ct.grid.box_around(site.point_mm + np.outer([-1, 1], [reach_mm] * 3))
        return box, self.ct.grid[box].centres_mm() - site.point_mm

    def wall_distance_mm(self, box: tuple[slice, ...]) -> Array:
        inside, spacing = self.labels.array[box] == 1, self.ct.grid.spacing_mm
        outer, inner = (ndimage.distance_transform_edt(part, spacing) for part in (~inside, inside))
        return np.where(inside, spacing.min() / 2 - inner, outer - spacing.min() / 2)


def stretched(scan: Scan, site: Site, diameter_mm: float) -> Scan:
    """Magnified about the vessel's straight axis into a bell, 63 mm long at half its height."""
    box, offsets = scan.around(site, 115)
    along = offsets @ site.tangent
    outward = offsets - along[..., None] * site.tangent
    width = site.diameter_mm + (diameter_mm - site.diameter_mm) * np.exp(-((along / 38) ** 2))
    beyond = np.maximum(np.linalg.norm(outward, axis=-1) - width / 2, 0)
    shrink = (1 - site.diameter_mm / width) * np.exp(-((beyond / 32) ** 2))
    index = np.moveaxis(scan.ct.grid.to_index(site.point_mm + offsets - outward * shrink[..., None]), -1, 0)
    hu, labels = scan.ct.array.astype(np.float32), scan.labels.array.copy()
    hu[box] = ndimage.map_coordinates(hu, index, order=1, mode="nearest")
    # Smoothed first, or the label's voxel steps would be magnified into the reference diameter.
    share = ndimage.gaussian_filter(np.float32(labels == 1), 0.7)
    aorta = ndimage.map_coordinates(share, index, order=1, mode="nearest") > 0.5
    nearest = ndimage.map_coordinates(labels, index, order=0, mode="nearest")
    labels[box] = np.where(aorta, 1, nearest * (nearest > 1))
    return Scan(scan.with_hu(hu).ct, replace(scan.labels, array=labels))


def _towards_lung(scan: Scan, site: Site) -> Array:
    box, offsets = scan.around(site, site.diameter_mm / 2 + 20)
    direction = offsets[scan.ct.array[box] < -500].mean(axis=0)
    direction -= (direction @ site.tangent) * site.tangent
    return direction / np.linalg.norm(direction)


def with_tumour(scan: Scan, site: Site, radius_mm: float = 20, lung_only: bool = False) -> Scan:
    """A ball of 40 HU pressed against the wall on the lung's side. `lung_only` makes it collapsed lung."""
    box, offsets = scan.around(site, 2 * radius_mm + site.diameter_mm)
    centre = _towards_lung(scan, site) * (site.diameter_mm / 2 + 0.5 * radius_mm)
    hu = scan.ct.array.astype(np.float32)
    ball = np.clip((radius_mm - np.linalg.norm(offsets - centre, axis=-1)) / 1.5 + 0.5, 0, 1)
    free = hu[box] < -150 if lung_only else (hu[box] < 0) | ((scan.labels.array[box] == 0) & (hu[box] < 150))
    hu[box] += ball * free * (np.random.default_rng(0).normal(40, 12, ball.shape) - hu[box])
    return scan.with_hu(hu)


def with_calcium(scan: Scan, site: Site) -> Scan:
    """A ring of 800 HU, 4 mm thick and 40 mm long, whose outer face is the label's edge."""
    box, offsets = scan.around(site, 45)
    distance = scan.wall_distance_mm(box)
    ring = (distance < 0) & (distance > -4) & (np.abs(offsets @ site.tangent) < 20)
    hu = scan.ct.array.astype(np.float32)
    hu[box] += ndimage.gaussian_filter(np.float32(ring), 0.5) * (800 - hu[box])
    return scan.with_hu(hu)


def with_thrombus(scan: Scan, site: Site) -> Scan:
    """Clot of 45 HU fills all but an off-centre lumen of 32 mm."""
    box, offsets = scan.around(site, 60)
    along = offsets @ site.tangent
    across = (
        offsets - along[..., None] * site.tangent - 6 * _towards_lung(scan, replace(site, diameter_mm=60))
    )
    clot = np.clip(np.linalg.norm(across, axis=-1) - 16 - (along / 11) ** 2, 0, 1)
    hu = scan.ct.array.astype(np.float32)
    filled = np.minimum(hu[box], np.random.default_rng(0).normal(45, 12, clot.shape))
    hu[box] += clot * (scan.wall_distance_mm(box) < 2) * (filled - hu[box])
    return scan.with_hu(hu)


def with_noise(scan: Scan, deviation_hu: float = 60) -> Scan:
    return scan.with_hu(scan.ct.array + np.random.default_rng(0).normal(0, deviation_hu, scan.ct.grid.shape))


def with_streaks(scan: Scan, deviation_hu: float = 45) -> Scan:
    """Noise that runs from side to side for centimetres, as when the arms are down."""
    noise = np.random.default_rng(0).standard_normal(scan.ct.grid.shape, np.float32)
    lines = ndimage.gaussian_filter(noise, (0.6, 0.6, 14))
    return scan.with_hu(scan.ct.array + lines * (deviation_hu / lines.std()))


def in_thick_slices(scan: Scan, thickness_mm: float = 5) -> Scan:
    grid = Grid.covering(*scan.ct.grid.bounds_mm, (thickness_mm, *scan.ct.grid.spacing_mm[1:]))
    return replace(scan, ct=ops.resample(scan.ct, grid[1:-1, :, :], fill=-1000, antialias=True))


def tilted(scan: Scan) -> Scan:
    """The patient is rolled by 25 degrees and pitched by 12, and the header does not say so."""
    turn, centre = np.eye(4), scan.ct.grid.bounds_mm.mean(axis=0)
    turn[:3, :3] = Rotation.from_euler("zx", (25, 12), degrees=True).as_matrix()
    turn[:3, 3] = centre - turn[:3, :3] @ centre
    grid = Grid(scan.ct.grid.shape, turn @ scan.ct.grid.affine)
    return Scan(replace(scan.ct, grid=grid), replace(scan.labels, grid=grid))
