"""Each case is read, checked and prepared once. The arrays stay on disk, so a cohort may exceed memory."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from medengine import digests, io
from medengine.errors import CaseFailed, InputError
from medengine.grid import Array
from medengine.io.files import listed, reading
from medengine.learning.truth import read_raters, vote

if TYPE_CHECKING:
    from medengine.job import Job
    from medengine.learning.examples import Example
    from medengine.learning.recipe import Recipe

DIGEST_LENGTH = 20


@dataclass(frozen=True, eq=False)
class Prepared(Mapping[str, Array]):
    """The arrays that `Recipe.prepare` returned, mapped from disk. Writing to one changes only that copy."""

    example: Example
    folder: Path
    scan: str
    """A hash of the case's image files."""
    identities: tuple[str, ...]
    """Two cases that share one of these are of one patient."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, name: str) -> Array:
        try:
            return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="c"))
        except FileNotFoundError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (file.stem for file in sorted(self.folder.glob("*.npy")))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def digest(value: Any) -> str:
    return digests.digest(value, DIGEST_LENGTH)


def content(path: Path) -> list[str]:
    """The hashes of a file, or of those in a folder, whatever their names."""
    with reading(path, "a file"):
        files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
        return sorted(io.file_sha256(file) for file in files)


def scan_digest(example: Example, recipe: Recipe) -> str:
    return digest([content(example.paths[key]) for key in recipe.inputs if key in example.paths])


def prepare_all(examples: Iterable[Example], recipe: Recipe, job: Job, cache: Path) -> Sequence[Prepared]:
    """Prepare every case, and refuse all that cannot be used in one message."""
    fingerprint = job.fingerprint()
    reader = job.options.model_dump(include={"label", "hu_offset", "series"})
    method = [recipe.name, recipe.preparation(), fingerprint["versions"], fingerprint["methods"], reader]
    prepared, faults = [], []
    for example in examples:
        try:
            prepared.append(_prepare(example, recipe, job, cache, method))
        except (InputError, CaseFailed) as error:
            faults.append(f"case {example.case}: {error}")
    if faults:
        raise InputError(listed(faults, "; "))
    return prepared


def _prepare(example: Example, recipe: Recipe, job: Job, cache: Path, method: Any) -> Prepared:
    scan = scan_digest(example, recipe)
    labels = {key: content(path) for key, path in example.paths.items() if key not in recipe.inputs}
    values = {key: value for key, value in example.values.items() if key != "split"}
    folder = cache / digest([method, scan, sorted(example.paths), labels, example.codes, values])
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            _store(example, recipe, job, folder)
    stated = [f"patient {example.values['patient']}"] if "patient" in example.values else []
    in_headers = json.loads((folder / "identities.json").read_bytes())
    # Anonymised exports often give everyone one patient ID, so the list's own column overrides the headers.
    return Prepared(example, folder, scan, (scan, *(stated or in_headers)))


def _store(example: Example, recipe: Recipe, job: Job, folder: Path) -> None:
    case = job.with_inputs(
        **{key: example.paths[key] for key in recipe.inputs if key in example.paths}
    ).read()
    patients = {image.source.patient_id for image in case.inputs.values() if image.source.patient_id}
    raters = read_raters(example, recipe, case.inputs, job.options.label)
    case.inputs.update({column: vote(labels) for column, labels in raters.items()})
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    arrays = recipe.prepare(case, example)
    draft.mkdir()
    for name, array in arrays.items():
        np.save(draft / f"{name}.npy", np.asarray(array, order="C"), allow_pickle=False)
    (draft / "identities.json").write_text(json.dumps([digest(patient) for patient in patients]))
    draft.rename(folder)
