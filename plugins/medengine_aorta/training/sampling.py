"""Draws training samples: one warp of the prepared scan, then disease and protocol effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from medengine import Array, ops
from medengine_aorta.training import disease, protocols
from medengine_aorta.training.aneurysms import Bulge, draw_bulge, draw_decoy
from medengine_aorta.training.patch import Patch, upsample
from medengine_aorta.training.preprocessing import AIR_HU
from medengine_aorta.training.volumes import AXIS_STEP_MM, FAR_MM, PER_MM, WHOLE

# Shares of the samples. A plain one is only turned and bent, which keeps the edge where the labels have it.
PLAIN = 0.2
ANYWHERE = 0.14
# Where the scan holds less than a whole thoracic aorta, what is not aorta matters more.
ANYWHERE_IN_PARTIAL, WHOLE_MM = 0.6, 290
ANEURYSM, SLIGHT_BULGE, DECOY = 0.42, 0.14, 0.08
THROMBUS_IN_ANEURYSM = 0.45
TILTED, PRONE = 0.15, 0.1
EFFECTS = (
    (protocols.change_contrast, 0.22),
    (protocols.less_fat, 0.13),
    (disease.sac, 0.08),
    (disease.thrombus, 0.06),
    (disease.mass, 0.33),
    (disease.calcium, 0.2),
    (protocols.recalibrate, 0.5),
    (protocols.other_kernel, 0.25),
    (protocols.streaks, 0.25),
    (protocols.thick_slices, 0.27),
    (protocols.low_dose, 0.55),
    (protocols.cut_short, 0.05),
)
# Control points along each side of a patch, and how far they move.
ELASTIC_MM = ((3, 4.0), (5, 2.0), (9, 0.7))


@dataclass(frozen=True)
class Scan:
    """A prepared case on the training device."""

    volume: Tensor
    spacing_mm: Array
    inside_mm: Array
    axis: Array
    blood_hu: float
    drawn: Array

    @classmethod
    def of(cls, case: Mapping[str, Array], device: torch.device) -> Scan:
        small = {name: np.array(case[name]) for name in ("spacing_mm", "inside_mm", "axis", "drawn")}
        volume = torch.from_numpy(case["volume"]).to(device)
        return cls(volume, blood_hu=float(case["blood_hu"]), **small)

    @property
    def size_mm(self) -> Array:
        return np.asarray((np.array(self.volume.shape[1:]) - 1) * self.spacing_mm)

    def patch(
        self, points_mm: Tensor, shape: tuple[int, ...], spacing_mm: Array, random: np.random.Generator
    ) -> Patch:
        """The scan at a coarse lattice of points (z, y, x, 3) whose corners are those of the patch."""
        voxels = _lattice(points_mm.shape[:3], np.subtract(shape, 1), points_mm.device)
        field = (points_mm / points_mm.new_tensor(self.spacing_mm) - voxels).movedim(-1, 0).contiguous()
        coded = ops.warp(self.volume[None], field[None], size=shape)[0].float()
        hu, distance = coded[0] + AIR_HU, FAR_MM - coded[1] / PER_MM
        return Patch(hu, distance, coded[2:] / WHOLE, spacing_mm, self.blood_hu, random)


def whole(scan: Scan, spacing_mm: Array) -> Patch:
    """All of a scan at the network's spacing, unchanged."""
    steps = (scan.size_mm / spacing_mm + 1e-3).astype(int)
    corners = _lattice((2, 2, 2), steps * spacing_mm, scan.volume.device)
    return scan.patch(corners, tuple(steps + 1), spacing_mm, np.random.default_rng(0))


def draw_slab(scan: Scan, shape: tuple[int, ...], spacing_mm: Array, random: np.random.Generator) -> Patch:
    """Whole slices around the scan's middle, turned and bent a little, for the paper's networks."""
    slack = np.maximum(scan.size_mm - np.multiply(shape, spacing_mm), 0) * (1, 0, 0) + 24
    centre = scan.size_mm / 2 + random.uniform(-0.5, 0.5, 3) * slack
    points = _bent(centre, _turn(random, 0.5, 0.1), shape, spacing_mm, 8, scan.volume.device, 0.7)
    return scan.patch(points, shape, spacing_mm, random)


