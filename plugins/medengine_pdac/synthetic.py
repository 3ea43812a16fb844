"""Generated two-phase scans of the upper abdomen. `python -m medengine_pdac.synthetic OUT` writes a cohort.

They are simple shapes with the paper's difficulty built in: a tumour is hardly darker than the gland in the
venous phase and clearly darker in the arterial one, where the patient lies up to 10 mm elsewhere.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import interpolate, ndimage

from medengine import Array, Grid, Image, Labels, Transform, Tube, curves, io
from medengine_pdac.names import LABELS

VOXEL_MM = 2.0
# The body is drawn beyond the venous scan, so that motion brings anatomy into view.
BODY = Grid.covering((-91, -59, -59), (91, 59, 59), VOXEL_MM)
SCANNED = (slice(6, -6),) * 3
ARTERIAL_SPACING_MM = (2.5, 1.8, 1.8)
MOTION_MM = (4, 10)
NOISE_HU, TEXTURE_HU = (12, 18), 7
# How much darker than the gland a tumour is.
VENOUS_DEFICIT_HU, ARTERIAL_DEFICIT_HU = (0, 15), (40, 70)
TUMOUR_RADIUS_MM = (7.5, 13)
COURSE_MM = np.array([(-36, 2, -24), (-36, -6, -4), (-14, -20, 6), (20, -14, 10), (54, 6, 18)])
# Centre and radii as x, y, z in mm, then the venous and the arterial HU.
ORGANS = {
    "liver": ((-78, -14, 40), (48, 60, 44), (115, 70)),
    "spleen": ((84, 36, 34), (24, 30, 36), (115, 130)),
    "stomach": ((34, -50, 30), (36, 20, 30), (25, 20)),
    "right kidney": ((-62, 44, -30), (22, 22, 42), (165, 190)),
    "left kidney": ((58, 44, -28), (22, 22, 42), (165, 190)),
    "spine": ((0, 54, 0), (20, 18, 400), (300, 300)),
    "aorta": ((8, 22, 0), (11, 11, 400), (155, 320)),
    "cava": ((-22, 27, 0), (12, 9, 400), (130, 75)),
    "mesenteric vein": ((-12, 0, -20), (6, 6, 60), (165, 90)),
}
# Each split has seeds of its own, so that a larger split never takes another's cases. The demo's is 0.
FIRST_SEEDS = {"train": 100_000, "val": 200_000, "test": 300_000}
SIZES = {"train": 120, "val": 24, "test": 80}


@dataclass(frozen=True)
class Abdomen:
    venous: Image
    arterial: Image
    labels: Labels
    motion: Transform
    """From each point of the arterial scan to its place in the venous one."""


def generate(seed: int, *, tumour: bool) -> Abdomen:
    random = np.random.default_rng(seed)
    hu = np.full((2, *BODY.shape), -90, np.float32)
    _add_neighbours(hu, random)
    labels = _add_pancreas(hu, random, tumour)
    hu += TEXTURE_HU * np.stack([_smooth_noise(random, 2.0) for _ in hu])
    venous = Image(hu[0], BODY)[SCANNED]
    low, high = venous.grid.bounds_mm + random.uniform(-1.5, 1.5, 3)
    grid = Grid.covering(low, high, ARTERIAL_SPACING_MM)
    motion = _motion(random, grid)
    arterial = motion.warp(Image(hu[1], BODY), grid, fill=-90)
    truth = Labels(labels, BODY, LABELS)[SCANNED]
    return Abdomen(_noisy(venous, random), _noisy(arterial, random), truth, motion)


def _add_neighbours(hu: Array, random: np.random.Generator) -> None:
    """Organs, and loops of bowel as bright as the gland, some with fluid as dark as a duct or a tumour."""
    for _ in range(7):
        centre, radii = random.uniform((-70, -45, -50), (70, 15, 0)), random.uniform(8, 18, 3)
        wall = _ellipsoid(centre, radii)
        _paint(hu, wall, random.uniform(75, 115, 2))
        _paint(hu, wall + random.uniform(4, 14), np.full(2, random.uniform(10, 70)))
    for place, size, values in ORGANS.values():
        wall = _ellipsoid(random.normal(place, 2.5), random.uniform(0.9, 1.1, 3) * size)
        _paint(hu, wall, random.uniform(0.92, 1.08, 2) * values)


def _add_pancreas(hu: Array, random: np.random.Generator, tumour: bool) -> Array:
    """The gland's shape says nothing about a tumour, which lies wholly within it."""
    knots = COURSE_MM + random.normal(0, 3, COURSE_MM.shape) + random.uniform(-4, 4, 3)
    line = curves.evenly(interpolate.CubicSpline(range(len(knots)), knots)(np.linspace(0, 4, 200)))
    along, place = np.linspace(0, 1, len(line)), random.uniform(0.12, 0.8)
    width = np.interp(along, (0, 0.1, 0.25, 0.45, 0.7, 0.92, 1), (14, 28, 30, 20, 23, 19, 9))
    width *= random.uniform(0.9, 1.15)
    centre = line[int(place * len(line))] + random.uniform(-4, 4, 3)
    lump = _ellipsoid(centre, random.uniform(*TUMOUR_RADIUS_MM) * random.uniform(0.85, 1.15, 3))
    gland = Tube(line, width, width).distance_mm(BODY) + 0.9 * _smooth_noise(random, 1.5)
    lump = np.maximum(lump + 0.8 * _smooth_noise(random, 2.0), gland)
    dilated = random.random() < (0.5 if tumour else 0.15)
    widening = dilated * random.uniform(2, 4) * np.clip((along - place) * 12, 0, 1)
    bore = (random.uniform(3, 4) + widening)[6:-12]
    duct = Tube(line[6:-12], bore, bore).distance_mm(BODY)
    bright = random.uniform((90, 105), (115, 135))
    _paint(hu, gland, bright)
    _paint(hu, duct, np.full(2, 15))
    labels = np.select([duct < 0, gland < 0], [LABELS["duct"], LABELS["pancreas"]]).astype(np.uint8)
    # A duct that broke off only at tumours would give them away in the venous phase.
    if tumour or random.random() < 0.5:
        deficit = np.array([random.uniform(*VENOUS_DEFICIT_HU), random.uniform(*ARTERIAL_DEFICIT_HU)])
        _paint(hu, lump, bright - tumour * deficit)
        labels[lump < 0] = LABELS["tumour" if tumour else "pancreas"]
    return labels


