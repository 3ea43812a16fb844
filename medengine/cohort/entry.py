"""What the summary needs of a case, read from its result folder."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medengine import io
from medengine.cohort.folder import CohortFolder
from medengine.digests import digest
from medengine.errors import InputError
from medengine.io.folder import MANIFEST
from medengine.job import Job
from medengine.result import Finding, Flag

STAMP = "cohort_stamp"
MAX_ITEMS = 20


@dataclass
class Entry:
    case: str
    status: str = "pending"
    """That of the result, `review` if its files were edited, or `pending` if the run stopped before it."""
    flags: list[Flag] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    measurements: dict[str, Any] = field(default_factory=dict, repr=False)
    """Under dotted names."""
    folder: Path | None = None
    prior: str | None = None
    """The case that growth was measured against."""
    stamp: str | None = field(default=None, repr=False)
    """None for a result that the next run tries again."""
    has_report: bool = field(default=False, repr=False)
    wants_report: bool = field(default=False, repr=False)

    def is_current(self, stamp: str | None) -> bool:
        return stamp is not None and self.stamp == stamp and (self.has_report or not self.wants_report)

    def version(self) -> str:
        """Names what a reviewer saw. The letter keeps a spreadsheet from taking it for a number."""
        return "r" + digest([self.measurements, [finding.code for finding in self.findings]])[:10]


def load_entry(out: CohortFolder, case: str, job: Job, inputs: Collection[Path] = ()) -> Entry | None:
    """None unless the case has a complete result."""
    *earlier, folder = out.generations(case)
    try:
        content, (written, edited) = io.read_result(folder / "result.json"), _files(folder)
        entry = Entry(
            case,
            content["status"],
            [Flag(**flag) for flag in content["flags"]],
            [Finding(**finding) for finding in content["findings"]],
            _dotted(content["measurements"], "", {}),
            folder,
            stamp=content["provenance"].get(STAMP),
            has_report="report.html" in written,
            wants_report=job.wants_report(bool(content["flags"] or content["findings"])),
        )
    except (InputError, OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    for former in earlier:
        try:
            edited += _files(former)[1]
        except (OSError, ValueError, KeyError, TypeError):
            continue
    if unused := [file.name for file in edited if file not in {path.resolve() for path in inputs}]:
        message = f"{', '.join(unused)} was changed in the case's folder, and is not what was measured"
        entry.flags.append(Flag("edited", message))
        entry.status = "review" if entry.status == "ok" else entry.status
    return entry


def _files(folder: Path) -> tuple[Collection[str], list[Path]]:
    """The names that were written, and the files that differ now. Only newer files are hashed."""
    with (folder / MANIFEST).open("rb") as file:
        hashes, sealed = json.load(file)["sha256"], os.fstat(file.fileno()).st_mtime_ns
    newer = [name for name in hashes if os.stat(f"{folder}/{name}").st_mtime_ns > sealed]  # noqa: PTH116
    return hashes, [folder / name for name in newer if io.file_sha256(folder / name) != hashes[name]]


def _dotted(values: dict[Any, Any], prefix: str, flat: dict[str, Any]) -> dict[str, Any]:
    """A list of records, such as lesions, gives its count and its first items."""
    for key, value in values.items():
        if type(value) is dict:
            _dotted(value, f"{prefix}{key}.", flat)
        elif type(value) is list:
            if not value or type(value[0]) is dict or len(value) > MAX_ITEMS:
                flat[f"{prefix}{key}.count"] = len(value)
            _dotted(dict(enumerate(value[:MAX_ITEMS])), f"{prefix}{key}.", flat)
        else:
            flat[sys.intern(f"{prefix}{key}")] = value
    return flat
