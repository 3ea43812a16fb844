"""What all readers and writers share: size limits, one-line errors and writes that are whole or absent."""

import math
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from medengine.errors import InputError, MedengineError, OutputError

AnyPath = str | os.PathLike[str]

MAX_VOXELS = 2_000_000_000
MAX_UNPACKED_BYTES = 20_000_000_000
MAX_TEXT_BYTES = 100_000_000
MAX_LISTED = 20


def existing(path: AnyPath) -> Path:
    """The path of a file or folder that is there."""
    with reading(path, "a file"):
        found = Path(path).expanduser()
        if not os.fspath(path) or not found.exists():
            raise InputError(f"{os.fspath(path) or 'an empty path'}: no such file or folder")
        if not (found.is_file() or found.is_dir()):
            raise InputError(f"{path}: is neither a regular file nor a folder")
    return found


def check_voxel_count(shape: Sequence[int], name: object) -> None:
    sizes = " x ".join(str(size) for size in shape)
    if min(shape) < 1:
        raise InputError(f"{name}: the header gives an impossible size, {sizes}")
    if math.prod(int(size) for size in shape) > MAX_VOXELS:
        raise InputError(f"{name}: {sizes} voxels is over the limit of {MAX_VOXELS / 1e9:g} G voxels")


def listed(items: Sequence[object], separator: str = ", ") -> str:
    """Items for a one-line message."""
    more = [f"and {len(items) - MAX_LISTED} more"] if len(items) > MAX_LISTED else []
    return separator.join([*(" ".join(str(item).split()) for item in items[:MAX_LISTED]), *more])


@contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Turns whatever a library raises about a bad file into one line. The libraries share no error type."""
    try:
        yield
    except MedengineError:
        raise
    except MemoryError:
        raise InputError(f"{name}: its contents do not fit in the memory available") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror.lower()}") from error
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[:200]
        raise InputError(f"{name}: is truncated, corrupt or not {kind} ({cause})") from error


def read_text(path: AnyPath) -> str:
    file = existing(path)
    with reading(path, "text"):
        if file.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file")
        try:
            return file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8 (in Excel: CSV UTF-8)") from None


@contextmanager
def output_errors(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.part")
    try:
        with output_errors(path):
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()
