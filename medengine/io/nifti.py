"""NIfTI. nibabel reads and makes the header; the voxels go straight between ISA-L and the array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from isal import igzip

from medengine.errors import InputError, OutputError
from medengine.grid import Array, Grid
from medengine.image import Image, Labels, Source
from medengine.io.files import AnyPath, check_voxel_count, existing, reading, writing
from medengine.io.folder import file_sha256
from medengine.io.volume import NIFTI_SUFFIXES, Segment, Volume, checked_grid, volume_suffix
from medengine.transform import Transform

OTHER_UNITS = {1: ("metres", 1000.0), 3: ("microns", 0.001)}
FIRST_TEMPLATE_CODE = 3
DISPLACEMENT_INTENT, VECTOR_INTENT = 1006, 1007
MAX_HEADER_BYTES = 64_000_000
MAX_DEFLATE_RATIO = 1032
CHUNK_BYTES = 1 << 22
FIELD_TYPE = np.dtype("f4")


def swap_convention(affine: Array) -> Array:
    """Between our matrix, from z, y, x to LPS, and NIfTI's, from x, y, z to RAS. It works either way."""
    return np.asarray(np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine[:, [2, 1, 0, 3]])


def read_nifti(path: Path) -> Volume:
    return _read(path)[0]


def _read(path: Path) -> tuple[Volume, Any]:
    with reading(path, "NIfTI"), ThreadPoolExecutor(1) as pool, path.open("rb") as file:
        zipped = file.peek(2)[:2] == b"\x1f\x8b"
        stream = igzip.IGzipFile(fileobj=file) if zipped else file
        header, extensions = _read_header(stream, path)
        sizes = [size if axis < 3 else size or 1 for axis, size in enumerate(header.get_data_shape())]
        check_voxel_count(sizes, path)
        if len(sizes) < 3:
            raise InputError(f"{path}: is a 2D image, not a volume")
        affine, repairs = _placement(header, path)
        grid = checked_grid(tuple(sizes[2::-1]), affine, path)
        dtype, count = header.get_data_dtype(), math.prod(sizes)
        if count * dtype.itemsize > path.stat().st_size * (MAX_DEFLATE_RATIO if zipped else 1):
            raise InputError(f"{path}: is truncated: too short for the {count} voxels that its header claims")
        digest = pool.submit(file_sha256, path)
        frames = _read_voxels(stream, np.empty(count, dtype), path).reshape(-1, *grid.shape)
        source = Source(digest.result(), repairs, name=str(path))
        return Volume(_scaled(frames, header), grid, source, _label_table(extensions)), header


def _read_header(stream: Any, path: Path) -> tuple[Any, bytes]:
    """The header, and the bytes between it and the voxels."""
    from nibabel import Nifti1Header, Nifti2Header

    block = stream.read(Nifti1Header.sizeof_hdr)
    kind = Nifti2Header if block[4:8] == b"n+2\0" else Nifti1Header
    if kind is Nifti1Header and block[344:] != b"n+1\0":
        raise InputError(f"{path}: is truncated, corrupt or not NIfTI (it has no NIfTI header)")
    header = kind(block + stream.read(kind.sizeof_hdr - len(block)), check=False)
    offset = max(int(header["vox_offset"]), kind.single_vox_offset)
    if offset > MAX_HEADER_BYTES:
        raise InputError(f"{path}: is corrupt: its header claims a length of {offset} bytes")
    return header, stream.read(offset - kind.sizeof_hdr)


def _read_voxels(stream: Any, array: Array, path: Path) -> Array:
    space = array.view(np.uint8).data
    while space.nbytes:
        if not (count := stream.readinto(space[:CHUNK_BYTES])):
            raise InputError(f"{path}: is truncated: {space.nbytes} bytes of voxels are missing")
        space = space[count:]
    # gzip's checksum is tested only at the end of the stream.
    if len(stream.read(CHUNK_BYTES)) == CHUNK_BYTES:
        raise InputError(f"{path}: is corrupt: it holds far more voxels than its header claims")
    return array if array.dtype.isnative else array.byteswap(inplace=True).view(array.dtype.newbyteorder("="))


def _scaled(frames: Array, header: Any) -> Array:
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0) or frames.dtype.kind not in "iuf":
        return frames
    scaled = np.multiply(frames, slope, dtype=np.float32)
    scaled += intercept
    return scaled


def _qform(header: Any) -> Array:
    """nibabel raises on a qfac of 0 and on negative steps, which the standard's own reader lets pass."""
    header = header.copy()
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    return np.asarray(header.get_qform())


def _near_qform(sform: Array, header: Any) -> bool:
    """Whether the two differ by no more than the shear that a qform cannot hold."""
    try:
        return bool(np.abs(_qform(header) - sform).max() < 0.5 * np.abs(sform[:3, :3]).max())
    except ValueError:
        return False


