"""Least squares between two blurred masks over translation, rotation and scale."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from medengine import Array, Grid, Image, ops

# The parameters are a shift in mm (3), a rotation vector (3) and the scale's logarithm.
IN_PLANE = [0, 1, 5, 6]
MAX_VOXELS = 100**3
# A round mask leaves its rotation open, so a notable one must bring the cost below this share.
NOTABLE_DEGREES, WORTH_TURNING = 4, 0.8
ROTATION_COST = 1e-4
# A start that is turned far round wins only with this share of the cost, as many organs are near symmetric.
CLEARLY_BETTER = 0.25


@dataclass(frozen=True)
class Motion:
    """Fixed to moving, about the fixed mask's centre."""

    matrix: Array
    translation_mm: Array
    rotation_degrees: float
    scale: float


@dataclass(frozen=True)
class Cloud:
    """A mask's centre, volume and covariance."""

    centre: Array
    volume: float
    spread: Array

    @classmethod
    def of(cls, mask: Image) -> Cloud:
        points = _points(mask)
        steps = mask.grid.affine[:3, :3]
        spread = np.cov(points.T, bias=True) + steps @ steps.T / 12
        return cls(points.mean(axis=0), np.count_nonzero(mask.array) * mask.grid.voxel_volume_mm3, spread)


def fit(fixed: Image, moving: Image, slice_axes: Array | None) -> Motion:
    """With `slice_axes`, whose last column is the slices' normal, nothing moves along that normal."""
    model = Model(Cloud.of(fixed), Cloud.of(moving), slice_axes)
    radius = model.fixed.volume ** (1 / 3) * 0.62
    voxel = max(fixed.grid.spacing_mm.max(), moving.grid.spacing_mm.max())
    rough = Mismatch(model, fixed, moving, max(radius / 8, voxel * 0.7), samples=1500)
    tried = [rough.minimise(start) for start in model.starts()]
    best = min(tried, key=lambda found: found[1] * (CLEARLY_BETTER if found is tried[0] else 1))[0]
    fine = Mismatch(model, fixed, moving, max(radius / 30, voxel * 0.6), samples=20_000)
    best, cost = fine.minimise(best)
    if _degrees(best) > NOTABLE_DEGREES:
        unturned, other_cost = fine.minimise(tried[0][0], turning=False)
        best = unturned if other_cost * WORTH_TURNING < cost else best
    return Motion(model.matrix(best), model.axes @ best[:3], _degrees(best), float(np.exp(best[6])))


def _degrees(parameters: Array) -> float:
    return float(np.degrees(Rotation.from_rotvec(parameters[3:6]).magnitude()))


def dice(fixed: Image, moving: Image, matrix: Array) -> float:
    """The overlap of two masks under a fixed-to-moving matrix, within the space that both grids cover."""
    shared = total = 0.0
    for one, other, move in ((fixed, moving, matrix), (moving, fixed, np.linalg.inv(matrix))):
        points = _points(one) @ move[:3, :3].T + move[:3, 3]
        seen = other.grid.to_index(points[other.grid.contains(points)]).T
        share = np.count_nonzero(one.array) * one.grid.voxel_volume_mm3 / len(points)
        share *= abs(np.linalg.det(move)) if one is moving else 1
        shared += (
            share * ndimage.map_coordinates(other.array.view(np.uint8), seen, order=0, mode="nearest").sum()
        )
        total += share * seen.shape[1]
    return shared / total if total else 0.0


