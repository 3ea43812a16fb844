"""Generated studies with known glands, lesions and motion. Nothing in them comes from a patient.

`python -m medengine_prostate.synthetic FOLDER` writes a cohort with its `cases.csv`.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from medengine import Array, Grid, Image, Labels, io, learning, ops
from medengine_prostate.names import SEQUENCES
from medengine_prostate.preprocessing import as_labels

DEMO_SEED = 10_001
BODY = Grid.covering((-72, -72, -38), (72, 72, 38), (2, 1.25, 1.25))
# T2 signal, ADC in square micrometres per second, and the signal without diffusion weighting.
TISSUES = {
    "fat": (620, 250, 25),
    "muscle": (110, 1150, 130),
    "bladder": (900, 2900, 900),
    "rectum": (200, 1250, 230),
    "peripheral": (640, 1750, 560),
    "transition": (350, 1380, 400),
    "stroma": (140, 1050, 150),
}
# By ISUP grade. The ranges meet, and partial volume blurs them further.
LESION_ADC = {1: (950, 1200), 2: (780, 950), 3: (700, 880), 4: (620, 800), 5: (550, 750)}
B_VALUE = 1400
MAX_SHIFT_MM = (5, 5, 2.5)
MAX_TURN_DEGREES = 5


@dataclass(frozen=True)
class Study:
    images: Mapping[str, Image]
    glands: Mapping[str, Labels]
    """Each sequence's, on its own grid."""
    grades: Labels
    """Each lesion voxel's ISUP grade, on the grid of T2."""
    lesions: Sequence[int]
    """The grade of each."""
    motion: Mapping[str, Array]
    """By sequence, the 4 x 4 matrix from a point of T2 to where that tissue lies in the sequence."""


