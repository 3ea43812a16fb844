"""SimpleITK images, and the formats that are read through it: NRRD and MetaImage."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from medengine.errors import InputError, UsageError
from medengine.image import Image, Source
from medengine.io.files import check_voxel_count, reading
from medengine.io.volume import ITK_READERS, Segment, Volume, checked_grid, hash_voxels

ITK: Any = sitk


def read_itk(path: Path) -> Volume:
    reader = ITK.ImageFileReader()
    reader.SetImageIO(ITK_READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    with reading(path, "NRRD or MetaImage"):
        reader.ReadImageInformation()
        check_voxel_count([*reader.GetSize(), reader.GetNumberOfComponents()], path)
        return from_sitk(reader.Execute(), str(path))


def from_sitk(image: Any, name: str = "the SimpleITK image") -> Volume:
    if not isinstance(image, sitk.Image):
        raise UsageError(f"an input must be a path or a SimpleITK image, not {type(image).__name__}")
    return _volume(image, name)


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
