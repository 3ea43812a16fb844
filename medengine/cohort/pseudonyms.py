"""Random names for studies, which stay the same because a key file outside the results records them."""

import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from medengine import io
from medengine.cohort.folder import CohortFolder
from medengine.errors import InputError, UsageError
from medengine.io.files import output_errors, writing

COLUMNS = ("case", "patient", "patient_id", "study_uid", "date", "folder")


class Identity(NamedTuple):
    patient_id: str
    study_uid: str
    date: str
    folder: str
    names_patient: bool
    """False where the patient ID is blank or a placeholder."""


def key_path(given: Path | None, out: CohortFolder) -> Path:
    key = (given or out.path.with_name("pseudonym-key.csv")).expanduser().resolve()
    if key.is_relative_to(out.path):
        raise UsageError(f"key={given}: the key names patients, so it must lie outside out=")
    return key


@contextmanager
def private_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path` and which only its owner can read."""
    with output_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            draft.chmod(0o600)
            draft.replace(path)


def assign(identities: Sequence[Identity], key: Path, out: CohortFolder) -> list[tuple[str, str]]:
    """The pseudonyms of each study and of its patient. New ones are added to the key, and none is dropped."""
    with output_errors(key), FileLock(key.with_name(f".{key.name}.lock")):
        rows = _read(key)
        witness = out.state / "pseudonym"
        if witness.exists() and witness.read_text(encoding="utf-8") not in {row[0] for row in rows}:
            raise InputError(f"{key}: is not the key that {out.path} was made with; give that one as key=")
        recorded = len(rows)
        names = _extend(rows, identities)
        if len(rows) > recorded:
            with private_file(key) as draft:
                io.write_table(draft, dict(zip(COLUMNS, zip(*rows, strict=True), strict=True)))
    with writing(witness) as file:
        file.write(names[0][0].encode())
    return names


def _read(key: Path) -> list[tuple[str, ...]]:
    if not key.exists():
        return []
    if tuple(table := io.read_table(key)) != COLUMNS:
        raise InputError(f"{key}: is not a key of pseudonyms, whose columns are {', '.join(COLUMNS)}")
    return list(zip(*table.values(), strict=True))


def _study(patient_id: str, study_uid: str, date: str, folder: str) -> tuple[str, ...]:
    """A study keeps its name when its files move, unless only their place tells it from others."""
    if study_uid:
        return patient_id, study_uid
    return patient_id, date, "" if patient_id and date else folder


def _extend(rows: list[tuple[str, ...]], identities: Sequence[Identity]) -> list[tuple[str, str]]:
    names = {_study(*row[2:]): (row[0], row[1]) for row in rows}
    patients = {row[2]: row[1] for row in rows}
    visits = Counter(row[1] for row in rows)
    for one in identities:
        if (study := _study(*one[:4])) not in names:
            fresh = f"p{secrets.token_hex(6)}"
            patient = patients.setdefault(one.patient_id, fresh) if one.names_patient else fresh
            visits[patient] += 1
            names[study] = f"{patient}-{visits[patient]}", patient
            rows.append((*names[study], *one[:4]))
    return [names[_study(*one[:4])] for one in identities]
