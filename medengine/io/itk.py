"""SimpleITK images, and the formats that are read through it: NRRD and MetaImage."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from medengine.errors import InputError, UsageError
from medengine.image import Image, Source
from medengine.io.files import check_voxel_count, reading
from medengine.io.volume import ITK_READERS, Segment, Volume, checked_grid, hash_voxels

ITK: Any = sitk
MAX_HEADER_BYTES = 1 << 16
ZLIB_OR_GZIP = 32 + 15


def read_itk(path: Path) -> Volume:
    reader = ITK.ImageFileReader()
    reader.SetImageIO(ITK_READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    with reading(path, "NRRD or MetaImage"):
        reader.ReadImageInformation()
        check_voxel_count([*reader.GetSize(), reader.GetNumberOfComponents()], path)
        with path.open("rb") as file:
            header = file.read(MAX_HEADER_BYTES).decode("latin-1")
        _check_placed(header, path)
        _check_compressed_data(header, path)
        return _volume(reader.Execute(), str(path))


def _check_placed(header: str, path: Path) -> None:
    """ITK takes a header with no geometry for one of 1 mm voxels, and ignores a NRRD header's unit."""
    if not re.search(r"^\s*(space ?directions *:|Element(Spacing|Size) *=)", header, re.MULTILINE):
        raise InputError(
            f"{path}: the header does not place the voxels (no space directions or ElementSpacing)"
        )
    unit = re.search(r'^space ?units *: *"([^"]+)"', header, re.MULTILINE)
    if unit and not re.fullmatch("mm|millimet(er|re)s?", unit[1]):
        raise InputError(f"{path}: its space units are {unit[1][:12]}; save it in mm")


def _check_compressed_data(header: str, path: Path) -> None:
    """When a MetaImage fails to inflate, ITK prints a line and returns whatever it has."""
    place = re.search(r"^\s*ElementDataFile *= *(.*?)\s*?\n", header, re.MULTILINE)
    if not place or not re.search(r"CompressedData *= *[Tt1]", header[: place.start()]):
        return
    local = place[1].upper() == "LOCAL"
    inflater = isal_zlib.decompressobj(ZLIB_OR_GZIP)
    with (path if local else path.parent / os.fsdecode(place[1].encode("latin-1"))).open("rb") as file:
        file.seek(place.end() if local else 0)
        while not inflater.eof and (chunk := file.read(MAX_HEADER_BYTES)):
            inflater.decompress(chunk)
    if not inflater.eof:
        raise InputError(f"{path}: is truncated or corrupt: its compressed voxels have no end")


def from_sitk(image: Any) -> Volume:
    if not isinstance(image, sitk.Image):
        raise UsageError(f"an input must be a path or a SimpleITK image, not {type(image).__name__}")
    return _volume(image, "the SimpleITK image")


def _volume(image: Any, name: str) -> Volume:
    axes = image.GetDimension()
    if axes < 3:
        raise InputError(f"{name}: is a 2D image, not a volume")
    check_voxel_count(image.GetSize(), name)
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:3, 2::-1]
    affine[:3, 3] = image.GetOrigin()[:3]
    grid = checked_grid(image.GetSize()[2::-1], affine, name)
    array = sitk.GetArrayFromImage(image)
    if array.ndim > axes:
        array = np.moveaxis(array, -1, 0)
    frames = array.reshape(-1, *grid.shape)
    tags = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    source = Source(hash_voxels(frames, grid), modality=tags.get("0008|0060", "").strip() or None, name=name)
    return Volume(frames, grid, source, _slicer_segments(tags, len(frames), name))


def _slicer_segments(tags: dict[str, str], layers: int, name: str) -> tuple[Segment, ...]:
    """The segments of a .seg.nrrd file. Before Slicer 4.11 each had a layer of its own, valued 1."""
    numbers = sorted(int(found[1]) for key in tags if (found := re.fullmatch(r"Segment(\d+)_Name", key)))
    segments = tuple(
        Segment(
            tags[f"Segment{number}_Name"],
            int(tags.get(f"Segment{number}_LabelValue", 1)),
            int(tags.get(f"Segment{number}_Layer", number if layers > 1 else 0)),
        )
        for number in numbers
    )
    if any(not 0 <= segment.frame < layers for segment in segments):
        raise InputError(f"{name}: is corrupt: a segment lies in a layer that the file does not have")
    return segments


def to_sitk(image: Image) -> sitk.Image:
    """A copy as a SimpleITK image. Any shear stays in its direction matrix."""
    array = image.array.view(np.uint8) if image.array.dtype == bool else image.array
    converted = ITK.GetImageFromArray(np.ascontiguousarray(array), isVector=False)
    spacing = image.grid.spacing_mm[::-1]
    converted.SetSpacing(spacing.tolist())
    converted.SetOrigin(image.grid.affine[:3, 3].tolist())
    converted.SetDirection((image.grid.affine[:3, 2::-1] / spacing).ravel().tolist())
    return converted
