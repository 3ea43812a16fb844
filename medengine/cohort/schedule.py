"""Which cases need work, in which order, and what becomes of each outcome."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from medengine.cohort import stamps
from medengine.cohort.entry import STAMP, Entry, load_entry
from medengine.cohort.executors import Executor
from medengine.cohort.folder import CohortFolder
from medengine.cohort.member import PRIOR, PRIOR_DATE, Member
from medengine.cohort.orders import Order, Outcome
from medengine.digests import digest
from medengine.errors import OutputError
from medengine.job import Job
from medengine.result import Flag, Result

Chain = list[Member]
"""One patient's cases by date. Each waits for those before it."""


@dataclass(frozen=True)
class Step:
    chain: Chain
    at: int
    order: Order
    quick_stamp: str
    prior: str | None
    files: list[Path]
    """All that the inputs stand for."""

    def inputs(self) -> list[Path]:
        return [source for source in self.order.sources.values() if isinstance(source, Path)]


def chains(members: list[Member], job: Job) -> tuple[list[Chain], list[str]]:
    """The longest first, since their cases cannot run side by side. Also notes for the user."""
    patients = defaultdict(list)
    for member in members:
        linked = member.patient and PRIOR in job.pipeline.inputs
        patients[("patient", member.patient) if linked else ("case", member.case)].append(member)
    found, undated = [], 0
    for own in patients.values():
        lone = [[member] for member in own if member.date is None]
        undated += len(lone) if len(own) > 1 else 0
        found += [*lone, sorted((member for member in own if member.date), key=lambda one: str(one.date))]
    notes = [f"{undated} repeat scan(s) have no date, and so give no growth"] if undated else []
    return sorted(filter(None, found), key=len, reverse=True), notes


class Schedule:
    """On creation it takes in every result that is plainly current, without starting a worker."""

    def __init__(self, chains: list[Chain], job: Job, out: CohortFolder) -> None:
        self._job, self._out = job, out
        self._recipe, self._checked = digest(stamps.recipe(job)), out.checked_inputs()
        self.entries: dict[str, Entry] = {}
        self.computed = 0
        self.ready = deque(step for chain in chains if (step := self._next_step(chain, 0)))

    def work(self, executor: Executor) -> Iterator[Entry]:
        """Yields each case as it ends."""
        running: dict[Future[Outcome], Step] = {}
        while self.ready or running:
            while self.ready and len(running) < executor.backlog:
                step = self.ready.popleft()
                running[executor.submit(step.order)] = step
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step = running.pop(future)
                entry = self._accept(step, executor.result(future))
                if following := self._next_step(step.chain, step.at + 1):
                    self.ready.appendleft(following)
                yield entry

    def _next_step(self, chain: Chain, start: int) -> Step | None:
        for at in range(start, len(chain)):
            step = self._step(chain, at)
            stamp = self._checked.get(step.quick_stamp)
            entry = load_entry(self._out, step.order.case, self._job, step.files) if stamp else None
            if entry is None or not entry.is_current(stamp):
                return step
            self._enter(entry, step)
        return None

    def _step(self, chain: Chain, at: int) -> Step:
        member, settings, prior = chain[at], dict(chain[at].settings), None
        usable = (one for one in reversed(chain[:at]) if self.entries[one.case].status != "failed")
        earlier = next((one for one in usable if one.date != member.date), None)
        if earlier and PRIOR not in member.sources:
            prior = self.entries[earlier.case]
            if PRIOR_DATE in self._job.pipeline.Settings.model_fields:
                settings[PRIOR_DATE] = earlier.date
        private = tuple(text for text in [member.patient] if text and text not in member.case)
        folder, stamp = (prior.folder, prior.stamp) if prior else (None, None)
        order = Order(member.case, member.sources, settings, private, folder, stamp)
        files = stamps.watched(self._job, member.sources)
        quick = stamps.quick_stamp([self._recipe, settings, stamp], files)
        return Step(
            chain, at, order, quick, prior.case if prior else None, [*itertools.chain(*files.values())]
        )

    def _accept(self, step: Step, outcome: Outcome) -> Entry:
        case, failure = step.order.case, outcome.failure
        self.computed += not outcome.kept
        if failure and not self._write_failure(step, failure, outcome.stamp):
            return self._enter(Entry(case, "failed", [failure]), step)
        if outcome.stamp:
            self._out.note_checked(step.quick_stamp, outcome.stamp)
        if (entry := load_entry(self._out, case, self._job, step.files)) is None:
            entry = Entry(case, "failed", [Flag("error", "its result was written, but cannot be read")])
        return self._enter(entry, step)

    def _write_failure(self, step: Step, failure: Flag, stamp: str | None) -> bool:
        """A drive that is not mounted today must not cost the results that were made from it."""
        case, job = step.order.case, self._job
        if not all(map(_is_there, step.inputs())):
            earlier = load_entry(self._out, case, job)
            if earlier and earlier.status != "failed":
                return False
        try:
            folder = self._out.place(case, step.inputs())
        except OutputError:
            return False
        provenance = {"versions": job.fingerprint()["versions"], STAMP: stamp}
        job.write(Result(job.pipeline.name, flags=[failure], provenance=provenance, failed=True), folder)
        return True

    def _enter(self, entry: Entry, step: Step) -> Entry:
        entry.prior = None if entry.status == "failed" else step.prior
        self.entries[entry.case] = entry
        return entry


def _is_there(path: Path) -> bool:
    with suppress(OSError):
        return path.exists()
    return False