def _placement(header: Any, path: Path) -> tuple[Array, tuple[str, ...]]:
    """The sform, which alone can shear, unless it maps to an atlas or is unusable; otherwise the qform."""
    has_qform, sform_code, sform = header["qform_code"] > 0, header["sform_code"], header.get_sform()
    has_sform = sform_code > 0 and np.isfinite(sform).all() and np.linalg.det(sform) != 0
    repairs = []
    if has_sform and not (has_qform and sform_code >= FIRST_TEMPLATE_CODE > header["qform_code"]):
        ras = sform
        steps, stated = np.linalg.norm(sform[:3, :3], axis=0), np.abs(header["pixdim"][1:4])
        if stated.all() and not np.allclose(steps, stated, rtol=0.01):
            if np.allclose(steps, 1):
                sizes = " x ".join(f"{step:g}" for step in stated)
                raise InputError(f"{path}: the header gives voxels of both 1 mm (sform) and {sizes} (pixdim)")
            repairs.append("the sform and pixdim disagree on the voxel size; used the sform")
        elif has_qform and not _near_qform(sform, header):
            repairs.append("the sform and the qform disagree; used the sform")
    elif has_qform:
        ras = _qform(header)
        if sform_code > 0:
            repairs.append("the sform is not in the patient's space; used the qform")
    else:
        raise InputError(f"{path}: has neither a qform nor an sform, so its orientation is unknown")
    affine = swap_convention(ras)
    if unit := OTHER_UNITS.get(int(header["xyzt_units"]) & 7):
        affine[:3] *= unit[1]
        repairs.append(f"converted {unit[0]} to millimetres")
    return affine, tuple(repairs)


def _label_table(extensions: bytes) -> tuple[Segment, ...]:
    """The names in a Caret label table, which TotalSegmentator adds to its multi-label files."""
    start, end = extensions.find(b"<LabelTable"), extensions.find(b"</LabelTable>")
    if not 0 <= start < end:
        return ()
    table = ElementTree.fromstring(extensions[start:end] + b"</LabelTable>")
    segments = [
        Segment((label.text or "").strip(), int(label.attrib["Key"])) for label in table.iter("Label")
    ]
    return tuple(segment for segment in segments if segment.value)


def write_image(image: Image, path: AnyPath) -> None:
    """Writes a .nii or .nii.gz file on exactly the image's grid, with nothing about its source.

    The names of `Labels` go into a label table, so that `read_labels` need not guess them.
    """
    key = image.array.dtype.str[1:]
    header = _header(image.grid, np.dtype({"b1": "u1", "f2": "f4"}.get(key, key)))
    if isinstance(image, Labels) and image.names:
        header.extensions.append(_label_extension(image.names))
    _write(header, image.array, path)


def write_displacement(array: Array, grid: Grid, path: AnyPath) -> None:
    """Writes vectors (z, y, x, 3) in LPS mm as an ITK displacement field."""
    if array.shape != (*grid.shape, 3):
        raise ValueError(f"a field on a grid of {grid.shape} cannot have the shape {array.shape}")
    _write(_header(grid, FIELD_TYPE, vectors=True), itertools.chain(*np.moveaxis(array, -1, 0)), path)


def write_transform(transform: Transform, grid: Grid, path: AnyPath, threads: int | None = None) -> None:
    """Writes a transform's field on `grid` without ever holding all of it."""
    _write(_header(grid, FIELD_TYPE, vectors=True), transform.slabs_on(grid, threads), path)


def read_displacement(path: AnyPath) -> tuple[Array, Grid]:
    """The vectors (z, y, x, 3) in LPS mm, and the grid, of an ITK displacement field in NIfTI."""
    volume, header = _read(existing(path))
    if header.get_data_shape()[3:] != (1, 3):
        raise InputError(f"{path}: is not an ITK displacement field, which has a 3D vector at each voxel")
    vectors = np.array(np.moveaxis(volume.frames, 0, -1), np.float32, order="C")
    # As in ITK, plain vectors are stored as they are and those marked as displacements are RAS.
    if header["intent_code"] == DISPLACEMENT_INTENT:
        vectors[..., :2] *= -1
    return vectors, volume.grid


def _header(grid: Grid, dtype: np.dtype[Any], vectors: bool = False) -> Any:
    from nibabel import Nifti1Header

    header = Nifti1Header()
    header.set_data_shape((*grid.shape[::-1], *((1, 3) if vectors else ())))
    header.set_data_dtype(dtype)
    header.set_intent(VECTOR_INTENT if vectors else 0)
    header.set_xyzt_units("mm")
    header.set_sform(swap_convention(grid.affine), "scanner")
    # ITK opens a sheared sform only if there is a qform to fall back on.
    header.set_qform(swap_convention(grid.affine), "scanner")
    return header


def _label_extension(names: Mapping[str, int]) -> Any:
    # Through the package: a thread that began with the submodule would clash with one that is reading.
    from nibabel import nifti1

    table = ElementTree.Element("LabelTable")
    for name, value in names.items():
        ElementTree.SubElement(table, "Label", Key=str(value)).text = name
    return nifti1.Nifti1Extension("caret", ElementTree.tostring(table))


def _write(header: Any, parts: Iterable[Array], path: AnyPath) -> None:
    suffix = volume_suffix(Path(path))
    if suffix not in NIFTI_SUFFIXES:
        raise OutputError(f"{path}: the name must end in .nii or .nii.gz")
    with writing(path) as file:
        zipped = suffix.endswith(".gz")
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if zipped else nullcontext(file) as stream:
            header.write_to(stream)
            for part in parts:
                stream.write(np.ascontiguousarray(part, header.get_data_dtype()).data.cast("B"))
