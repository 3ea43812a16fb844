"""Where orders go: to a pool on this machine, or to a pool inside each worker of a Dask cluster."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace

import cloudpickle

from medengine.cohort.orders import LANES, Order, Outcome, Setup
from medengine.cohort.pool import Pool
from medengine.cohort.settings import CohortSettings
from medengine.cohort.sizing import Machine
from medengine.errors import UsageError
from medengine.result import Flag
from medengine.runtime import Runtime

DASK_BACKLOG = 4096
CONNECT_S = 10
IDLE_S = 120


@dataclass(frozen=True)
class Executor:
    submit: Callable[[Order], Future[Outcome]]
    backlog: int
    """How many orders it should hold at most."""
    result: Callable[[Future[Outcome]], Outcome] = Future.result


@dataclass(frozen=True)
class PoolPlan:
    setup: bytes = field(repr=False)
    settings: CohortSettings
    runtime: Runtime
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def machine(self) -> Machine:
        return Machine.here(self.runtime.device)

    def pool(self, machine: Machine) -> Pool:
        threads = self.runtime.threads if "threads" in self.runtime.model_fields_set else None
        shares = machine.shares(self.settings.worker_memory_gb, self.settings.workers, threads)
        return Pool(self.setup, shares, self.settings.timeout_s)


def executor(
    setup: Setup, settings: CohortSettings, runtime: Runtime, say: Callable[[str], None]
) -> AbstractContextManager[Executor]:
    plan = PoolPlan(cloudpickle.dumps(setup), settings, runtime)
    return _cluster(plan, settings.scheduler, say) if settings.scheduler else _local(plan)


@contextmanager
def _local(plan: PoolPlan) -> Iterator[Executor]:
    pool = plan.pool(plan.machine())
    with ThreadPoolExecutor(LANES * len(pool)) as threads:
        try:
            yield Executor(lambda order: threads.submit(pool.run, order), 2 * LANES * len(pool))
        finally:
            pool.close()


@contextmanager
def _cluster(plan: PoolPlan, address: str, say: Callable[[str], None]) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise UsageError("scheduler= needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"scheduler={address}: no Dask scheduler answers ({error})") from None

    tasks = client.get_executor(pure=False)
    lost = UsageError(f"scheduler={address}: the connection was lost; run again to go on")

    def submit(order: Order) -> Future[Outcome]:
        if client.status != "running":
            raise lost
        return tasks.submit(run_on_dask_worker, plan, order)

    def result(future: Future[Outcome]) -> Outcome:
        if future.cancelled():
            raise lost
        try:
            return future.result()
        except distributed.KilledWorker:
            return Outcome(failure=Flag("killed", "each Dask worker that took it died"))

    with client:
        if not client.nthreads():
            say(f"waiting for workers to join {address}")
        try:
            yield Executor(submit, DASK_BACKLOG, result)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    tasks.shutdown(wait=False)
                    client.run(_close, plan, on_error="ignore")


_pools: dict[str, Pool] = {}
_idle_timers: dict[str, threading.Timer] = {}
_pools_lock = threading.Lock()


def run_on_dask_worker(plan: PoolPlan, order: Order) -> Outcome:
    """A task gives up its thread once it computes, so the next one starts and reads meanwhile."""
    import distributed

    with _pools_lock:
        if plan.run not in _pools:
            worker, machine = distributed.get_worker(), plan.machine()
            memory_gb = min(machine.memory_gb, (worker.memory_manager.memory_limit or float("inf")) / 1e9)
            _pools[plan.run] = plan.pool(replace(machine, cores=worker.state.nthreads, memory_gb=memory_gb))
        pool = _pools[plan.run]
    try:
        return pool.run(order, functools.cache(distributed.secede))
    finally:
        # A run that was killed cannot close its pools.
        with _pools_lock:
            if earlier := _idle_timers.get(plan.run):
                earlier.cancel()
            timer = _idle_timers[plan.run] = threading.Timer(IDLE_S, pool.stop_idle)
            timer.daemon = True
            timer.start()


def _close(plan: PoolPlan) -> None:
    """A closed pool stays on record, to turn away the tasks that are still on their way."""
    with _pools_lock:
        _pools.setdefault(plan.run, Pool(b"", [], 0)).close()
