"""`run_cohort`: from a call to a summary."""

import datetime
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medengine.cohort import stamps
from medengine.cohort.case_list import read_list
from medengine.cohort.entry import Entry
from medengine.cohort.executors import Executor, executor
from medengine.cohort.folder import INDEX, REVIEWS, SUMMARY, CohortFolder
from medengine.cohort.member import Member, Roster
from medengine.cohort.orders import Setup
from medengine.cohort.reviews import read_reviews
from medengine.cohort.schedule import Schedule, chains
from medengine.cohort.settings import CohortSettings
from medengine.cohort.summary import publish
from medengine.digests import digest
from medengine.engine import Engine
from medengine.errors import InputError, MedengineError, UsageError
from medengine.io.case_lists import column_name
from medengine.io.files import existing
from medengine.job import Job
from medengine.learning.progress import bar
from medengine.pipeline import Pipeline
from medengine.settings import check_keys, pick, with_config

PUBLISH_EVERY_S = 300


@dataclass(frozen=True)
class Cohort:
    folder: Path
    entries: list[Entry] = field(repr=False)
    """In the order of `summary.csv`."""
    computed: int
    """How many cases this run worked on. The others were current."""
    notes: list[str]

    @property
    def counts(self) -> Counter[str]:
        """The number of cases of each status."""
        return Counter(entry.status for entry in self.entries)


def run_cohort(
    plugin: str | type[Pipeline], /, *, plugins: Iterable[object] = (), progress: bool = True, **values: Any
) -> Cohort:
    """Run the `cases=` that are missing or stale in `out=`. Keywords are the command line's keys.

    A case that fails raises nothing. `progress=False` prints nothing.
    """

    def say(text: str) -> None:
        if progress:
            print(f"medengine: {text}", file=sys.stderr)

    settings, job, setup = _prepare(plugin, tuple(plugins), with_config(values))
    source, out = existing(settings.cases).absolute(), setup.out
    listed = _listed(source, settings, job, setup)
    with out.held():
        roster = listed or _found(source, settings, job, out)
        _check_names(roster.members, source)
        read_reviews(out.path / REVIEWS)
        work, notes = chains(roster.members, job)
        for note in (notes := roster.notes + notes):
            say(note)
        schedule = Schedule(work, job, out)

        def summarise() -> list[Entry]:
            entries = [schedule.entries.get(one.case) or Entry(one.case) for one in roster.members]
            publish(out, job.pipeline.name, roster.members, entries)
            return entries

        try:
            if schedule.ready:
                with executor(setup, settings, job.runtime, say) as workers:
                    _work(schedule, workers, len(roster.members), summarise, progress)
        except (KeyboardInterrupt, MedengineError):
            with suppress(MedengineError):
                summarise()
            raise
        return Cohort(out.path, summarise(), schedule.computed, notes)


def _prepare(
    plugin: str | type[Pipeline], plugins: tuple[object, ...], given: dict[str, Any]
) -> tuple[CohortSettings, Job, Setup]:
    engine, own = Engine(plugins=plugins), CohortSettings.describe()
    common = {key: value for key, value in given.items() if key not in own}
    check_keys(given, [*own, "plugin", *engine.describe(plugin, **common), *_slot_names(common)])
    settings, job = pick(CohortSettings, given), engine.prepare(plugin, **common)
    if job.sources:
        raise UsageError(f"{min(job.sources)}= is for one case; with cases= it is a column of the list")
    if settings.scheduler and settings.workers:
        raise UsageError("workers= is for local processes; with scheduler= the cluster sets their number")
    out = CohortFolder(settings.out.expanduser().resolve())
    return settings, job, Setup(plugin, plugins, common, digest(stamps.recipe(job)), out, Path.cwd())


def _slot_names(values: dict[str, Any]) -> list[str]:
    """The engine checks these itself."""
    return [key for key in values if key.endswith(".name")]


def _listed(source: Path, settings: CohortSettings, job: Job, setup: Setup) -> Roster | None:
    """A list is checked before the output folder is made."""
    if source.is_dir() and not (source := source / "cases.csv").is_file():
        return None
    carry = [column_name(name.strip()) for name in (settings.carry or "").split(",") if name.strip()]
    return read_list(source, job.pipeline, dict(setup.values), carry)


def _found(source: Path, settings: CohortSettings, job: Job, out: CohortFolder) -> Roster:
    from medengine.cohort.tree import find_in_folder

    if source.resolve() == out.path:
        raise UsageError(f"out={settings.out} is the folder of cases; give another")
    return find_in_folder(source, job.pipeline, out, settings.key)


def _check_names(members: list[Member], source: Path) -> None:
    taken = {SUMMARY, INDEX, REVIEWS}
    for member in members:
        if (name := member.case.casefold()) in taken:
            raise InputError(f"{source}: the case ID {member.case!r} is another case's, or a file's, in out=")
        taken.add(name)


def _work(
    schedule: Schedule, workers: Executor, total: int, summarise: Callable[[], object], shown: bool
) -> None:
    before, failed = len(schedule.entries), 0
    start = published = time.monotonic()
    with bar("cases", shown=shown) as show:
        show(0, f"{before} of {total}")
        for entry in schedule.work(workers):
            done, now = len(schedule.entries), time.monotonic()
            failed += entry.status == "failed"
            left = datetime.timedelta(seconds=round((now - start) / (done - before) * (total - done)))
            # The bar in a terminal has a clock of its own.
            text = f"{done} of {total}, {failed} failed" + ("" if sys.stderr.isatty() else f", {left} left")
            show((done - before) / (total - before), text)
            if now - published > PUBLISH_EVERY_S:
                published = now
                with suppress(InputError):
                    summarise()