def _ellipsoid(centre_mm: Array, radii_mm: Array) -> Array:
    """About the distance from its wall, negative inside."""
    axes = np.ix_(*[np.arange(size, dtype=np.float32) for size in BODY.shape])
    offsets = zip(axes, BODY.to_index(centre_mm).tolist(), (radii_mm[::-1] / VOXEL_MM).tolist(), strict=True)
    reach = np.sqrt(sum(((axis - at) / radius) ** 2 for axis, at, radius in offsets))
    return np.asarray((reach - 1) * float(radii_mm.min()))


def _paint(hu: Array, distance_mm: Array, values: Array) -> None:
    near = distance_mm < VOXEL_MM / 2
    share = np.minimum(0.5 - distance_mm[near] / VOXEL_MM, 1)
    for phase, value in zip(hu, values, strict=True):
        phase[near] += share * (value - phase[near])


def _smooth_noise(random: np.random.Generator, sigma_voxels: float) -> Array:
    noise = ndimage.gaussian_filter(random.standard_normal(BODY.shape, np.float32), sigma_voxels)
    return np.asarray(noise / noise.std())


def _motion(random: np.random.Generator, grid: Grid) -> Transform:
    """A shift and a smooth deformation, whose longest vector is within `MOTION_MM`."""
    coarse = Grid.covering(grid.bounds_mm[0], grid.bounds_mm[1], 8.0)
    waves = ndimage.gaussian_filter(random.normal(size=(*coarse.shape, 3)), (4, 4, 4, 0))
    vectors = curves.unit(random.normal(size=3)) + 0.2 * waves / waves.std()
    return Transform(coarse, vectors * random.uniform(*MOTION_MM) / np.linalg.norm(vectors, axis=-1).max())


def _noisy(image: Image, random: np.random.Generator) -> Image:
    noise = random.normal(0, random.uniform(*NOISE_HU), image.grid.shape)
    return Image(np.rint(image.array + noise).astype(np.int16), image.grid)


def write_cohort(folder: Path, sizes: Mapping[str, int]) -> Path:
    """So many cases of each split, every second with a tumour. Returns the case list."""
    splits = {FIRST_SEEDS[split] + index: split for split, size in sizes.items() for index in range(size)}
    columns = ("venous", "arterial", "labels")
    with io.whole_folder(folder, ()) as draft:
        for seed in splits:
            abdomen = generate(seed, tumour=seed % 2 == 0)
            for column in columns:
                io.write_image(getattr(abdomen, column), draft / f"{seed}-{column}.nii.gz")
        files = {column: [f"{seed}-{column}.nii.gz" for seed in splits] for column in columns}
        io.write_table(draft / "cases.csv", {"case": list(splits), "split": list(splits.values()), **files})
    return folder / "cases.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a generated cohort and its cases.csv.")
    parser.add_argument("out", type=Path)
    for split, size in SIZES.items():
        parser.add_argument(f"--{split}", type=int, default=size, help=f"the number of cases [{size}]")
    given = vars(parser.parse_args())
    print(write_cohort(given.pop("out"), given))
