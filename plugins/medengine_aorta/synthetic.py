"""A generated chest CT around a phantom aorta. It shows the pipeline at work; it is not a patient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from medengine import Array, Grid, Image, Labels, Source
from medengine_aorta.phantoms import Phantom, make_phantom

AIR, LUNG, FAT, MUSCLE, BLOOD, MARROW, BONE = -1000, -830, -95, 48, 42, 190, 650


@dataclass(frozen=True, eq=False)
class Chest:
    ct: Image
    labels: Labels
    phantom: Phantom


class _Canvas:
    """Paints shapes, given as signed distances in millimetres, with partial volume at their edges."""

    def __init__(self, grid: Grid) -> None:
        self.hu = np.full(grid.shape, AIR, np.float32)
        self.edge_mm = float(grid.spacing_mm.mean())
        axes = zip(grid.bounds_mm[0, ::-1], grid.spacing_mm, grid.shape, strict=True)
        self.z, self.y, self.x = np.ix_(*[np.float32(low + step * np.arange(n)) for low, step, n in axes])

    def paint(self, distance_mm: Array, hu: Array | float) -> None:
        self.hu += np.clip(0.5 - distance_mm / self.edge_mm, 0, 1) * (np.float32(hu) - self.hu)

    def blob(self, centre: ArrayLike, radii: ArrayLike) -> Array:
        """An ellipsoid; with two radii, a column along z."""
        centres, sizes = np.asarray(centre, np.float32), np.asarray(radii, np.float32)
        terms = zip((self.x, self.y, self.z), centres, sizes, strict=False)
        return np.asarray(
            (np.sqrt(sum(((axis - at) / size) ** 2 for axis, at, size in terms)) - 1) * sizes.min()
        )

    def rod(self, start: ArrayLike, end: ArrayLike, radius: float) -> Array:
        first, run = np.asarray(start, np.float32), np.subtract(end, start, dtype=np.float32)
        offsets = [axis - at for axis, at in zip((self.x, self.y, self.z), first, strict=True)]
        along = np.clip(sum(a * b for a, b in zip(offsets, run / (run @ run), strict=True)), 0, 1)
        return np.asarray(
            np.sqrt(sum((a - along * b) ** 2 for a, b in zip(offsets, run, strict=True))) - radius
        )


def generate_chest(
    seed: int = 0, phantom: Phantom | None = None, *, contrast: bool = True, spacing_mm: ArrayLike = 1.5
) -> Chest:
    """By default the aorta has a root, its three branches and an aneurysm of the ascending part."""
    phantom = phantom or make_phantom("ascending-aneurysm", seed, root=True, branches=True)
    random = np.random.default_rng(seed)
    grid = Grid.covering((-165, -115, -172), (165, 135, 125), spacing_mm)
    canvas = _Canvas(grid)
    artery = random.uniform(230, 330) if contrast else BLOOD
    vein = random.uniform(110, 200) if contrast else BLOOD
    trunk = phantom.trunk.distance_mm(grid)
    _paint_body(canvas, trunk)
    _paint_mediastinum(canvas, phantom, artery, vein)
    canvas.paint(np.maximum(trunk - 3, phantom.trunk.points_mm[30, 2] - canvas.z), FAT)
    for branch in phantom.branches.values():
        canvas.paint(branch.distance_mm(grid), artery)
    canvas.paint(trunk, artery)
    noise = random.standard_normal(grid.shape, np.float32) * 30
    hu = np.rint(ndimage.gaussian_filter(canvas.hu + noise, 0.5)).clip(-1024).astype(np.int16)
    return Chest(Image(hu, grid, source=Source(name="the generated scan")), phantom.labels(grid), phantom)


def _paint_body(canvas: _Canvas, trunk: Array) -> None:
    x, y, z = canvas.x, canvas.y, canvas.z
    canvas.paint(canvas.blob((0, 10), (160, 120)), FAT)
    canvas.paint(canvas.blob((0, 10), (148, 109)), MUSCLE)
    cavity = np.maximum(canvas.blob((0, 8), (132, 94)), canvas.blob((0, 8, -70), (150, 112, 185)))
    ribs = np.abs((z - 0.3 * y) % 26 - 13) - 5
    canvas.paint(np.maximum(np.abs(cavity - 6) - 3, ribs), BONE * 0.6)
    canvas.paint(np.minimum(cavity, canvas.blob((0, 0), (45, 55))), FAT)
    diaphragm = z + 68 + 62 * (((np.abs(x) - 62) / 75) ** 2 + ((y + 12) / 98) ** 2) * 0.85
    middle = np.minimum(np.abs(x - 2) - np.interp(y, (-90, -30, 30, 100), (6, 46, 26, 24)), trunk - 2.5)
    canvas.paint(np.maximum(np.maximum(cavity, -np.float32(middle)), -diaphragm), LUNG)
    canvas.paint(np.maximum(np.maximum(cavity, diaphragm), 3 - canvas.blob((8, 55), (40, 48))), 60)
    discs = np.where(z % 25 < 5, 90, MARROW)
    canvas.paint(canvas.blob((-4, 76), (19, 17)), BONE * 0.7)
    canvas.paint(canvas.blob((-4, 76), (17, 15)), discs)
    canvas.paint(np.abs(canvas.blob((-4, 102), (11, 10))) - 2, BONE)
    canvas.paint(canvas.blob((0, -92, 10), (15, 6, 90)), MARROW * 1.5)


def _paint_mediastinum(canvas: _Canvas, phantom: Phantom, artery: float, vein: float) -> None:
    valve = phantom.trunk.points_mm[0]
    outflow = valve - phantom.trunk.points_mm[2]
    canvas.paint(canvas.blob(valve + np.array((12, -4, -22)), (76, 58, 48)), FAT)
    canvas.paint(canvas.blob(valve + np.array((-42, 0, -20)), (22, 25, 30)), vein)
    canvas.paint(canvas.blob(valve + np.array((2, -30, -30)), (34, 20, 26)), vein)
    canvas.paint(canvas.blob(valve + np.array((-2, 40, 0)), (32, 16, 20)), artery)
    canvas.paint(
        canvas.rod(valve + 24 * outflow, valve + np.array((44, -16, -40)), 29), (artery + 3 * MUSCLE) / 4
    )
    canvas.paint(canvas.rod(valve + 30 * outflow, valve + np.array((42, -15, -38)), 18), artery)
    canvas.paint(canvas.rod(valve, valve + 26 * outflow, 10), artery)
    fork = (22, -2, 12)
    for end, radius in (((26, -48, -16), 13), ((-52, 6, 2), 10), ((55, 20, 14), 10)):
        canvas.paint(canvas.rod(fork, end, radius), vein)
    canvas.paint(canvas.rod((-42, -16, -50), (-36, -16, 95), 9), vein)
    canvas.paint(canvas.rod((-2, 36, 130), (0, 42, -110), 6), MUSCLE)
    for end, radius in (((-12, 14, 130), 8), ((-45, 30, -2), 6), ((40, 26, -8), 5)):
        canvas.paint(canvas.rod((-10, 24, 26), end, radius), AIR)
