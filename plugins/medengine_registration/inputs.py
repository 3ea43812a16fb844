"""The masks, landmark lists and saved fields that `medengine register` takes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medengine import Array, InputError, Job, Labels, Transform, UsageError, io

# The names that a landmark list's columns may have, and what turns them into LPS.
COLUMNS = {"{}_lps_mm": (1, 1, 1), "{}_mm": (1, 1, 1), "{}": (1, 1, 1), "{}_ras_mm": (-1, -1, 1)}
MAX_LABEL = 2**24


@dataclass(frozen=True, eq=False)
class Landmarks:
    points_mm: Array
    columns: dict[str, list[str]]
    """The list's other columns, such as names."""
    sha256: str | None = None


@dataclass(frozen=True)
class SavedField:
    transform: Transform
    name: str
    sha256: str


def read_label_map(source: Any, job: Job) -> Labels:
    """Every label under its own number, or only the one that `label=` picks."""
    if job.options.label is not None:
        return io.read_labels(source, io.Structures({"mask": ()}), label=job.options.label)
    image = io.read_image(source)
    low, high = float(image.array.min()), float(image.array.max())
    whole = image.array.astype(np.min_scalar_type(int(np.clip(high, 0, MAX_LABEL))))
    if low < 0 or high > MAX_LABEL or (whole != image.array).any():
        raise InputError(
            f"{image.source.name}: has values that are negative or not whole, so it is not a mask"
        )
    return Labels(whole, image.grid, {}, source=image.source)


def read_field(source: Any, job: Job) -> SavedField:
    if not isinstance(source, str | os.PathLike):
        raise UsageError("field= takes the path of a displacement.nii.gz")
    vectors, grid = io.read_displacement(source)
    if not np.isfinite(vectors).all():
        raise InputError(f"{source}: some of the field's vectors are not numbers")
    return SavedField(Transform(grid, vectors), str(source), io.file_sha256(Path(source).expanduser()))


def read_landmarks(source: Any, job: Job) -> Landmarks:
    """From a CSV file, 3D Slicer's .mrk.json, or an array (n, 3) in LPS millimetres."""
    if not isinstance(source, str | os.PathLike):
        return Landmarks(_points(source, "the landmarks"), {})
    path = Path(source).expanduser()
    if path.suffix.lower() == ".json":
        marks = io.read_control_points(path)
        points = _points([mark.point_mm for mark in marks], path)
        return Landmarks(points, {"name": [mark.label for mark in marks]}, io.file_sha256(path))
    table = {name.strip().casefold().replace(" ", "_"): cells for name, cells in io.read_table(path).items()}
    filled = [any(cell.strip() for cell in row) for row in zip(*table.values(), strict=True)]
    table = {name: np.array(cells, object)[filled].tolist() for name, cells in table.items() if name}
    for pattern, signs in COLUMNS.items():
        if table.keys() >= {pattern.format(axis) for axis in "xyz"}:
            points = _points(
                list(zip(*(table.pop(pattern.format(axis)) for axis in "xyz"), strict=True)), path
            )
            return Landmarks(points * signs, table, io.file_sha256(path))
    raise InputError(
        f"{path}: needs the comma-separated columns x_lps_mm, y_lps_mm and z_lps_mm in its first row"
    )


def _points(rows: Any, name: object) -> Array:
    try:
        points = np.array(rows, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: a coordinate is not a number ({error})") from None
    if points.shape[1:] != (3,) or not len(points) or not np.isfinite(points).all():
        raise InputError(f"{name}: needs at least one point, each with three finite coordinates")
    return points
