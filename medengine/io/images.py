"""Reading a scan, whatever its form."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from medengine.errors import InputError, UsageError
from medengine.image import Image
from medengine.io.files import existing, read_text, reading
from medengine.io.intensity import as_hounsfield, as_intensities, mend_ct
from medengine.io.volume import Volume, b_value_file, noted, read_volume, volume_suffix


def read_image(
    source: Any,
    *,
    modality: Literal["CT", "MR"] | None = None,
    series: str | None = None,
    hu_offset: float = 0,
    role: str | None = None,
    threads: int | None = None,
) -> Image:
    """Reads and checks a scan. Its voxels are int16 if that loses nothing, otherwise float32.

    `source` is a path (NIfTI, NRRD, MetaImage; a DICOM folder, zip or slice), a list of DICOM files, a
    SimpleITK image or an `Image`. `hu_offset` is added to the voxels of a CT. `series` picks a DICOM series;
    `venous:3,arterial:2` picks one for each role.
    Without it the `role` (venous, arterial, t2, adc, dwi) does, or else the ranking.
    """
    if not math.isfinite(hu_offset):
        raise UsageError(f"hu_offset must be a number, not {hu_offset}")
    if isinstance(source, str | os.PathLike):
        source = existing(source)
    if isinstance(source, list | tuple) or (isinstance(source, Path) and not _is_volume_file(source)):
        from medengine.io.dicom.series import read_series

        image = read_series(source, modality=modality, series=series, role=role, threads=threads)
    else:
        image = _one_frame(read_volume(source), source)
    return _checked(image, modality, hu_offset)


def _is_volume_file(path: Path) -> bool:
    return path.is_file() and volume_suffix(path) is not None


def _checked(image: Image, modality: str | None, hu_offset: float) -> Image:
    stated = image.source.modality
    if modality and stated and modality != stated:
        raise InputError(f"{image.source.name}: its modality is {stated}, but {modality} is needed")
    with reading(image.source.name, "an image"):
        if modality == "CT":
            image = as_hounsfield(image, hu_offset)
        elif stated == "CT" or (hu_offset and "MR" not in (modality, stated)):
            image = mend_ct(image, hu_offset)
        else:
            image = as_intensities(image, modality)
    slice_mm = image.source.slice_mm or float(image.grid.spacing_mm.max())
    return replace(image, source=replace(image.source, modality=modality or stated, slice_mm=slice_mm))


def _one_frame(volume: Volume, origin: Any) -> Image:
    """The only frame, or of a diffusion scan the mean of those at the highest b-value."""
    count, name = len(volume.frames), volume.source.name
    if count == 1:
        return Image(volume.frames[0], volume.grid, source=volume.source)
    table = b_value_file(origin) if isinstance(origin, Path) else None
    if table is None:
        raise InputError(
            f"{name}: holds {count} volumes or colour channels; give one, or for DWI put its .bval beside it"
        )
    with reading(table, "a list of b-values"):
        b_values = np.array(read_text(table).split(), float)
    if len(b_values) != count or not np.isfinite(b_values).all():
        raise InputError(f"{table}: must hold one b-value for each of the {count} volumes of {name}")
    highest = volume.frames[b_values == b_values.max()]
    repairs = [f"averaged {len(highest)} volumes at the highest b-value"] if len(highest) > 1 else []
    source = noted(volume.source, *repairs, choices={"b_value": float(b_values.max())})
    return Image(highest.mean(axis=0, dtype=np.float32), volume.grid, source=source)
