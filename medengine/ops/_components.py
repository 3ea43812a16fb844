"""The connected pieces of a mask, each with its size and place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from medengine.grid import Array
from medengine.image import Image

# On random ellipsoids, diameters between voxel centres read short and those between voxel faces read long.
REACH_VOXELS = 0.25


@dataclass(frozen=True, eq=False)
class Component:
    mask: Image
    """Boolean, on the part of the grid that `box` cuts out."""
    box: tuple[slice, ...]

    @property
    def voxels(self) -> int:
        return int(np.count_nonzero(self.mask.array))

    @property
    def volume_ml(self) -> float:
        return self.voxels * self.mask.grid.voxel_volume_mm3 / 1000

    @property
    def point_mm(self) -> Array:
        """The centroid, or the piece's nearest voxel where the centroid lies outside it."""
        grid, index = self.mask.grid, np.argwhere(self.mask.array)
        centre = grid.to_world(index.mean(axis=0))
        if self.mask.array[tuple(np.rint(index.mean(axis=0)).astype(int))]:
            return centre
        points = grid.to_world(index)
        return np.asarray(points[np.linalg.norm(points - centre, axis=1).argmin()])

    @property
    def max_diameter_mm(self) -> float:
        """The longest distance across the piece in any direction, not only within a slice."""
        edge = np.argwhere(self.mask.array & ~ndimage.binary_erosion(self.mask.array))
        reach = REACH_VOXELS * np.concatenate([np.eye(3), -np.eye(3)])
        points = (edge[:, None] + reach).reshape(-1, 3)
        longest = pdist(self.mask.grid.to_world(points[ConvexHull(points).vertices])).max()
        # Nothing is shorter than the ball of its volume, which matters for pieces of a few voxels.
        return float(max(longest, np.cbrt(6000 * self.volume_ml / np.pi)))

    def values(self, image: Image) -> Array:
        """The piece's voxels of an image on the grid of the whole mask."""
        if not image.grid[self.box].matches(self.mask.grid):
            raise ValueError("the image is on another grid than the mask")
        return np.asarray(image.array[self.box][self.mask.array])

    def lesion(self, name: str, score: Any) -> dict[str, Any]:
        """An entry of a result's `lesions`. `score` may be `Missing`."""
        sizes = {"volume_ml": self.volume_ml, "max_diameter_mm": self.max_diameter_mm}
        return {"class": name, "score": score, **sizes, "point_mm": self.point_mm}


def components(mask: Image, *, min_voxels: int = 1) -> list[Component]:
    """The pieces of the non-zero voxels, largest first. Voxels that share a corner are connected."""
    if (around := mask.nonzero_box()) is None:
        return []
    numbers, _ = ndimage.label(mask.array[around], np.ones((3, 3, 3)))
    sizes, boxes = np.bincount(numbers.ravel())[1:], ndimage.find_objects(numbers)
    pieces = []
    for index in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= min_voxels)]:
        spans = zip(around, boxes[index], strict=True)
        box = tuple(slice(outer.start + inner.start, outer.start + inner.stop) for outer, inner in spans)
        pieces.append(Component(Image(numbers[boxes[index]] == index + 1, mask.grid[box]), box))
    return pieces
