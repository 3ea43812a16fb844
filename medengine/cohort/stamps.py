"""Digests of all that decides a case's result. When one differs from the recorded one, the case is stale.

The quick stamp takes files by their size and times, and the full stamp by their content. Both cover dates.
Neither can be searched for a date by someone who lacks the files, as a hash of the dates alone could.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from medengine.cohort.member import Source
from medengine.digests import digest
from medengine.errors import MedengineError
from medengine.io.companions import files_of
from medengine.job import Job
from medengine.pipeline import FileInput

Files = Mapping[str, list[Path]]


def recipe(job: Job) -> list[Any]:
    """The fingerprint, and the settings that it leaves out for privacy."""
    fields = type(job.settings).model_fields
    hidden = {name: value for name, value in job.settings if fields[name].exclude}
    return [job.pipeline.name, job.fingerprint(), hidden, job.options.series]


def watched(job: Job, sources: Mapping[str, Source]) -> Files:
    """The files behind each input, and behind each setting that is a path. A model gives its own hash."""
    pipeline = job.pipeline
    try:
        paths = {**pipeline.implied_inputs(sources), **sources}
    except MedengineError:
        paths = dict(sources)
    owners = {"": job.settings} | {f"{slot}.": method.settings for slot, method in job.methods.items()}
    for prefix, settings in owners.items():
        own = vars(settings).items()
        paths |= {prefix + key: value for key, value in own if isinstance(value, Path) and key != "model"}
    files = {}
    for key, source in paths.items():
        image = key in pipeline.inputs and not isinstance(pipeline.inputs[key], FileInput)
        try:
            files[key] = files_of(Path(source) if isinstance(source, str) else source, image=image)
        except (OSError, MedengineError):
            files[key] = [Path(source)]
    return files


def glance(files: Iterable[Path]) -> list[Any]:
    """The time of the last status change tells of a file that was replaced with its old date kept."""
    seen: list[Any] = []
    for file in files:
        try:
            status = file.stat()
            seen.append((os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            seen.append(None)
    return seen


def quick_stamp(basis: Any, files: Files) -> str:
    return digest([basis, {key: glance(paths) for key, paths in files.items()}])


def full_stamp(basis: Any, files: Files, sources: Mapping[str, Source]) -> str:
    """Inputs may move. Names count only where they choose: a mask in a folder, or one slice of several."""
    contents = {file: _content(file) for file in {file for paths in files.values() for file in paths}}
    parts = {}
    for key, paths in files.items():
        source = sources.get(key)
        named = isinstance(source, Path) and source.is_dir()
        parts[key] = [(contents[file], file.name if named else file == source) for file in paths]
    return digest([basis, parts])


def _content(file: Path) -> str | None:
    """Salted, so that it cannot be had from the hashes in a result's provenance."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, lambda: hashlib.sha256(b"stamp")).hexdigest()
    except OSError:
        return None
