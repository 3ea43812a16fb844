"""Worker processes and their supervision, the same on this machine and inside a Dask worker.

Each is a fresh interpreter: a fork of a process that has used OpenMP would hang, and a spawned one would
run the user's script again. They talk over socket pairs, so nothing listens.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe

from medengine.cohort.orders import COMPUTING, LANES, WAITING, Order, Outcome
from medengine.cohort.sizing import Share
from medengine.result import Flag

START_S = 600
EXIT_S = 5
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


class Lost(Exception):
    """A process died, or was stopped, with a case in it."""

    def __init__(self, flag: Flag, *, certain: bool = False) -> None:
        self.flag = flag
        self.certain = certain
        """Whether this case was the cause."""


class Process:
    def __init__(self, setup: bytes, share: Share) -> None:
        ours, theirs = zip(*(Pipe() for _ in range(1 + LANES)), strict=True)
        handles = [end.fileno() for end in theirs]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(share.threads))
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        # With huge pages, torch spends less of a network's time on page faults.
        environment.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        if share.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = share.gpu
        command = [
            sys.executable,
            "-P",
            "-m",
            "medengine.cohort.worker",
            *map(str, [share.threads, *handles]),
        ]
        # In a group of its own, Ctrl-C reaches the run alone.
        self._child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, pass_fds=handles, process_group=0
        )
        for end in theirs:
            end.close()
        self._lifeline, *self._lanes = ours
        self._stages = [WAITING] * LANES
        with suppress(OSError):
            self._lifeline.send_bytes(setup)

    def is_alive(self) -> bool:
        return self._child.returncode is None and self._child.poll() is None

    def stop(self) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(EXIT_S)

    def run(self, lane: int, order: Order, timeout_s: float, on_compute: Callable[[], None]) -> Outcome:
        try:
            self._lanes[lane].send(order)
            answer = self._answer(lane, timeout_s, on_compute)
        except (EOFError, OSError):
            self.stop()
            raise Lost(_death(self._child.returncode)) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answer(self, lane: int, timeout_s: float, on_compute: Callable[[], None]) -> Outcome | Exception:
        connection, left_s = self._lanes[lane], timeout_s
        while True:
            stage, start = self._stages[lane], time.monotonic()
            if not connection.poll(START_S + timeout_s if stage == WAITING else max(left_s, 0)):
                others_idle = all(other == WAITING for at, other in enumerate(self._stages) if at != lane)
                self.stop()
                message = f"it was stopped while {stage}, after timeout_s={timeout_s:g}"
                raise Lost(Flag("timeout", message), certain=others_idle and stage != WAITING)
            left_s -= 0 if stage == WAITING else time.monotonic() - start
            if not isinstance(answer := connection.recv(), str):
                return answer
            self._stages[lane] = answer
            if answer == COMPUTING:
                on_compute()


def _death(status: int | None) -> Flag:
    if status == -signal.SIGKILL:
        return Flag("killed", "its worker was killed twice, most likely for lack of memory")
    cause = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
    return Flag("crashed", f"its worker crashed ({cause})")


@dataclass
class Seat:
    share: Share
    process: Process | None = None
    taken: set[int] = field(default_factory=set)


class Pool:
    """Any number of threads may call `run`. A process starts when it is first needed."""

    def __init__(self, setup: bytes, shares: Sequence[Share], timeout_s: float) -> None:
        self._setup, self._timeout_s = setup, timeout_s
        self._seats = [Seat(share) for share in shares]
        self._changed = threading.Condition()
        self._retries_waiting = 0
        self._closed = False

    def __len__(self) -> int:
        return len(self._seats)

    def run(self, order: Order, on_compute: Callable[[], None] = lambda: None) -> Outcome:
        """A case that may have died of its neighbour is tried once more, with a process to itself."""
        for alone in (False, True):
            try:
                with self._lane(alone) as (process, lane):
                    return process.run(lane, order, self._timeout_s, on_compute)
            except Lost as lost:
                flag = lost.flag
                if lost.certain:
                    break
        if self._closed:
            raise CancelledError
        return Outcome(failure=flag)

    @contextmanager
    def _lane(self, alone: bool) -> Iterator[tuple[Process, int]]:
        def emptiest() -> Seat:
            return min(self._seats, key=lambda seat: len(seat.taken))

        def has_room() -> bool:
            taken = len(emptiest().taken)
            return taken == 0 if alone else taken < LANES and not self._retries_waiting

        with self._changed:
            self._retries_waiting += alone
            self._changed.wait_for(lambda: self._closed or has_room())
            self._retries_waiting -= alone
            self._changed.notify_all()
            if self._closed:
                raise CancelledError
            seat = emptiest()
            if seat.process is None or not seat.process.is_alive():
                seat.process = Process(self._setup, seat.share)
            lanes = [lane for lane in range(LANES) if lane not in seat.taken][: LANES if alone else 1]
            seat.taken.update(lanes)
            process = seat.process
        try:
            yield process, lanes[0]
        finally:
            with self._changed:
                seat.taken.difference_update(lanes)
                self._changed.notify_all()

    def stop_idle(self) -> None:
        with self._changed:
            for seat in self._seats:
                if seat.process and (self._closed or not seat.taken):
                    seat.process.stop()
                    seat.process = None

    def close(self) -> None:
        """Stop at once, whatever is running."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self.stop_idle()
