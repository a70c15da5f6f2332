"""Run a sweep's points on a Dask cluster, one at a time on each machine."""

import asyncio
import contextlib
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchbook._core.errors import BadInput, missing_extra
from benchbook._core.records import PointRecord, now
from benchbook._measure import imports
from benchbook._measure.sweep.point import (
    Environment,
    FinishedJob,
    Job,
    Outcome,
    current_environment,
    run_point,
)
from benchbook._process import system

try:
    import dask.config
    import distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(missing_extra("distributed"), name="distributed") from error

#: The seconds in which a scheduler must answer.
CONNECT_TIMEOUT_S = 5.0
_WAIT_FOR_WORKERS_S = 30
_WAIT_FOR_RESULT_S = 5
_POLL_S = 0.05
_LOCK_POLL_S = 0.2
_ATTEMPTS = 3
# A nanny sets this outside its configuration. It would give every process the same hash order.
_DASKS_HASH_SEED = "6640"


class NoCluster(BadInput, ConnectionError):
    """The address that was given leads to no scheduler, or to one with no workers."""


class _Task(NamedTuple):
    """A job that has been sent to a Dask worker."""

    job: Job
    worker_address: str
    environment: Environment
    future: Any


class Cluster:
    """Hands out points itself, because Dask counts resources by worker, not by machine."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._client = _connect(address)
        #: Each Dask worker's environment, by the worker's address.
        self._workers: dict[str, Environment] = {}
        try:
            self._wait_for_workers()
        except BaseException:
            self.close()
            raise
        by_identity = {environment.identity: environment for environment in self._workers.values()}
        self.environments = list(by_identity.values())

    def close(self) -> None:
        self._client.close()

    def digests(self, environment: Environment, sources: Iterable[str]) -> dict[str, str]:
        """The sources' digests, from any worker that has the given environment."""
        sources = list(sources)
        for address, workers_environment in self._workers.items():
            if workers_environment.identity != environment.identity:
                continue
            with contextlib.suppress(OSError):  # The worker has just gone.
                replies = self._client.run(imports.digests, sources, workers=[address])
                return dict(replies[address])
        return dict.fromkeys(sources, "unknown")

    def run(self, jobs: Iterable[Job]) -> Generator[FinishedJob]:
        """Yield each job as it finishes. A job whose worker is lost is sent to another."""
        remaining_jobs = iter(jobs)
        waiting: deque[Job] = deque()
        running: dict[str, _Task] = {}  # By host.
        losses: Counter[int] = Counter()
        while True:
            next_job = None if waiting else next(remaining_jobs, None)
            if next_job:
                waiting.append(next_job)
            if not waiting and not running:
                return

            self._wait_for_workers()
            idle_worker = self._worker_outside(busy_hosts=running)
            if waiting and idle_worker:
                task = self._submit(waiting.popleft(), idle_worker)
                running[task.environment.host] = task
                continue

            time.sleep(_POLL_S)
            for task in [task for task in running.values() if self._has_ended(task)]:
                del running[task.environment.host]
                finished = self._result(task)
                if finished:
                    yield finished
                    continue
                losses[task.job.index] += 1
                if losses[task.job.index] < _ATTEMPTS:
                    waiting.appendleft(task.job)
                else:
                    yield _given_up(task)

    def _worker_outside(self, busy_hosts: Container[str]) -> str | None:
        """The address of a worker on none of these hosts, if there is one."""
        for address, environment in self._workers.items():
            if environment.host not in busy_hosts:
                return address
        return None

    def _submit(self, job: Job, worker_address: str) -> _Task:
        future = self._client.submit(_run_on_worker, job, workers=[worker_address], pure=False)
        return _Task(job, worker_address, self._workers[worker_address], future)

    def _has_ended(self, task: _Task) -> bool:
        return task.worker_address not in self._workers or task.future.done()

    def _result(self, task: _Task) -> FinishedJob | None:
        """What the task returned, or None if its worker was lost first."""
        while task.worker_address in self._workers:
            try:
                environment, outcome = task.future.result(timeout=_WAIT_FOR_RESULT_S)
                return FinishedJob(task.job, environment, outcome)
            except TimeoutError:
                self._wait_for_workers()
            except (distributed.KilledWorker, distributed.CancelledError):
                break
        task.future.cancel()
        return None

    def _wait_for_workers(self) -> None:
        """Bring the list of workers up to date, and wait a while if there are none."""
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_S
        self._update_workers()
        while not self._workers:
            if time.monotonic() > deadline:
                raise NoCluster(
                    f"the Dask scheduler has had no workers for {_WAIT_FOR_WORKERS_S} s; "
                    f"start one on each machine with 'dask worker {self._address}'"
                )
            time.sleep(_POLL_S)
            self._update_workers()

    def _update_workers(self) -> None:
        try:
            addresses = set(self._client.nthreads())
        except (OSError, AttributeError, RuntimeError) as error:
            raise ConnectionError(f"lost the Dask scheduler at {self._address}") from error
        for address in self._workers.keys() - addresses:
            del self._workers[address]
        for address in addresses - self._workers.keys():
            try:
                self._workers |= self._client.run(current_environment, workers=[address])
            except OSError:
                continue  # It has just gone.
            except ImportError as error:
                raise BadInput(f"install benchbook on the worker {address}") from error


