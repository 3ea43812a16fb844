"""What passes between the run and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medengine.cohort.folder import CohortFolder
from medengine.cohort.member import Source
from medengine.pipeline import Pipeline
from medengine.result import Flag

LANES = 2
"""The cases in one process at a time: while one computes, the other is written or read."""
WAITING, READING, COMPUTING, WRITING = "waiting", "reading", "computing", "writing"


@dataclass(frozen=True)
class Setup:
    """What all cases share."""

    plugin: str | type[Pipeline]
    plugins: tuple[object, ...]
    values: Mapping[str, Any]
    recipe: str
    """The digest of versions, settings and models, which each worker must arrive at too."""
    out: CohortFolder
    directory: Path
    """What relative paths in the settings start from."""


@dataclass(frozen=True)
class Order:
    case: str
    sources: Mapping[str, Source] = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    private: tuple[str, ...] = field(default=(), repr=False)
    """Text that no message may hold."""
    prior: Path | None = None
    prior_stamp: str | None = None


@dataclass(frozen=True)
class Outcome:
    stamp: str | None = None
    failure: Flag | None = None
    """Why the worker wrote no result. The run writes the failed one, since the worker may be dead."""
    kept: bool = False
    """The result that was there is current."""
