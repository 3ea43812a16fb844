"""The course of a DEEDS registration: shift, affine, discrete levels, refinement, verdict."""

from dataclasses import replace

import numpy as np

from medengine import CaseFailed, Flag, Image, Labels, Runtime, Transform, UsageError
from medengine_registration.align import best_shift
from medengine_registration.deeds import DeedsSettings, Level
from medengine_registration.descriptors import agreement, describe
from medengine_registration.fields import Field
from medengine_registration.midway import Midway, unfolded, whole_way
from medengine_registration.pyramid import Pyramid, region
from medengine_registration.refine import refine
from medengine_registration.search import search

USUAL_VOXELS, MAX_VOXELS = 8e6, 64e6
AFFINE_LEVELS = (Level(4, 4, 5), Level(4, 4, 3))
# Voxel size as a multiple of the working size, control point spacing, Gauss-Newton steps, interpolation.
REFINEMENTS = ((2, 3, 4, "linear"), (1, 3, 6, "linear"))
UNRELATED, POOR = 0.0, 0.0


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
    space = Midway(pair, best_shift(*pair, 2 * voxel_mm), pair[0].at(voxel_mm).values)
    half = _affine(space, voxel_mm, settings.regularisation)
    for level in settings.search:
        view = space.view(voxel_mm * level.shrink, level.spacing)
        half = unfolded(search(view, half, level, settings.regularisation)[0])
    for shrink, spacing, steps, mode in REFINEMENTS if settings.refine else ():
        half = unfolded(
            refine(space.view(voxel_mm * shrink, spacing), half, settings.smoothness, steps, mode)
        )
    unmoved = Field(space.start.grid, 0 * space.start.vectors)
    before, after = _agreement(space, unmoved, voxel_mm), _agreement(space, half, voxel_mm)
    flags = _verdict(before, after)
    forward = whole_way(half, images[0].grid, _output_step_mm(images[0], voxel_mm))
    backward = whole_way(
        Field(half.grid, -half.vectors), images[1].grid, _output_step_mm(images[1], voxel_mm)
    )
    values = {"voxel_mm": voxel_mm, "agreement_before": before, "agreement_after": after}
    return replace(forward, values=values, flags=flags, inverse=backward).checked()


def working_voxel_mm(fixed: Image, moving: Image, wanted: float | None) -> float:
    """A little finer than the coarser image's mean voxel side, within a budget of voxels."""
    volume = min(_volume_mm3(fixed), _volume_mm3(moving))
    if wanted and volume / wanted**3 > MAX_VOXELS:
        finest = np.ceil(np.cbrt(volume / MAX_VOXELS) * 100) / 100
        raise UsageError(f"voxel_mm={wanted:g} is too fine for these images; the limit is {finest:g}")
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
    half = space.start
    for level in AFFINE_LEVELS:
        found, shared = search(
            space.view(voxel_mm * level.shrink, level.spacing), half, level, regularisation
        )
        half = Field(found.grid, found.affine_part(shared.float(), rounds=4)[1])
    return half


def _agreement(space: Midway, half: Field, voxel_mm: float) -> float:
    view = space.view(2 * voxel_mm, 3)
    half = half.on(view.nodes)
    return agreement(*map(describe, view.values(half), view.known(half)))


def _verdict(before: float, after: float) -> tuple[Flag, ...]:
    if after < UNRELATED:
        message = f"the two images have nothing in common: at best their structure agrees by {after:.2f} of 1"
        raise CaseFailed("nothing_in_common", message)
    if after < before - 0.02:
        return (Flag("worse_match", f"registration lowered the agreement from {before:.2f} to {after:.2f}"),)
    if after < POOR:
        message = f"the images' structure agrees by only {after:.2f} of 1; they may not show the same anatomy"
        return (Flag("poor_match", message),)
    return ()
