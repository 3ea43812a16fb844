"""A file's voxels before they are taken as a scan or as a mask."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array, Grid
from medengine.image import Image, Source

SPACING_RANGE_MM = (0.005, 50.0)
MAX_EXTENT_MM = 4000.0

NIFTI_SUFFIXES = (".nii", ".nii.gz")
ITK_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}


@dataclass(frozen=True)
class Segment:
    """A named part of a mask: the voxels of one frame that have one value."""

    name: str
    value: int
    frame: int = 0


@dataclass(frozen=True, eq=False)
class Volume:
    """Frames (n, z, y, x) on one grid: time points, b-values, vector components or layers of a mask."""

    frames: Array
    grid: Grid
    source: Source
    segments: tuple[Segment, ...] = field(default=())


def volume_suffix(path: Path) -> str | None:
    return next((end for end in (*NIFTI_SUFFIXES, *ITK_READERS) if path.name.lower().endswith(end)), None)


def volume_stem(path: Path) -> str:
    """A volume's name without its suffix; nothing for any other file."""
    return path.name[: -len(volume_suffix(path) or "")]


def b_value_file(path: Path) -> Path | None:
    beside = (path.with_name(volume_stem(path) + suffix) for suffix in (".bval", ".BVAL", ".bvals"))
    return next((file for file in beside if file.is_file()), None)


def checked_grid(shape: tuple[int, ...], affine: Array, name: object) -> Grid:
    """The grid of a header, if a patient could have been scanned on it."""
    try:
        grid = Grid(shape, affine)
    except ValueError:
        raise InputError(f"{name}: the header's spacing or directions are zero or not numbers") from None
    spacing, (least, most) = grid.spacing_mm, SPACING_RANGE_MM
    if spacing.min() < least or spacing.max() > most or (spacing * shape).max() > MAX_EXTENT_MM:
        voxel, extent = (
            " x ".join(f"{mm:.4g}" for mm in sizes[::-1]) for sizes in (spacing, spacing * shape)
        )
        raise InputError(
            f"{name}: voxels of {voxel} mm spanning {extent} mm; the header's unit must be wrong"
        )
    return grid


def noted(source: Source, *repairs: str, choices: Mapping[str, Any] | None = None) -> Source:
    """The source with more repairs and choices on record."""
    return replace(source, repairs=(*source.repairs, *repairs), choices={**source.choices, **(choices or {})})


def hash_voxels(array: Array, grid: Grid) -> str:
    """The hash of an input that is not one file."""
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode() + grid.affine.tobytes())
    for plane in array.reshape(-1, *array.shape[-2:]) if array.ndim > 3 else array:
        digest.update(np.ascontiguousarray(plane).data)
    return digest.hexdigest()


def read_volume(source: Any) -> Volume:
    """From a NIfTI, NRRD or MetaImage `Path`, a SimpleITK image or an `Image`, whose voxels it shares."""
    if isinstance(source, Image):
        known = source.source
        grid = checked_grid(source.grid.shape, source.grid.affine, known.name)
        hashed = replace(known, sha256=known.sha256 or hash_voxels(source.array, grid))
        segments = tuple(Segment(*item) for item in getattr(source, "names", {}).items())
        volume = Volume(source.array[None], grid, hashed, segments)
        volume.frames.flags.writeable = False
    elif isinstance(source, Path) and volume_suffix(source) in NIFTI_SUFFIXES:
        from medengine.io.nifti import read_nifti

        volume = read_nifti(source)
    else:
        from medengine.io.itk import from_sitk, read_itk

        volume = read_itk(source) if isinstance(source, Path) else from_sitk(source)
    if volume.frames.dtype.kind not in "biuf":
        raise InputError(f"{volume.source.name}: holds colours or complex numbers, not one value a voxel")
    return volume