class Body:
    """The tissue values (3, z, y, x) of one pelvis on `BODY`."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.radii = np.array([23, 18, 20]) * random.uniform(0.8, 1.25) * random.uniform(0.9, 1.1, 3)
        self.values = np.empty((3, *BODY.shape), np.float32)
        self.values[:] = np.reshape(TISSUES["fat"], (3, 1, 1, 1))
        self.lesions: list[tuple[int, Array]] = []
        self._places: list[tuple[Array, float]] = []
        self._ripple = self.noise(14)
        wide, deep, tall = self.radii
        for side in (-1, 1):
            self.add("muscle", (side * (wide + random.uniform(16, 24)), 0, 0), (11, 42, 70))
        self.add("bladder", (0, -deep * 0.9, tall + 12), random.uniform(20, 28, 3))
        self.add("rectum", (random.uniform(-3, 3), deep + 13, 0), (random.uniform(12, 18), 12, 90))
        self.add("stroma", (0, 0, 0), self.radii + 1.2)
        self.gland = self.add("peripheral", (0, 0, 0), self.radii)
        self.add("transition", (0, -deep * 0.22, 2), self.radii * random.uniform(0.62, 0.8), self.gland)
        self.add("stroma", (0, -deep * 0.92, 0), self.radii * (0.4, 0.2, 0.7), self.gland)
        self.values *= 1 + np.reshape((0.13, 0.05, 0.06), (3, 1, 1, 1)) * self.noise(5)
        self.values *= 1 + 0.04 * np.stack([self.noise(9) for _ in range(3)])

    def noise(self, scale_mm: float) -> Array:
        coarse = Grid.covering(BODY.bounds_mm[0], BODY.bounds_mm[1], scale_mm)
        return 1.8 * ops.resample(Image(self.random.standard_normal(coarse.shape), coarse), BODY).array

    def blob(self, centre: Sequence[float] | Array, radii: Sequence[float] | Array) -> Array:
        """The share of each voxel that lies in an uneven ellipsoid."""
        spans = zip(*(BODY.bounds_mm - centre), BODY.shape[::-1], strict=True)
        x, y, z = (np.linspace(low, high, size, dtype=np.float32) for low, high, size in spans)
        a, b, c = map(float, radii)
        reach = np.sqrt((z[:, None, None] / c) ** 2 + (y[:, None] / b) ** 2 + (x / a) ** 2)
        return np.clip(0.5 + (1 - reach + 0.05 * self._ripple) * min(a, b, c) / 1.5, 0, 1)

    def add(
        self, tissue: str, centre: Sequence[float], radii: Sequence[float] | Array, within: Array | int = 1
    ) -> Array:
        share = self.blob(centre, radii) * within
        self._mix(share, np.multiply(TISSUES[tissue], self.random.uniform(0.92, 1.08, 3)))
        return share

    def add_lesion(self, grade: int) -> None:
        """Somewhere in the gland, clear of the others if there is room."""
        random, radius = self.random, self.random.uniform(4, 7.5)
        for _ in range(200):
            direction = random.standard_normal(3) * (1, 1, 0.6)
            centre = direction / np.linalg.norm(direction) * (self.radii - radius) * random.uniform(0.4, 1)
            if all(np.linalg.norm(centre - at) > radius + size + 4 for at, size in self._places):
                share = self.blob(centre, radius * random.uniform(0.8, 1.2, 3)) * self.gland
                tissue = (
                    random.uniform(190, 330),
                    random.uniform(*LESION_ADC[grade]),
                    random.uniform(340, 440),
                )
                self._mix(share, np.array(tissue))
                self._places.append((centre, radius))
                self.lesions.append((grade, share))
                return

    def _mix(self, share: Array, tissue: Array) -> None:
        self.values += share * (tissue.astype(np.float32).reshape(3, 1, 1, 1) - self.values)

    def signal(self, sequence: str) -> Array:
        t2, adc, unweighted = self.values
        if sequence == "adc":
            return adc
        clean = t2 if sequence == "t2" else unweighted * np.exp(-B_VALUE * 1e-6 * adc)
        return clean * (1 + 0.08 * self.noise(70))


def generate_study(seed: int, lesions: tuple[int, int] | None = None, moving: bool = True) -> Study:
    """`lesions` counts the aggressive and the non-aggressive ones; by default there are 0 to 2 of each."""
    random = np.random.default_rng(seed)
    body = Body(random)
    aggressive, mild = lesions or random.choice(3, 2, p=(0.3, 0.4, 0.3))
    for grade in [*random.integers(2, 6, aggressive), *[1] * mild]:
        body.add_lesion(int(grade))
    grids = _grids(random)
    moved = _motion(random, float(moving))
    # One DWI in three is an acquisition of its own, and has moved again.
    motion = {"t2": np.eye(4), "adc": moved, "dwi": _motion(random, 0.5 * moving * (seed % 3 == 0)) @ moved}

    def seen(values: Array, sequence: str) -> Array:
        placed = Image(values, Grid(BODY.shape, motion[sequence] @ BODY.affine))
        return ops.resample(placed, grids[sequence], antialias=True).array

    images = {}
    for name, noise, gain in (
        ("t2", 28, random.uniform(0.6, 2)),
        ("adc", 80, 1),
        ("dwi", 5, random.uniform(1, 5)),
    ):
        real, imaginary = random.normal(0, noise, (2, *grids[name].shape))
        magnitude = np.hypot(seen(body.signal(name), name) + real, imaginary)
        images[name] = Image((gain * magnitude).astype(np.int16), grids[name])
    glands = {name: as_labels(Image(seen(body.gland, name) > 0.5, grids[name])) for name in SEQUENCES}
    grades = np.zeros(grids["t2"].shape, np.uint8)
    for grade, share in body.lesions:
        grades[seen(share, "t2") > 0.5] = grade
    return Study(
        images, glands, Labels(grades, grids["t2"], {}), [grade for grade, _ in body.lesions], motion
    )


def _grids(random: np.random.Generator) -> dict[str, Grid]:
    """Each study has a scanner of its own."""
    centre = random.uniform(-1, 1, 3) * (7, 7, 2)
    fine = random.uniform(3, 3.6), *[random.uniform(0.5, 0.8)] * 2
    coarse = random.uniform(3, 4), *[random.uniform(1.5, 2.1)] * 2
    t2, diffusion = (
        Grid.covering(centre - reach, centre + reach, spacing)
        for reach, spacing in (((58, 58, 31), fine), ((64, 60, 32), coarse))
    )
    return {"t2": t2, "adc": diffusion, "dwi": diffusion}


def _motion(random: np.random.Generator, amount: float) -> Array:
    matrix = np.eye(4)
    turn = Rotation.from_euler("z", amount * random.uniform(-1, 1) * MAX_TURN_DEGREES, degrees=True)
    matrix[:3, :3] = turn.as_matrix() * (1 + amount * random.uniform(-0.03, 0.03))
    matrix[:3, 3] = amount * random.uniform(-1, 1, 3) * MAX_SHIFT_MM
    return matrix


def write_cohort(folder: Path, train: int, test: int, first_seed: int = 0) -> Path:
    """The case list of `train` and then `test` studies, with consecutive seeds."""
    rows = []
    for index in range(train + test):
        study, case = generate_study(first_seed + index), f"generated-{first_seed + index:03}"
        masks = {f"{name}_gland".removeprefix("t2_"): mask for name, mask in study.glands.items()}
        files = {**study.images, **masks, "lesions": study.grades}
        (folder / case).mkdir(parents=True, exist_ok=True)
        for name, image in files.items():
            io.write_image(Image(image.array, image.grid), folder / case / f"{name}.nii.gz")
        paths = {name: f"{case}/{name}.nii.gz" for name in files}
        rows.append({"case": case, "split": "train" if index < train else "test", **paths})
    io.write_table(folder / "cases.csv", learning.columns(rows))
    return folder / "cases.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a generated prostate cohort.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", type=int, default=40)
    parser.add_argument("--test", type=int, default=0)
    print(write_cohort(**vars(parser.parse_args())))