class Model:
    """The meaning of the parameters."""

    def __init__(self, fixed: Cloud, moving: Cloud, slice_axes: Array | None) -> None:
        self.fixed, self.moving, self.in_plane = fixed, moving, slice_axes is not None
        self.axes = np.eye(3) if slice_axes is None else slice_axes
        self.free = IN_PLANE if self.in_plane else list(range(7))

    def matrix(self, parameters: Array) -> Array:
        scales = np.exp(parameters[6] * np.array([1, 1, not self.in_plane]))
        linear = self.axes @ (Rotation.from_rotvec(parameters[3:6]).as_matrix() * scales) @ self.axes.T
        matrix = np.eye(4)
        matrix[:3, :3] = linear
        matrix[:3, 3] = self.fixed.centre + self.axes @ parameters[:3] - linear @ self.fixed.centre
        return matrix

    def starts(self) -> list[Array]:
        """Centre on centre and volume to volume: first unturned, then with the principal axes matched."""
        size = 2 if self.in_plane else 3
        shift = self.axes.T @ (self.moving.centre - self.fixed.centre)
        shift[size:] = 0
        ours, theirs = (
            np.linalg.eigh((self.axes.T @ cloud.spread @ self.axes)[:size, :size])[1]
            for cloud in (self.fixed, self.moving)
        )
        turns = [np.eye(3)]
        for signs in itertools.product((1, -1), repeat=size):
            turn = np.eye(3)
            turn[:size, :size] = theirs * signs @ ours.T
            turns += [turn] if np.linalg.det(turn) > 0 else []
        scale = np.log(self.moving.volume / self.fixed.volume) / size
        return [np.r_[shift, Rotation.from_matrix(turn).as_rotvec(), scale] for turn in turns]


class Mismatch:
    """The squared difference of the blurred masks, sampled most densely at the fixed one's edge."""

    def __init__(self, model: Model, fixed: Image, moving: Image, blur_mm: float, samples: int) -> None:
        self.model = model
        target = _blurred(fixed, blur_mm)
        self.source = _blurred(moving, blur_mm)
        density = (target.array * (1 - target.array)).ravel().astype(float) + 0.005
        chance = np.minimum(density * samples / density.sum(), 1)
        chosen = np.flatnonzero(np.random.default_rng(0).random(chance.size) < chance)
        self.points = target.grid.to_world(np.transpose(np.unravel_index(chosen, target.grid.shape)))
        self.wanted = target.array.ravel()[chosen]
        self.weights = np.sqrt(1 / chance[chosen] / density.sum())

    def residuals(self, parameters: Array) -> Array:
        matrix = np.linalg.solve(self.source.grid.affine, self.model.matrix(parameters))
        index = matrix[:3, :3] @ self.points.T + matrix[:3, 3:]
        found = ndimage.map_coordinates(self.source.array, index, float, order=1, mode="nearest")
        return np.r_[(found - self.wanted) * self.weights, np.sqrt(ROTATION_COST) * parameters[3:6]]

    def minimise(self, start: Array, turning: bool = True) -> tuple[Array, float]:
        """The nearest minimum and its cost."""
        used = [index for index in self.model.free if turning or index not in (3, 4, 5)]

        def whole(free: Array) -> Array:
            parameters = np.zeros(7)
            parameters[used] = free
            return parameters

        units = np.r_[[np.cbrt(self.model.fixed.volume)] * 3, 1, 1, 1, 1][used]
        first = start[used]
        found = least_squares(
            lambda step: self.residuals(whole(first + step * units)),
            0 * first,
            x_scale=0.1,
            ftol=1e-5,
            max_nfev=30,
        )
        return whole(first + found.x * units), float(found.cost)


def _points(mask: Image) -> Array:
    """The centres of a mask's voxels, evenly thinned if there are very many."""
    inside = np.flatnonzero(mask.array)
    inside = inside[:: len(inside) // 200_000 | 1]
    return mask.grid.to_world(np.transpose(np.unravel_index(inside, mask.grid.shape)))


def _blurred(mask: Image, blur_mm: float) -> Image:
    """The mask with room around it. Where the image's edge cuts it, it is taken to go on."""
    spacing = mask.grid.spacing_mm
    part = mask[mask.nonzero_box(1, 5 * blur_mm) or ()]
    steps = (
        np.maximum(blur_mm / spacing // 2, 1).astype(int) if part.array.size > MAX_VOXELS else np.ones(3, int)
    )
    if steps.max() > 1:
        coarse: Grid = part.grid[tuple(slice(step // 2, None, step) for step in steps)]
        part = ops.resample(part, coarse, antialias=True)
    # A voxel is a box, and reading between voxels blurs too. Both count towards the blur.
    sigma = np.sqrt(np.maximum((blur_mm / part.grid.spacing_mm) ** 2 - 1 / 12, 0))
    return Image(ndimage.gaussian_filter(part.array.astype(np.float32), sigma, mode="nearest"), part.grid)
