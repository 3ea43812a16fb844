"""From DICOM files to one image."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array
from medengine.image import Image, Source
from medengine.io.dicom.choice import choose, holding, series_for
from medengine.io.dicom.frames import Frame, check_whole, scan_frames
from medengine.io.dicom.headers import File, Header, dicom_files, number, quiet_pydicom, read_headers, text
from medengine.io.dicom.layout import lay_out, resample_slices
from medengine.io.dicom.pixels import Pixels
from medengine.io.dicom.stacks import Stack, sort_into_stacks
from medengine.io.dicom.studies import study_date
from medengine.io.files import AnyPath, listed, reading
from medengine.io.volume import noted, volume_suffix
from medengine.runtime import usable_cores

MAX_THREADS = 4
INT16 = np.iinfo(np.int16)
HEIGHT_RANGE_M = (0.3, 2.6)
WEIGHT_RANGE_KG = (0.3, 500.0)


def read_series(
    source: Path | Sequence[AnyPath],
    *,
    modality: str | None,
    series: str | None,
    role: str | None,
    threads: int | None,
) -> Image:
    name = str(source) if isinstance(source, Path) else _common_folder(source)
    with quiet_pydicom(), dicom_files(source) as (files, named), reading(name, "DICOM"):
        headers = read_headers(files)
        stacks = sort_into_stacks(frame for header in headers for frame in scan_frames(header))
        candidates, series = stacks, series_for(role, series)
        if named and series is None:
            candidates = holding(stacks, next(header for header in headers if header.file == named))
        if not candidates:
            check_whole(headers, None)
            raise InputError(f"{name}: {_why_no_scan(files, headers, named)}")
        if named and series is None and len(candidates) == 1:
            series = candidates[0].label
        chosen = choose(candidates, name, modality=modality, series=series, role=role)
        check_whole(headers, chosen[0].first.text("SeriesInstanceUID"))
        workers = threads or min(usable_cores(), MAX_THREADS)
        image = _mean([_read_stack(stack, name, workers) for stack in chosen])
        return replace(image, source=noted(image.source, choices={"series_found": len(stacks)}))


def _common_folder(files: Sequence[AnyPath]) -> str:
    return os.path.commonpath([Path(file).absolute() for file in files]) if files else "the list of files"


def _why_no_scan(files: Sequence[File], headers: list[Header], named: Path | None) -> str:
    if named or headers:
        return (
            "holds no CT or MR slices with a position, orientation and pixel spacing, only such DICOM "
            "as localizers, reports, screenshots, mosaics or segmentations"
        )
    volumes = [path.name for file in files if volume_suffix(path := Path(str(file)))]
    hint = f"; give the path of one file, such as {listed(volumes[:3])}" if volumes else ""
    return f"holds no DICOM files{hint}"


def _read_stack(stack: Stack, name: str, workers: int) -> Image:
    if not stack.phases:
        raise InputError(
            f"{name}: slice positions repeat in series {stack.label}, and no header tells which slice "
            "belongs to which phase; put each phase in a folder of its own"
        )
    layout = lay_out(stack, name)
    array, digest = _read_voxels(stack.frames, workers)
    if layout.planes is not None:
        array = resample_slices(array, layout.planes)
    source = noted(_source(stack, name, digest), *layout.repairs)
    return Image(array, layout.grid, source=source)


def _mean(images: list[Image]) -> Image:
    alike = [image for image in images if image.grid.matches(images[0].grid)]
    if len(alike) == 1:
        return alike[0]
    array = np.asarray(np.mean([image.array for image in alike], axis=0, dtype=np.float32))
    digest = hashlib.sha256("".join(str(image.source.sha256) for image in alike).encode()).hexdigest()
    source = noted(
        replace(alike[0].source, sha256=digest), f"averaged {len(alike)} volumes at the highest b-value"
    )
    return Image(array, alike[0].grid, source=source)


def _rescale(frame: Frame) -> tuple[float, float]:
    slope, intercept = frame.number("RescaleSlope"), frame.number("RescaleIntercept")
    for keyword, value in (("RescaleSlope", slope), ("RescaleIntercept", intercept)):
        if value is None and frame.text(keyword):
            raise InputError(f"{frame.header.file}: is corrupt: its {keyword} is not a number")
    return slope or 1.0, intercept or 0.0


def _read_voxels(frames: Sequence[Frame], workers: int) -> tuple[Array, str]:
    """The rescaled slices, and a hash of their files that does not depend on names or on the order."""
    scales = [_rescale(frame) for frame in frames]
    by_file = defaultdict(list)
    for plane, frame in enumerate(frames):
        by_file[frame.header].append(plane)

    def read(header: Header, array: Array) -> bytes:
        pixels = Pixels(header)
        for plane in by_file[header]:
            _store(pixels.frame(frames[plane].index), *scales[plane], array[plane])
        return hashlib.sha256(pixels.content).digest()

    def read_all(dtype: type) -> tuple[Array, str]:
        array: Array = np.empty((len(frames), *frames[0].shape), dtype)
        with ThreadPoolExecutor(workers) as pool:
            digests = sorted(pool.map(lambda header: read(header, array), by_file))
        return array, hashlib.sha256(b"".join(digests)).hexdigest()

    whole = all(
        slope == 1 and intercept.is_integer() and abs(intercept) <= INT16.max for slope, intercept in scales
    )
    try:
        return read_all(np.int16 if whole else np.float32)
    except OverflowError:
        return read_all(np.float32)


def _store(stored: Array, slope: float, intercept: float, target: Array) -> None:
    if target.dtype != np.int16:
        target[:] = stored * slope + intercept
        return
    if stored.dtype.kind == "f" or int(stored.max()) + intercept > INT16.max:
        raise OverflowError
    # Padding of -32768 would wrap around to bright bone once the intercept is added.
    if int(stored.min()) + intercept < INT16.min:
        stored = np.maximum(stored, int(INT16.min - intercept))
    np.add(stored.astype(np.int16, copy=False), np.int16(intercept), out=target)


def _source(stack: Stack, name: str, digest: str) -> Source:
    dataset, b_value = stack.first.header.dataset, stack.first.b_value
    repairs = [f"left out {stack.copies} slice(s) sent twice"] if stack.copies else []
    repairs += [f"split the series into {stack.phases} phases"] if stack.phases > 1 else []
    places = {header: place for place, header in enumerate(dict.fromkeys(f.header for f in stack.frames))}
    return Source(
        digest,
        tuple(repairs),
        {
            "series": stack.label,
            "slices": len(stack.frames),
            **({} if b_value is None else {"b_value": b_value}),
        },
        modality=text(dataset, "Modality").replace("OT", "") or None,
        slice_mm=stack.slice_mm or None,
        height_m=_within(number(dataset, "PatientSize"), HEIGHT_RANGE_M),
        weight_kg=_within(number(dataset, "PatientWeight"), WEIGHT_RANGE_KG),
        name=name,
        date=study_date(dataset),
        patient_id=text(dataset, "PatientID") or None,
        dicom_headers=tuple(header.dataset for header in places),
        dicom_frames=tuple((places[frame.header], frame.index) for frame in stack.frames),
    )


def _within(value: float | None, limits: tuple[float, float]) -> float | None:
    """Scanners write 0, or another unit, where nothing was entered."""
    return value if value is not None and limits[0] <= value <= limits[1] else None
