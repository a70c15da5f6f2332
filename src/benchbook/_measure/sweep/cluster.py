"""Run a sweep's points on a Dask cluster, one at a time on each machine."""

import asyncio
import contextlib
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchbook._core.errors import missing_extra
from benchbook._core.records import PointRecord, now
from benchbook._measure import imports
from benchbook._measure.sweep.point import Job, Outcome, Setting, run_point, setting
from benchbook._process import system

try:
    import dask.config
    import distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(missing_extra("distributed"), name="distributed") from error

_CONNECT_S, _WORKERS_S, _POLL_S, _ATTEMPTS = 5, 30, 0.05, 3
# A nanny sets this outside its configuration. It would give every process the same hash order.
_DASKS_HASH_SEED = "6640"


class Cluster:
    """Hands out points itself, because Dask counts resources by worker, not by machine."""

    def __init__(self, address: str) -> None:
        self._address = address
        try:
            with ThreadPoolExecutor() as thread:  # A notebook's own thread has an event loop.
                thread.submit(asyncio.run, _greet(address)).result()
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_S, set_as_default=False
            )
        except Exception as error:  # Whatever answers there may send anything.
            raise ConnectionError(
                f"cannot reach a Dask scheduler at {address}: {str(error) or 'no answer'}. "
                "Start one with 'dask scheduler', and pass the address that it prints"
            ) from None
        self._workers: dict[str, Setting] = {}
        try:
            self._await_workers()
        except BaseException:
            self.close()
            raise
        self.settings = list({s.identity: s for s in self._workers.values()}.values())

    def close(self) -> None:
        self._client.close()

    def digests(self, wanted: Setting, paths: Iterable[str]) -> dict[str, str]:
        paths = list(paths)
        for address, found in self._workers.items():
            if found.identity == wanted.identity:
                with contextlib.suppress(OSError):
                    return dict(
                        self._client.run(imports.digests, paths, workers=[address])[address]
                    )
        return dict.fromkeys(paths, "unknown")

    def run(self, jobs: Iterable[Job]) -> Generator[tuple[Job, Setting, Outcome]]:
        unsent = iter(jobs)
        waiting = deque[Job]()
        losses = Counter[int]()
        running: dict[str, tuple[Job, str, Setting, Any]] = {}
        while True:
            if not waiting and (following := next(unsent, None)):
                waiting.append(following)
            if not waiting and not running:
                return
            self._await_workers()
            idle = [(a, s) for a, s in self._workers.items() if s.host not in running]
            if waiting and idle:
                job, (address, where) = waiting.popleft(), idle[0]
                future = self._client.submit(_run, job, workers=[address], pure=False)
                running[where.host] = (job, address, where, future)
                continue
            time.sleep(_POLL_S)
            for name, (job, address, where, future) in list(running.items()):
                if address in self._workers and not future.done():
                    continue
                del running[name]
                if result := self._result(future, address):
                    yield job, *result
                    continue
                losses[job.index] += 1
                if losses[job.index] < _ATTEMPTS:
                    waiting.appendleft(job)
                else:
                    message = f"its Dask worker was lost {_ATTEMPTS} times"
                    record = PointRecord(job.point, "killed", where.machine, now(), message)
                    yield job, where, Outcome(record, {})

    def _result(self, future: Any, address: str) -> tuple[Setting, Outcome] | None:
        """What the task returned, or nothing if its worker was lost first."""
        while address in self._workers:
            try:
                result: tuple[Setting, Outcome] = future.result(timeout=5)
                return result
            except TimeoutError:
                self._await_workers()
            except (distributed.KilledWorker, distributed.CancelledError):
                break
        future.cancel()
        return None

    def _await_workers(self) -> None:
        """Bring the list of workers up to date, and wait a while if there are none."""
        deadline = time.monotonic() + _WORKERS_S
        while True:
            try:
                addresses = self._client.nthreads()
            except (OSError, AttributeError, RuntimeError) as error:
                raise ConnectionError(f"lost the Dask scheduler at {self._address}") from error
            self._workers = {a: s for a, s in self._workers.items() if a in addresses}
            for address in addresses.keys() - self._workers.keys():
                try:
                    self._workers |= self._client.run(setting, workers=[address])
                except OSError:
                    continue  # It has just gone.
                except ImportError as error:
                    raise RuntimeError(f"install benchbook on the worker {address}") from error
            if self._workers:
                return
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the Dask scheduler has had no workers for {_WORKERS_S} s; "
                    f"start one on each machine with 'dask worker {self._address}'"
                )
            time.sleep(_POLL_S)


async def _greet(address: str) -> None:
    """A client would wait for ever on a port that accepts a connection and says nothing."""
    security = distributed.Security().get_connection_args("client")
    async with (
        asyncio.timeout(_CONNECT_S),
        distributed.rpc(address, connection_args=security) as peer,
    ):
        if (kind := (await peer.identity())["type"]) != "Scheduler":
            raise ValueError(f"that is a {kind}")


def _run(job: Job) -> tuple[Setting, Outcome]:
    """The task. Its child must not inherit the tuning that Dask gives its own workers."""
    worker: Any = distributed.get_worker()
    key = worker.get_current_task()

    def abandoned() -> bool:
        return getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"

    tuning = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    changes = dict.fromkeys(name for name in tuning if not name.endswith("_NUM_THREADS"))
    if os.environ.get("PYTHONHASHSEED") == _DASKS_HASH_SEED:
        changes["PYTHONHASHSEED"] = None
    with _machine_to_ourselves(abandoned):
        here = setting()
        return here, run_point(job, here.machine, changes, abandoned)


@contextlib.contextmanager
def _machine_to_ourselves(abandoned: Callable[[], bool]) -> Iterator[None]:
    """Keep out other sweeps that share the cluster."""
    while True:
        try:
            lock = system.lock_machine()
            break
        except BlockingIOError:
            if abandoned():
                raise
            time.sleep(0.2)
    try:
        yield
    finally:
        os.close(lock)
