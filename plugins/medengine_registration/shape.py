"""The translation, rotation and scale that lay one mask on another (Sanyal et al. 2020)."""

from dataclasses import replace

import numpy as np
from pydantic import Field

import medengine
from medengine import CaseFailed, Flag, Image, Labels, Registrar, Transform, UsageError

MIN_DICE = 0.7
PLAUSIBLE_SCALE = 1.5


class ShapeSettings(medengine.Settings):
    in_plane: bool = Field(False, description="move, turn and scale only within the fixed image's slices")


class Shape(Registrar):
    """Translation, rotation and scale from two masks, in 3D or within the slices."""

    name = "shape"
    Settings = ShapeSettings
    needs_labels = ("fixed_mask", "moving_mask")

    def register(
        self, fixed: Image, moving: Image, fixed_mask: Labels | None = None, moving_mask: Labels | None = None
    ) -> Transform:
        from medengine_registration.similarity_fit import dice, fit

        target, source = _shape_of(fixed, fixed_mask, "fixed"), _shape_of(moving, moving_mask, "moving")
        motion = fit(target, source, _slice_axes(fixed) if self.settings.in_plane else None)
        before, after = dice(target, source, np.eye(4)), dice(target, source, motion.matrix)
        values = {
            "translation_mm": motion.translation_mm,
            "rotation_degrees": motion.rotation_degrees,
            "scale": motion.scale,
            "dice_before": before,
            "dice_after": after,
        }
        return replace(
            Transform.from_matrix(motion.matrix, fixed.grid),
            values=values,
            flags=_flags(before, after, motion.scale),
            inverse=Transform.from_matrix(np.linalg.inv(motion.matrix), moving.grid),
        )


def _shape_of(image: Image, mask: Labels | None, role: str) -> Image:
    """All labels of the mask together; without a mask, the image must be one."""
    given = mask or image
    inside = given.array != 0
    if not isinstance(given, Labels) and (given.array[inside] != given.array.max()).any():
        raise UsageError(f"registration=shape needs {role}_mask=, as {role}= is not a mask of one label")
    if not inside.any():
        raise CaseFailed("empty_mask", f"the {role} mask is empty, so there is no shape to align")
    return Image(inside, given.grid)


def _slice_axes(image: Image) -> medengine.Array:
    """Unit columns: two within the slices, then their normal. Equal voxel sides mean axial slices."""
    grid = image.upright().grid
    normal = int(np.argmax(grid.spacing_mm > grid.spacing_mm.max() * 0.99))
    axes = np.linalg.qr(grid.affine[:3, [*(axis for axis in (2, 1, 0) if axis != normal), normal]])[0]
    return np.asarray(axes * [1, 1, np.linalg.det(axes)])


def _flags(before: float, after: float, scale: float) -> tuple[Flag, ...]:
    flags = []
    if after < before - 0.02:
        flags.append(
            Flag("worse_match", f"registration lowered the masks' Dice from {before:.2f} to {after:.2f}")
        )
    if after < MIN_DICE:
        flags.append(
            Flag("poor_match", f"the two masks differ in shape: Dice {after:.2f} after registration")
        )
    if not 1 / PLAUSIBLE_SCALE < scale < PLAUSIBLE_SCALE:
        flags.append(
            Flag("implausible_scale", f"one mask is {max(scale, 1 / scale):.1f} times as wide as the other")
        )
    return tuple(flags)
