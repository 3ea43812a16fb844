"""The course of a DEEDS registration: shift, affine, discrete levels, refinement, verdict."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from medengine import Array, CaseFailed, Flag, Image, Labels, Missing, Runtime, Transform, UsageError
from medengine_registration.align import best_shift
from medengine_registration.deeds import DeedsSettings, Level
from medengine_registration.descriptors import agreement
from medengine_registration.fields import Field
from medengine_registration.midway import Midway, View, unfolded, whole_way
from medengine_registration.pyramid import Pyramid, region
from medengine_registration.refine import refine
from medengine_registration.search import search

MIN_VOXELS, USUAL_VOXELS, MAX_VOXELS = 1000, 8e6, 64e6
AFFINE_LEVEL, AFFINE_ROUNDS = Level(4, 4, 5), 8
# The voxel size, as a multiple of the working size, and the Gauss-Newton steps taken at it.
REFINEMENTS = ((2, 8), (1, 8))
FINE_SPACING = 3
# Agreement after registration. Noise or another part of the body seldom gets past the first.
UNRELATED, POOR = 0.3, 0.45
WORSE_BY, MIN_OVERLAP = 0.03, 0.15


@dataclass(frozen=True)
class Match:
    half: Field
    before: float | Missing
    after: float
    overlap: float


def register(
    images: tuple[Image, Image],
    masks: tuple[Labels | None, Labels | None],
    settings: DeedsSettings,
    runtime: Runtime,
) -> Transform:
    device = runtime.torch_device()
    fixed, moving = region(images[0], masks[0], "fixed"), region(images[1], masks[1], "moving")
    voxel_mm = working_voxel_mm(fixed, moving, settings.voxel_mm)
    pair = Pyramid(fixed, masks[0], voxel_mm, device), Pyramid(moving, masks[1], voxel_mm, device)
    shift = best_shift(*pair, 2 * voxel_mm)
    match = _match(pair, shift, voxel_mm, settings)
    if match.after < POOR and np.linalg.norm(shift) > 4 * voxel_mm and fixed.grid.overlaps(moving.grid):
        # Coarse voxels can mislead where fine ones do not, so the headers' own alignment gets its turn.
        match = max(match, _match(pair, 0 * shift, voxel_mm, settings), key=lambda found: found.after)
    flags, half = _verdict(match), match.half
    forward = whole_way(half, images[0].grid, _output_step_mm(images[0], voxel_mm))
    backward = whole_way(
        Field(half.grid, -half.vectors), images[1].grid, _output_step_mm(images[1], voxel_mm)
    )
    values = {"voxel_mm": voxel_mm, "agreement_before": match.before, "agreement_after": match.after}
    return replace(forward, values=values, flags=flags, inverse=backward).checked()


def _match(pair: tuple[Pyramid, Pyramid], shift_mm: Array, voxel_mm: float, settings: DeedsSettings) -> Match:
    space = Midway(pair, shift_mm, pair[0].at(voxel_mm).values)
    half = _affine(space, voxel_mm, settings.regularisation)
    for level in settings.search:
        view = space.view(voxel_mm * level.shrink, level.spacing)
        half = unfolded(search(view, half, level, settings.regularisation)[0])
    for shrink, steps in REFINEMENTS if settings.refine else ():
        half = unfolded(refine(space.view(voxel_mm * shrink, FINE_SPACING), half, settings.smoothness, steps))
    view = space.view(2 * voxel_mm, FINE_SPACING)
    found = half.on(view.nodes)
    (before, had), (after, has) = (
        _agreement(view, Field(view.nodes, 0 * found.vectors)),
        _agreement(view, found),
    )
    return Match(
        half, before if had >= MIN_OVERLAP else Missing("the images barely overlap at first"), after, has
    )


def working_voxel_mm(fixed: Image, moving: Image, wanted: float | None) -> float:
    """A little finer than the coarser image's mean voxel side, within a budget of voxels."""
    volume = min(_volume_mm3(fixed), _volume_mm3(moving))
    if wanted and volume / wanted**3 > MAX_VOXELS:
        finest = np.ceil(np.cbrt(volume / MAX_VOXELS) * 100) / 100
        raise UsageError(f"voxel_mm={wanted:g} is too fine for these images; the limit is {finest:g}")
    if wanted and volume / wanted**3 < MIN_VOXELS:
        raise UsageError(f"voxel_mm={wanted:g} is too coarse: it leaves fewer than {MIN_VOXELS} voxels")
    own = [
        max(0.9 * np.cbrt(image.grid.voxel_volume_mm3), image.grid.spacing_mm.min())
        for image in (fixed, moving)
    ]
    return wanted or float(max(*own, np.cbrt(volume / USUAL_VOXELS)))


def _volume_mm3(image: Image) -> float:
    return image.array.size * image.grid.voxel_volume_mm3


def _output_step_mm(image: Image, voxel_mm: float) -> float:
    return max(2 * voxel_mm, float(np.cbrt(_volume_mm3(image) / (USUAL_VOXELS / 4))))


def _affine(space: Midway, voxel_mm: float, regularisation: float) -> Field:
    """Coarse searches, each reduced to the affine motion that most of its control points share."""
    view = space.view(voxel_mm * AFFINE_LEVEL.shrink, AFFINE_LEVEL.spacing)
    tried = [space.start.on(view.nodes)]
    for _ in range(AFFINE_ROUNDS):
        found, telling = search(view, tried[-1], AFFINE_LEVEL, regularisation)
        tried.append(Field(found.grid, found.fit(telling, rounds=4).at(found.points())))
        if 2 * (tried[-1].vectors - tried[-2].vectors).square().sum(dim=0).mean().sqrt() < view.voxel_mm / 2:
            break
    finer = space.view(2 * voxel_mm, FINE_SPACING)

    def merit(half: Field) -> float:
        agrees, overlap = _agreement(finer, half.on(finer.nodes))
        return float(agrees * overlap**0.5)

    # With little to see on coarse voxels, the rounds can wander off.
    return max(tried[-1], tried[0], key=merit)


def _agreement(view: View, half: Field) -> tuple[float, float]:
    """How well the images' structure agrees, and the share of the smaller image that they have in common."""
    shared = torch.logical_and(*view.known(half))
    layers = [side.at(view.voxel_mm) for side in view.pair]
    smaller = min(float(layer.known.sum()) * layer.grid.voxel_volume_mm3 for layer in layers)
    return agreement(view.values(half), shared), float(shared.sum()) * view.voxel_mm**3 / max(smaller, 1e-9)


def _verdict(match: Match) -> tuple[Flag, ...]:
    before, after, flags = match.before, match.after, []
    if after < UNRELATED:
        cause = f"at best their structure agrees by {max(after, 0):.2f} of 1"
        raise CaseFailed("nothing_in_common", f"the two images have nothing in common: {cause}")
    if isinstance(before, float) and after < before - WORSE_BY:
        flags.append(
            Flag("worse_match", f"registration lowered the agreement from {before:.2f} to {after:.2f}")
        )
    if after < POOR:
        message = f"the images' structure agrees by only {after:.2f} of 1; they may not show the same anatomy"
        flags.append(Flag("poor_match", message))
    if match.overlap < MIN_OVERLAP:
        flags.append(Flag("small_overlap", f"only {match.overlap:.0%} of the smaller image could be matched"))
    return tuple(flags)
