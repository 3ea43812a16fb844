"""Where a stack's slices lie: its grid, from positions alone, and resampling if they are uneven."""

from dataclasses import dataclass

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array, Grid
from medengine.io.dicom.frames import Frame
from medengine.io.dicom.stacks import MAX_GAP_MM, Stack
from medengine.io.files import check_voxel_count
from medengine.io.volume import checked_grid

ROUNDING_MM = 0.1
OFF_LINE_MM = 0.3
TILT_DEGREES = 0.1


@dataclass(frozen=True, eq=False)
class Layout:
    grid: Grid
    planes: Array | None
    """The fractional slice number of each plane of the grid; None if the slices are the planes."""
    repairs: tuple[str, ...]


def grid_of(frame: Frame, origin: Array, step: Array, count: int, name: object) -> Grid:
    """`count` planes like the frame's. The step need not be normal to them, which is how tilt is kept."""
    check_voxel_count((count, *frame.shape), name)
    along_row, along_column = (axis / np.linalg.norm(axis) for axis in np.reshape(frame.orientation, (2, 3)))
    affine = np.eye(4)
    affine[:3] = np.transpose([step, along_column * frame.pixel_mm[0], along_row * frame.pixel_mm[1], origin])
    return checked_grid((count, *frame.shape), affine, name)


def lay_out(stack: Stack, name: object) -> Layout:
    start, steps = stack.positions[0], stack.steps_mm
    if not steps.size:
        return Layout(grid_of(stack.first, start, stack.normal * (stack.slice_mm or 1), 1, name), None, ())
    heights = np.concatenate([[0], np.cumsum(steps)])
    line = (stack.positions[-1] - start) / heights[-1]
    _check_positions(stack, heights, line, name)
    repairs = []
    if (tilt := np.degrees(np.arccos(min(1, 1 / np.linalg.norm(line))))) > TILT_DEGREES:
        repairs.append(f"kept a gantry tilt of {tilt:.1f} degrees as shear")
    count, planes = len(heights), None
    if np.abs(heights - np.linspace(0, heights[-1], count)).max() > min(ROUNDING_MM, steps.min() / 4) + 1e-6:
        usual = np.quantile(steps, 0.5, method="lower")
        count = max(round(heights[-1] / usual) + 1, count)
        check_voxel_count((count, *stack.first.shape), name)
        planes = np.interp(np.linspace(0, heights[-1], count), heights, np.arange(len(heights)))
        repairs.append(
            f"resampled {len(heights)} slices {steps.min():.3g} to {steps.max():.3g} mm apart at their true "
            f"positions, every {heights[-1] / (count - 1):.3g} mm"
        )
    grid = grid_of(stack.first, start, line * heights[-1] / (count - 1), count, name)
    return Layout(grid, planes, tuple(repairs))


def _check_positions(stack: Stack, heights: Array, line: Array, name: object) -> None:
    axis = int(np.abs(stack.normal).argmax())
    widest = int(stack.steps_mm.argmax())
    if stack.steps_mm[widest] > MAX_GAP_MM + ROUNDING_MM / 2:
        low, high = sorted(stack.positions[widest : widest + 2, axis])
        raise InputError(
            f"{name}: series {stack.label} has a gap of {stack.steps_mm[widest]:.3g} mm between "
            f"{'xyz'[axis]} = {low:.1f} and {high:.1f} mm, over the limit of {MAX_GAP_MM:g} mm"
        )
    astray = np.linalg.norm(stack.positions - stack.positions[0] - heights[:, None] * line, axis=1)
    if astray.max() > OFF_LINE_MM:
        raise InputError(
            f"{name}: the slices of series {stack.label} do not lie on one line: the one at {'xyz'[axis]} = "
            f"{stack.positions[astray.argmax(), axis]:.1f} mm is {astray.max():.1f} mm to the side"
        )


def resample_slices(slices: Array, planes: Array) -> Array:
    """Linear between the two neighbours of each plane. Integers stay integers."""
    result = np.empty((len(planes), *slices.shape[1:]), slices.dtype)
    for target, place in zip(result, np.round(planes, 4), strict=True):
        below, weight = int(place), np.float32(place % 1)
        mixed = (1 - weight) * slices[below] + weight * slices[below + 1] if weight else slices[below]
        target[:] = np.rint(mixed) if weight and slices.dtype.kind == "i" else mixed
    return result
