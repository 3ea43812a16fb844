"""A mask's surface as binary STL."""

from pathlib import Path

import numpy as np
from skimage.measure import marching_cubes

from medengine import ops
from medengine.image import Image

# 3D Slicer takes the coordinate system from these words in the header.
HEADER = b"medengine surface in mm. SPACE=LPS".ljust(80)
TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


def write_mesh(mask: Image, path: Path) -> None:
    """A closed, smooth surface in LPS millimetres whose triangles face outwards."""
    field = ops.Surface.of(mask).field
    index, faces, _, _ = marching_cubes(field.array, 0.5, allow_degenerate=False)
    corners = field.grid.to_world(index)[faces]
    # A grid's handedness decides which way the triangles turn; the signed volume tells.
    if np.linalg.det(corners - corners[0, 0]).sum() < 0:
        corners = corners[:, ::-1]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    triangles = np.zeros(len(faces), TRIANGLE)
    triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    triangles["corners"] = corners
    path.write_bytes(HEADER + len(faces).to_bytes(4, "little") + triangles.tobytes())
