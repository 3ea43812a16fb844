"""Curves as arrays of points (n, 3) in millimetres."""

import numpy as np

from medengine.grid import Array


def lengths_along(points: Array) -> Array:
    """The distance along the curve from its first point to each point."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def points_at(points: Array, s_mm: Array | float) -> Array:
    lengths = lengths_along(points)
    return np.stack([np.interp(s_mm, lengths, axis) for axis in points.T], axis=-1)


def evenly(points: Array, step_mm: float = 1.0) -> Array:
    """The same curve with a point every `step_mm` from its start."""
    return points_at(points, np.arange(0, lengths_along(points)[-1] + 1e-6, step_mm))


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def frames(points: Array) -> Array:
    """(n, 3, 3): each point's tangent and two unit vectors across it, which twist as little as they can."""
    tangents = unit(np.gradient(points, axis=0))
    # The first frame comes from the curve's own shape, so it turns with the curve and no axis is special.
    bend = np.cross(tangents[0], points.mean(axis=0) - points[0])
    if np.linalg.norm(bend) < 1e-6:
        bend = np.cross(tangents[0], np.eye(3)[np.abs(tangents[0]).argmin()])
    x, y, z = bend.tolist()
    carried = []
    for a, b, c in tangents.tolist():
        along = a * x + b * y + c * z
        x, y, z = x - along * a, y - along * b, z - along * c
        carried.append((x, y, z))
    across = unit(np.array(carried))
    return np.stack([tangents, across, np.cross(tangents, across)], axis=1)


def nearest(points: Array, point: Array) -> int:
    """The index of the curve's point that is nearest to `point`."""
    return int(np.linalg.norm(points - point, axis=1).argmin())
