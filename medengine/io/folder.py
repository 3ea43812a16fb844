"""Folders that appear whole or not at all, and that never replace anyone's work."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from medengine.errors import OutputError
from medengine.io.files import output_errors

MANIFEST = ".medengine.json"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_replaceable(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that holds anything but files which we wrote, unchanged, and do not now read."""
    try:
        _check(folder, inputs)
    except OSError as error:
        raise OutputError(f"{folder}: {error.strerror or error}") from error


def _check(folder: Path, inputs: Iterable[Path]) -> None:
    real = folder.resolve()
    if not (nearest := next(path for path in (real, *real.parents) if path.exists())).is_dir():
        raise OutputError(f"{nearest}: this is a file; give a folder as out=")
    if nearest != real:
        return
    if Path.cwd().is_relative_to(real) or real.is_mount():
        raise OutputError(
            f"{folder}: a result replaces its whole folder; give a new folder inside it as out="
        )
    for path in inputs:
        if path.resolve().is_relative_to(real):
            raise OutputError(f"{folder}: it holds this run's input {path.name}; give another out=")
    try:
        written = dict(json.loads((real / MANIFEST).read_bytes())["sha256"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        written = {}
    for path in real.rglob("*"):
        name = path.relative_to(real).as_posix()
        if path.is_dir() and not path.is_symlink():
            ours = any(other.startswith(f"{name}/") for other in written)
        else:
            ours = name in written or (name == MANIFEST and bool(written))
        if not ours or path.is_symlink():
            raise OutputError(f"{folder}: it holds {name}, which medengine did not write; give another out=")
        if name in written and file_sha256(path) != written[name]:
            raise OutputError(f"{folder}: {name} was changed since it was written; give another out=")


@contextmanager
def whole_folder(folder: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `folder` when the block ends without error."""
    real = folder.resolve()
    draft = real.with_name(f".{real.name[:100]}.{secrets.token_hex(4)}.partial")
    former = draft.with_suffix(".replaced")
    try:
        with output_errors(folder):
            draft.mkdir(parents=True)
            yield draft
            _seal(draft)
            check_replaceable(folder, inputs)
            if real.exists():
                shutil.copymode(real, draft)
                real.rename(former)
            draft.rename(real)
    finally:
        if former.exists() and not real.exists():
            former.rename(real)
        shutil.rmtree(former, ignore_errors=True)
        shutil.rmtree(draft, ignore_errors=True)


def _seal(draft: Path) -> None:
    """Record what was written, and have it on the disk before it gets its name."""
    files = sorted(path for path in draft.rglob("*") if path.is_file())
    hashes = {path.relative_to(draft).as_posix(): file_sha256(path) for path in files}
    (draft / MANIFEST).write_text(json.dumps({"sha256": hashes}, indent=1), encoding="utf-8")
    for path in (*files, draft / MANIFEST):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