def draw_patch(scan: Scan, shape: tuple[int, ...], spacing_mm: Array, random: np.random.Generator) -> Patch:
    plain = random.random() < PLAIN
    size_mm = np.subtract(shape, 1) * spacing_mm
    centre, bulge, large = _choose_place(scan, size_mm, random, plain=plain)
    turn = _turn(
        random, 0.5 if plain else 3 if random.random() < TILTED else 1, 0.08 if plain or large else 0.2
    )
    points = _bent(
        centre, turn, shape, spacing_mm, 2 if bulge else 4, scan.volume.device, 0.5 if plain else 1
    )
    if not plain and random.random() < PRONE:
        points = _sagged(points, scan, random)
    patch = scan.patch(bulge.source(points) if bulge else points, shape, spacing_mm, random)
    if bulge and large:
        patch.aneurysm = np.linalg.solve(turn, bulge.centre_mm - centre) + size_mm / 2, bulge.radius_mm
    for effect, share in () if plain else EFFECTS:
        if random.random() < (THROMBUS_IN_ANEURYSM if large and effect is disease.thrombus else share):
            effect(patch)
    return patch


def _choose_place(
    scan: Scan, size_mm: Array, random: np.random.Generator, *, plain: bool
) -> tuple[Array, Bulge | None, bool]:
    """The patch's centre, what is stretched there, and whether that is an aneurysm."""
    partial = 0 < len(scan.axis) * AXIS_STEP_MM < WHOLE_MM
    if not len(scan.inside_mm) or random.random() < (ANYWHERE_IN_PARTIAL if partial else ANYWHERE):
        return random.uniform(0.12, 0.88, 3) * scan.size_mm, None, False
    kind = 1.0 if plain or len(scan.axis) < 8 else random.random()
    if kind < ANEURYSM + SLIGHT_BULGE:
        bulge = draw_bulge(scan.axis, random, large=kind < ANEURYSM)
        return bulge.centre_mm + random.normal(0, 0.11, 3) * size_mm, bulge, kind < ANEURYSM
    centre = scan.inside_mm[random.integers(len(scan.inside_mm))] + random.normal(0, 0.13, 3) * size_mm
    decoy = kind < ANEURYSM + SLIGHT_BULGE + DECOY
    return centre, draw_decoy(centre + random.normal(0, 18, 3), random) if decoy else None, False


def _turn(random: np.random.Generator, strength: float, zoom: float) -> Array:
    rotation = Rotation.from_rotvec(random.normal(0, 6 * strength, 3), degrees=True).as_matrix()
    scale = np.exp(zoom * (random.uniform(-1, 1) + random.normal(0, 0.2, 3)))
    return np.asarray(rotation * scale)


def _bent(
    centre_mm: Array,
    turn: Array,
    shape: tuple[int, ...],
    spacing_mm: Array,
    every: int,
    device: torch.device,
    strength: float,
) -> Tensor:
    """Where every n-th voxel of the patch lies in the scan."""
    size_mm, counts = np.subtract(shape, 1) * spacing_mm, tuple(size // every + 2 for size in shape)
    field = torch.zeros(3, 2, 2, 2, device=device)
    for knots, deviation in ELASTIC_MM:
        field = upsample(field, (knots,) * 3)
        field = field + torch.randn_like(field) * deviation * strength
    offsets = _lattice(counts, size_mm, device) - field.new_tensor(size_mm / 2)
    return (
        offsets @ field.new_tensor(turn.T)
        + field.new_tensor(centre_mm)
        + upsample(field, counts).movedim(0, -1)
    )


def _sagged(points_mm: Tensor, scan: Scan, random: np.random.Generator) -> Tensor:
    """Lying prone, the heart and the vessels fall away from the spine and flatten against the sternum."""
    from_middle = (points_mm - points_mm.new_tensor(scan.size_mm / 2)) / points_mm.new_tensor((110, 55, 75))
    fall = torch.exp(-from_middle.square().sum(-1, keepdim=True).clamp(max=30)) * random.uniform(6, 20)
    return points_mm + fall * points_mm.new_tensor((0, 1, 0))


def _lattice(counts: tuple[int, ...], extent: Array, device: torch.device) -> Tensor:
    axes = [
        torch.linspace(0, float(end), count, device=device) for end, count in zip(extent, counts, strict=True)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