def _connect(address: str) -> Any:
    """A Dask client of the scheduler at this address."""
    try:
        with ThreadPoolExecutor() as thread:  # A notebook's own thread has an event loop.
            thread.submit(asyncio.run, _require_scheduler(address)).result()
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except Exception as error:  # Whatever answers there may send anything.
        cause = str(error) or "no answer"
        raise NoCluster(
            f"cannot reach a Dask scheduler at {address}: {cause}. "
            "Start one with 'dask scheduler', and pass the address that it prints"
        ) from None


async def _require_scheduler(address: str) -> None:
    """Ask what is at the address, since a client would wait for ever on a port that is silent."""
    security = distributed.Security().get_connection_args("client")
    async with (
        asyncio.timeout(CONNECT_TIMEOUT_S),
        distributed.rpc(address, connection_args=security) as peer,
    ):
        identity = await peer.identity()
    if identity["type"] != "Scheduler":
        raise ValueError(f"that is a {identity['type']}")


def _given_up(task: _Task) -> FinishedJob:
    record = PointRecord(
        task.job.point,
        status="killed",
        machine=task.environment.machine,
        measured_at=now(),
        message=f"its Dask worker was lost {_ATTEMPTS} times",
    )
    return FinishedJob(task.job, task.environment, Outcome(record, sources={}))


# The rest runs in the Dask workers.


def _run_on_worker(job: Job) -> tuple[Environment, Outcome]:
    worker: Any = distributed.get_worker()
    task_key = worker.get_current_task()

    def is_abandoned() -> bool:
        task = worker.state.tasks.get(task_key)
        return task is None or task.state == "cancelled"

    with _machine_lock(is_abandoned):
        environment = current_environment()
        removed_variables = dict.fromkeys(_dasks_tuning_variables())
        outcome = run_point(job, environment.machine, removed_variables, is_abandoned)
    return environment, outcome


def _dasks_tuning_variables() -> list[str]:
    """The variables with which Dask tunes its own workers, and that a point must not inherit."""
    tuning = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    # The point's process is given thread counts of its own.
    names = [name for name in tuning if not name.endswith("_NUM_THREADS")]
    if os.environ.get("PYTHONHASHSEED") == _DASKS_HASH_SEED:
        names.append("PYTHONHASHSEED")
    return names


@contextlib.contextmanager
def _machine_lock(is_abandoned: Callable[[], bool]) -> Iterator[None]:
    """Keep out other sweeps that share the cluster."""
    while True:
        try:
            lock = system.lock_machine()
            break
        except BlockingIOError:
            if is_abandoned():
                raise
            time.sleep(_LOCK_POLL_S)
    try:
        yield
    finally:
        os.close(lock)
