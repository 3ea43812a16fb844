"""What a pipeline returns, and what `result.json` holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from medengine.settings import flatten

if TYPE_CHECKING:
    from medengine.grid import Array
    from medengine.image import Image
    from medengine.report import Section

    Table = Mapping[str, Sequence[Any] | Array]
    """Columns by name."""

SCHEMA = 1
SIGNIFICANT_DIGITS = 7


@dataclass(frozen=True)
class Flag:
    """A quality check that tripped: a person should look before the numbers are used."""

    code: str
    message: str


@dataclass(frozen=True)
class Finding:
    """Something about the patient."""

    code: str
    where: str
    message: str


@dataclass(frozen=True)
class Missing:
    """Stands where a value could not be measured. It becomes null, with its reason under `missing`."""

    reason: str


@dataclass
class Result:
    """One case's outcome. Put `Missing(reason)` wherever a measurement or landmark is unknown."""

    plugin: str = ""
    measurements: dict[str, Any] = field(default_factory=dict)
    landmarks: dict[str, Any] = field(default_factory=dict)
    flags: list[Flag] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    failed: bool = False
    tables: dict[str, Table] = field(default_factory=dict, repr=False)
    """Each is written as NAME.csv."""
    images: dict[str, Image] = field(default_factory=dict, repr=False)
    """Each is written as NAME.nii.gz."""
    files: dict[str, Callable[[Path], None]] = field(default_factory=dict, repr=False)
    """Further files: a name, and a function that writes it to the path it is given."""
    summary: Table | None = field(default=None, repr=False)
    """The short table for the terminal and the top of the report; by default every measurement."""
    report: Callable[[], Iterable[Section]] | None = field(default=None, repr=False)
    """Makes the plugin's part of the report. It is called only when a report is written."""
    folder: Path | None = None
    """Where the result was written."""

    def __post_init__(self) -> None:
        self.settle()

    def settle(self) -> None:
        """Turn the values into plain JSON types and move the reasons for nulls to `missing`."""
        self.measurements = plain(self.measurements, "measurements", self.missing)
        self.landmarks = plain(self.landmarks, "landmarks", self.missing)

    @property
    def status(self) -> Literal["ok", "review", "failed"]:
        return "failed" if self.failed else "review" if self.flags else "ok"

    def summary_table(self) -> Table:
        values = flatten(self.measurements)
        return self.summary or {"measurement": list(values), "value": list(values.values())}

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return {
            "schema": SCHEMA,
            "plugin": self.plugin,
            "status": self.status,
            "flags": [asdict(flag) for flag in self.flags],
            "findings": [asdict(finding) for finding in self.findings],
            "measurements": self.measurements,
            "landmarks": self.landmarks,
            "missing": self.missing,
            "provenance": plain(self.provenance, "provenance", {}),
        }


def plain(value: Any, path: str, missing: dict[str, str]) -> Any:
    """`value` in JSON's types. Each null's reason is recorded in `missing` under its dotted path."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Missing):
        missing[path] = value.reason
        return None
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        missing.setdefault(path, "the method returned no value")
        return None
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    if isinstance(value, Mapping):
        return {str(key): plain(item, f"{path}.{key}", missing) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, f"{path}.{index}", missing) for index, item in enumerate(value)]
    return value
