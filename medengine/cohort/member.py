"""A case as it was listed or found, before any work."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Source = Path | tuple[Path, ...]
"""A file or folder, or the files of a DICOM study."""

# A pipeline gets growth by naming an input and two settings thus.
PRIOR, DATE, PRIOR_DATE = "prior", "date", "prior_date"


@dataclass(frozen=True)
class Member:
    """Only `case` and `carried` may be written among the results: the rest may identify a patient."""

    case: str
    sources: Mapping[str, Source] = field(repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    patient: str | None = field(default=None, repr=False)
    date: datetime.date | None = field(default=None, repr=False)
    carried: Mapping[str, str] = field(default_factory=dict)
    """Text for further columns of the summary."""


@dataclass(frozen=True)
class Roster:
    members: list[Member]
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the cases were read."""
