"""Cross-sections at right angles to a centreline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from medengine import curves
from medengine._native import sweep as native
from medengine.grid import Array, Grid
from medengine.image import Image
from medengine.ops._backends import require_cuda
from medengine.ops._surface import Surface
from medengine.runtime import usable_cores

LONGEST_RADIUS_MM = 100.0
# The smoothed field has no gap narrow enough for a ray to step over.
STEP_VOXELS = 2
# A section with more of its contour than this on a face of the image is cut open. Less is a wall that
# touches the face, as in a mask that was cropped to its bounding box.
OPEN_SHARE = 0.22
ANGLES = np.arange(native.RAYS) * 2 * np.pi / native.RAYS


@dataclass(frozen=True, eq=False)
class Profile:
    """A row per section. Sizes are NaN where the centre is outside the mask or the image cuts the section."""

    points_mm: Array
    frames: Array
    """(n, 3, 3): the tangent, then the section's axes u and v."""
    area_mm2: Array
    max_diameter_mm: Array
    perpendicular_diameter_mm: Array
    """The longest chord at right angles to the longest diameter."""
    centroids_uv_mm: Array
    callipers_uv_mm: Array
    """(n, 4, 2): the ends of the longest diameter, then of the perpendicular one."""
    radii_mm: Array
    """(n, rays): the wall's distance at even angles from u towards v."""

    def __len__(self) -> int:
        return len(self.points_mm)

    def __getitem__(self, rows: slice | Array) -> Profile:
        return Profile(*(getattr(self, field.name)[rows] for field in fields(self)))

    def without(self, rows: Array) -> Profile:
        """A copy whose sizes are NaN in the given rows."""
        sizes = [getattr(self, field.name).copy() for field in fields(self)[2:]]
        for size in sizes:
            size[rows] = np.nan
        return Profile(self.points_mm, self.frames, *sizes)

    @property
    def measured(self) -> Array:
        return np.isfinite(self.area_mm2)

    @property
    def s_mm(self) -> Array:
        return curves.lengths_along(self.points_mm)

    @property
    def equivalent_diameter_mm(self) -> Array:
        return np.asarray(2 * np.sqrt(self.area_mm2 / np.pi))

    @property
    def contours_uv_mm(self) -> Array:
        return np.asarray(self.radii_mm[..., None] * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=-1))

    def to_world(self, uv_mm: Array) -> Array:
        """Points (n, k, 2) in each section's plane as LPS points (n, k, 3)."""
        return np.asarray(self.points_mm[:, None] + uv_mm @ self.frames[:, 1:])

    def table(self) -> dict[str, Array]:
        sizes = ("area_mm2", "max_diameter_mm", "perpendicular_diameter_mm", "equivalent_diameter_mm")
        columns = {
            "s_mm": self.s_mm.round(2),
            **dict(zip(("x_mm", "y_mm", "z_mm"), self.points_mm.T, strict=True)),
        }
        columns |= {name: getattr(self, name) for name in sizes}
        return {name: column.round(3) for name, column in columns.items()}


def sweep(
    mask: Image | Surface,
    points_mm: Array,
    *,
    ostia: Image | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Profile:
    """Measure the section at each point of a smooth centreline (n, 3).

    Where the wall lies in a non-zero voxel of `ostia`, a side branch leaves: the contour is carried across.
    """
    points = np.asarray(points_mm, float)
    if points.ndim != 2 or points.shape[1] != 3 or len(points) < 2 or not np.isfinite(points).all():
        raise ValueError(f"a centreline is at least two finite points (n, 3), not an array of {points.shape}")
    surface, axes = Surface.of(mask, threads), curves.frames(points)
    ostia = ostia or Image(np.zeros((1, 1, 1), np.uint8), Grid.upright((1, 1, 1), 1))
    planes = np.stack([_planes(image.grid, points, axes) for image in (surface.field, ostia)], axis=1)
    sections = np.empty((len(points), native.SECTION_FLOATS), np.float32)
    arrays = (surface.field.array, np.ascontiguousarray(ostia.array != 0), planes, sections)
    step_mm = STEP_VOXELS * float(surface.field.grid.spacing_mm.min())
    if device == "cpu":
        launch([array.ctypes.data for array in arrays], arrays, step_mm, threads or usable_cores())
    else:
        require_cuda()
        import torch

        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        launch_on_cuda(tensors, step_mm)
        sections = tensors[-1].cpu().numpy()
    profile = _unpack(points, axes, sections.astype(float))
    return profile.without(_cut_open(profile, surface.extent))


def launch(
    addresses: Sequence[int],
    arrays: Sequence[Any],
    step_mm: float,
    threads: int,
    device: int = -1,
    stream: int = 0,
) -> None:
    field, ostia, planes, sections = addresses
    volumes = field, tuple(arrays[0].shape), ostia, tuple(arrays[1].shape)
    native.run(
        *volumes, planes, sections, len(arrays[2]), step_mm, LONGEST_RADIUS_MM, threads, device, stream
    )


def launch_on_cuda(tensors: Sequence[Any], step_mm: float) -> None:
    import torch

    device = tensors[0].device
    stream = torch.cuda.current_stream(device).cuda_stream
    launch([tensor.data_ptr() for tensor in tensors], tensors, step_mm, 1, device.index, stream)


def _planes(grid: Grid, points: Array, axes: Array) -> Array:
    steps = axes[:, 1:] @ np.linalg.inv(grid.affine[:3, :3]).T
    return np.concatenate([grid.to_index(points)[:, None], steps], axis=1).astype(np.float32)


def _unpack(points: Array, axes: Array, sections: Array) -> Profile:
    """The rows are `sweep::Section` of csrc/sweep/section.h."""
    sizes, centroids, callipers, radii = np.split(sections, [3, 5, 13], axis=1)
    return Profile(
        points, axes, sizes[:, 0], sizes[:, 1], sizes[:, 2], centroids, callipers.reshape(-1, 4, 2), radii
    )


def _cut_open(profile: Profile, extent: Grid) -> Array:
    """The rows whose contour runs along a face of the image."""
    centres, last = extent.to_index(profile.points_mm), np.subtract(extent.shape, 1)
    reach = profile.radii_mm.max(axis=1, keepdims=True) * np.linalg.norm(
        np.linalg.inv(extent.affine[:3, :3]), axis=1
    )
    rows = np.flatnonzero((np.minimum(centres, last - centres) < reach).any(axis=1))
    near = profile[rows]
    index = extent.to_index(near.to_world(near.contours_uv_mm))
    on_face = np.concatenate([index < -0.25, index > last + 0.25], axis=-1)
    return rows[on_face.mean(axis=1).max(axis=1) > OPEN_SHARE]
