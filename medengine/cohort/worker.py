"""A process that keeps its models loaded, and reads or writes one case while another computes."""

import ctypes
import errno
import fcntl
import gc
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from medengine.case import Case
from medengine.cohort import stamps
from medengine.cohort.entry import STAMP, load_entry
from medengine.cohort.member import PRIOR
from medengine.cohort.orders import COMPUTING, READING, WAITING, WRITING, Order, Outcome, Setup
from medengine.cohort.privacy import scrub
from medengine.digests import digest
from medengine.engine import Engine
from medengine.errors import InputError, MedengineError, OutputError, UsageError
from medengine.image import Image, Labels
from medengine.job import Job
from medengine.result import Flag

RELEASE_EVERY_S = 3
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class Worker:
    def __init__(self, setup: Setup, threads: int) -> None:
        if not setup.out.state.is_dir():
            raise UsageError(f"{setup.out.path}: a worker does not see it; all must share one file system")
        if setup.directory.is_dir():
            os.chdir(setup.directory)
        self._setup = setup
        self._engine = Engine(plugins=setup.plugins, **{"threads": threads, **setup.values})
        if digest(stamps.recipe(self._engine.prepare(setup.plugin))) != setup.recipe:
            raise UsageError("a worker has another version of medengine, of a plugin or of a model")
        self._turns = {stage: threading.Lock() for stage in (READING, COMPUTING, WRITING)}

    @contextmanager
    def _turn(self, stage: str, tell: Callable[[str], None], lock: str | None = None) -> Iterator[None]:
        """One case is in a stage at a time. Its clock does not run while it waits."""
        with self._turns[lock or stage]:
            tell(stage)
            try:
                yield
            finally:
                tell(WAITING)

    def run(self, order: Order, tell: Callable[[str], None], again: bool = False) -> Outcome:
        """Raises only what stops the whole run."""
        sources = {**order.sources, **({PRIOR: order.prior} if order.prior else {})}
        job = self._engine.prepare(self._setup.plugin, **order.settings, **sources)
        files: stamps.Files = {}
        stamp = None

        def clean(message: str) -> str:
            paths = {key: [path] for key, path in sources.items() if isinstance(path, Path)}
            known = {key: [*paths.get(key, ()), *files.get(key, ())] for key in (*sources, *files)}
            return scrub(message, order.case, known | {"out": [self._setup.out.path]}, order.private)

        try:
            # A prior that the user gave may be a scan, which is measured as it is read.
            with self._turn(READING, tell, COMPUTING if PRIOR in order.sources else None):
                files = stamps.watched(job, order.sources)
                stamp = stamps.full_stamp([stamps.recipe(job), order.prior_stamp], files, order.sources)
                if (entry := load_entry(self._setup.out, order.case, job)) and entry.is_current(stamp):
                    return Outcome(stamp, kept=True)
                case = _renamed(job.read(), order.case)
                _check_distinct(case, order)
            self._finish(job, case, order.case, stamp, clean, tell)
        except Exception as error:
            if full := next((one for one in _causes(error) if getattr(one, "errno", 0) in NO_SPACE), None):
                raise OutputError(f"{self._setup.out.path}: cannot be written: {full.args[-1]}") from None
            # Two lanes that load one library at the same moment can meet it half loaded.
            if _failed_import(error) and not again:
                return self.run(order, tell, again=True)
            code, message = _reason(error)
            return Outcome(stamp if _will_recur(error) else None, Flag(code, clean(message)))
        return Outcome(stamp)

    def _finish(
        self,
        job: Job,
        case: Case,
        name: str,
        stamp: str,
        clean: Callable[[str], str],
        tell: Callable[[str], None],
    ) -> None:
        with self._turn(COMPUTING, tell):
            result = job.compute(case)
        result.flags = [replace(flag, message=clean(flag.message)) for flag in result.flags]
        result.provenance[STAMP] = stamp
        with self._turn(WRITING, tell):
            job.write(result, self._setup.out.place(name, job.input_paths()))


def _renamed(case: Case, name: str) -> Case:
    """Whatever a plugin says of an image then names the case, and not the path."""
    for key, value in case.inputs.items():
        if isinstance(value, Image):
            case.inputs[key] = replace(value, source=replace(value.source, name=f"{name} ({key})"))
    return case


def _check_distinct(case: Case, order: Order) -> None:
    """A study with one unnamed series would fill every role with it."""
    takers: dict[object, str] = {}
    for key, source in order.sources.items():
        if isinstance(image := case.inputs.get(key), Image) and not isinstance(image, Labels):
            first = takers.setdefault((source, image.source.sha256), key)
            if first != key:
                raise InputError(f"{order.case}: {first} and {key} would be the same series")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _failed_import(error: Exception) -> bool:
    return any(isinstance(one, ImportError) or "partially initialized" in str(one) for one in _causes(error))


def _will_recur(error: Exception) -> bool:
    """Whether the fault is the input's own, and not the machine's or the program's."""
    passing = any(isinstance(one, MemoryError) or getattr(one, "errno", None) for one in _causes(error))
    return isinstance(error, InputError) and not passing and not _failed_import(error)


def _reason(error: Exception) -> tuple[str, str]:
    if any(isinstance(cause, MemoryError) for cause in _causes(error)):
        return "out_of_memory", "it does not fit in the memory available"
    if isinstance(error, MedengineError):
        return "bad_input" if isinstance(error, InputError | UsageError) else "error", str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return "error", f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"


def _release_memory() -> None:
    """A plugin may leave scans in reference cycles, and glibc keeps what is freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _serve(lane: Connection, worker: Worker | MedengineError, finished: threading.Event) -> None:
    try:
        while True:
            order = lane.recv()
            try:
                lane.send(worker.run(order, lane.send) if isinstance(worker, Worker) else worker)
            except MedengineError as error:
                lane.send(error)
            finished.set()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main(threads: int, *handles: int) -> None:
    for handle in handles:
        os.set_inheritable(handle, False)
    connections: list[Connection] = [Connection(handle) for handle in handles]
    lifeline, *lanes = connections
    worker: Worker | MedengineError
    try:
        worker = Worker(pickle.loads(lifeline.recv_bytes()), threads)
    except EOFError:
        return
    except Exception as error:
        worker = error if isinstance(error, MedengineError) else UsageError(f"a worker cannot start: {error}")
    # When the lifeline closes, Linux now ends this process by SIGIO, even if it hangs in native code.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    finished = threading.Event()
    for lane in lanes:
        threading.Thread(target=_serve, args=(lane, worker, finished), daemon=True).start()
    # Nothing more is sent, so this ends when the parent has gone, however it went.
    while not lifeline.poll(RELEASE_EVERY_S):
        if finished.is_set():
            finished.clear()
            _release_memory()
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
