"""Finding the DICOM files in a folder or zip, and reading their headers alone."""

import gc
import io
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from medengine.errors import InputError
from medengine.io.files import MAX_UNPACKED_BYTES, AnyPath, existing, reading

MAX_FILES = 200_000
LARGE_FILE_BYTES = 2_000_000
EMPTY_ELEMENT = bytes(8)
MAX_EMPTY_ELEMENTS = 100
FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


@dataclass(frozen=True)
class Member:
    """A file in a zip. It is read in place, so nothing is unpacked to disk."""

    archive: zipfile.ZipFile
    name: str

    def open(self, mode: str) -> Any:
        member: Any = self.archive.open(self.name)
        return io.BufferedReader(member)

    def size(self) -> int:
        return self.archive.getinfo(self.name).file_size

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.name}"


File = Path | Member


class _ZeroWatch:
    """Stops at a stretch of zeros, as an interrupted copy leaves; pydicom would parse gigabytes of them."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._empty = stream, 0
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        content: bytes = self._stream.read(size)
        if size == len(EMPTY_ELEMENT):
            self._empty = self._empty + 1 if content == EMPTY_ELEMENT else 0
        if self._empty > MAX_EMPTY_ELEMENTS:
            raise ValueError("its header runs into zeros")
        return content


@dataclass(frozen=True, eq=False)
class Header:
    file: File
    dataset: Dataset
    end: int
    """Where in the file the pixel data element starts."""
    has_pixels: bool


@contextmanager
def quiet_pydicom() -> Iterator[None]:
    """pydicom warns of each value that breaks the standard, and most hospitals' files have some.

    The cycle collector waits too: it would walk all headers read so far again and again.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def dicom_files(source: Path | Sequence[AnyPath]) -> Iterator[tuple[Sequence[File], Path | None]]:
    """The files that may belong to a source, and the slice that the user named, if any."""
    if not isinstance(source, Path):
        yield [existing(file) for file in source], None
    elif source.is_dir() or source.name.upper() == "DICOMDIR":
        yield _limited(walk(source if source.is_dir() else source.parent), source), None
    elif read_header(source) is not None:
        with reading(source.parent, "a folder"):
            beside = _limited((file for file in sorted(source.parent.iterdir()) if file.is_file()), source)
        yield beside, source
    elif source.suffix.lower() == ".zip" or zipfile.is_zipfile(source):
        with reading(source, "a zip"):
            archive = zipfile.ZipFile(source)
        with archive:
            yield _members(archive, source), None
    else:
        raise InputError(f"{source}: is not DICOM, a zip, or named .nii, .nii.gz, .nrrd, .nhdr, .mha or .mhd")


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, in a fixed order. Linked folders are entered once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {str(error.strerror).lower()}")

    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in folders if not name.startswith(".")}
        inside = Path(parent).resolve()
        folders[:] = sorted(
            name
            for target, name in targets.items()
            if target not in seen and not inside.is_relative_to(target)
        )
        seen.update(targets)
        yield from (file for name in sorted(names) if (file := Path(parent, name)).is_file())


def _limited(files: Iterable[File], source: Path) -> list[File]:
    kept: list[File] = []
    for file in files:
        if len(kept) == MAX_FILES:
            raise InputError(f"{source}: holds more than {MAX_FILES} files; give the folder of one study")
        kept.append(file)
    return kept


def _members(archive: zipfile.ZipFile, path: Path) -> list[File]:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if (size := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        limit = MAX_UNPACKED_BYTES / 1e9
        raise InputError(f"{path}: unpacks to {size / 1e9:.1f} GB, over the limit of {limit:g} GB")
    if any(entry.flag_bits & 1 for entry in entries):
        raise InputError(f"{path}: is protected by a password; unpack it first")
    return _limited((Member(archive, name) for name in sorted(entry.filename for entry in entries)), path)


def read_header(file: File) -> Header | None:
    """None for a file that is not DICOM."""
    with reading(file, "DICOM"), file.open("rb") as stream:
        start = stream.read(132)
        marked = start[128:] == b"DICM"
        if not (marked or (start[:2] in FIRST_GROUPS and start[3:4] == b"\0")):
            return None
        stream.seek(0)
        size = file.size() if isinstance(file, Member) else file.stat().st_size
        try:
            dataset = read_dataset(
                _ZeroWatch(stream) if size > LARGE_FILE_BYTES else stream, stop_before_pixels=True
            )
        except Exception:
            if marked:
                raise
            return None
        if not marked and "SOPClassUID" not in dataset:
            return None
        syntax = dataset.file_meta.TransferSyntaxUID
        deflated = syntax.is_transfer_syntax and syntax.is_deflated
        return Header(file, dataset, stream.tell(), "Rows" in dataset if deflated else bool(stream.read(1)))


def read_dataset(stream: Any, stop_before_pixels: bool = False) -> Dataset:
    """Also reads the bare data sets of older archives, which have no preamble and no transfer syntax."""
    dataset = dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    # These would keep a closed file, or a whole inflated one, alive.
    dataset.buffer = dataset.filename = None
    return dataset


def read_headers(files: Iterable[File]) -> list[Header]:
    return [header for file in files if (header := read_header(file)) is not None]


@cache
def _tag(keyword: str) -> BaseTag:
    return Tag(keyword)


def text(dataset: Dataset, keyword: str) -> str:
    """A text attribute as stored, or "". This is ten times as quick as pydicom's checked conversion."""
    element = dataset.get_item(_tag(keyword))
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """The values of a decimal or integer string; none if it is absent, empty or not numbers."""
    try:
        values = tuple(float(part) for part in text(dataset, keyword).replace(",", ".").split("\\"))
    except ValueError:
        return ()
    return values if all(abs(value) < 1e30 for value in values) else ()


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)
