"""Voxels on a grid. The type selects the interpolation: linear for `Image`, nearest for `Labels`."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from medengine.grid import Array, Box, Grid


@dataclass(frozen=True)
class Source:
    """What the reader learnt about an image's origin.

    `sha256`, `repairs` and `choices` go into a result's provenance, so they never hold a path, a UID, a date
    or free text from a header. The fields hidden from `repr` may identify a patient and stay in memory.
    """

    sha256: str | None = None
    repairs: tuple[str, ...] = ()
    choices: Mapping[str, Any] = field(default_factory=dict)
    modality: str | None = None
    slice_mm: float | None = None
    """The larger of the acquired slice thickness and the slice step, where the header tells."""
    height_m: float | None = None
    weight_kg: float | None = None
    name: str = field(default="the image", repr=False)
    """How error messages call the input: its path as the user gave it."""
    date: datetime.date | None = field(default=None, repr=False)
    patient_id: str | None = field(default=None, repr=False)
    dicom_headers: tuple[Any, ...] = field(default=(), repr=False)
    """The pydicom headers of the files that were used, in slice order, without pixel data."""
    dicom_frames: tuple[tuple[int, int], ...] = field(default=(), repr=False)
    """For each slice that was used, its place in `dicom_headers` and its frame in that file, from 0."""


@dataclass(frozen=True, eq=False)
class Image:
    """A 3D array (z, y, x) and the grid that places it in the patient."""

    array: Array
    grid: Grid
    source: Source = field(default_factory=Source, kw_only=True)

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise ValueError(f"an array of shape {self.array.shape} does not fit a grid of {self.grid.shape}")

    def __getitem__(self, box: Box) -> Self:
        """A view of part of the image that stays where it is in the world."""
        return replace(self, array=self.array[box], grid=self.grid[box])

    def upright(self) -> Self:
        """A view with the axes swapped and flipped to run most nearly to the head, back and left."""
        directions = (self.grid.affine[:3, :3] / self.grid.spacing_mm)[::-1]
        orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
        order = max(orders, key=lambda axes: np.abs(directions[:, axes].diagonal()).sum())
        array = self.array.transpose(order)
        turned = replace(self, array=array, grid=Grid(array.shape, self.grid.affine[:, [*order, 3]]))
        signs = directions[:, order].diagonal()
        return turned[tuple(slice(None, None, -1 if sign < 0 else 1) for sign in signs)]

    def nonzero_box(self, margin: int = 0, margin_mm: float = 0) -> Box | None:
        """The slices around all non-zero voxels, with a margin in voxels and mm; None if there are none."""
        planes = np.flatnonzero(self.array.any(axis=(1, 2)))
        if not planes.size:
            return None
        shadow = np.asarray(self.array[planes[0] : planes[-1] + 1].any(axis=0))
        used = planes, np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0))
        margins = (margin + np.ceil(margin_mm / self.grid.spacing_mm).astype(int)).tolist()
        return tuple(
            slice(max(int(axis[0]) - by, 0), min(int(axis[-1]) + 1 + by, size))
            for axis, by, size in zip(used, margins, self.grid.shape, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Labels(Image):
    """An integer image whose values have names; 0 is the background."""

    names: Mapping[str, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.array.dtype.kind not in "iu":
            raise ValueError(f"labels must be integers, not {self.array.dtype}")

    def select(self, *names: str) -> Image:
        """A boolean image of the named structures. A name that these labels lack selects nothing."""
        # Fresh zeros cost nothing until they are written, and labels are mostly background.
        chosen, box = np.zeros(self.grid.shape, bool), self.nonzero_box() or ()
        for name in self.names.keys() & names:
            chosen[box] |= self.array[box] == self.names[name]
        return Image(chosen, self.grid, source=self.source)
