"""Run one point of a sweep in a fresh process on this machine."""

import dataclasses
import os
import pickle
import platform
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchbook._core.arguments import quick
from benchbook._core.errors import Failure, ResultWarning
from benchbook._core.machine import Machine, installed, machine
from benchbook._core.plain_values import plain
from benchbook._core.records import PointRecord, now
from benchbook._core.threads import default_threads
from benchbook._measure import imports
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker


@dataclass(frozen=True)
class Job:
    """A point to run: its place in the sweep, its parameters, and the pickled call."""

    index: int
    point: dict[str, Any]
    pickled_call: bytes
    timeout: float | None


@dataclass(frozen=True)
class Environment:
    """Where a point runs."""

    machine: Machine
    #: All that a result depends on, besides the study's code and parameters.
    identity: str
    #: Tells a cluster's machines apart, whatever their labels. It is never saved.
    host: str


@dataclass(frozen=True)
class Outcome:
    """A point's record, with the digests of the source files that it loaded. A store saves this."""

    record: PointRecord
    sources: dict[str, str]


class FinishedJob(NamedTuple):
    """A job, where it ran, and what came of it."""

    job: Job
    environment: Environment
    outcome: Outcome


@dataclass(frozen=True)
class Unfinished:
    """A study's figures, with an ending that a rerun may mend. So a store does not reuse them."""

    status: str
    message: str
    figures: dict[str, Any]


class ThisMachine:
    """Runs points here, one after another. A ``Cluster`` has the same members."""

    def __init__(self) -> None:
        self.environments = [current_environment()]

    def digests(self, environment: Environment, sources: Iterable[str]) -> dict[str, str]:
        """The sources' digests in the given environment, which can only be this one."""
        return imports.digests(sources)

    def run(self, jobs: Iterable[Job]) -> Generator[FinishedJob]:
        (environment,) = self.environments
        for job in jobs:
            outcome = run_point(job, environment.machine, variables={})
            yield FinishedJob(job, environment, outcome)


def current_environment() -> Environment:
    """The environment of this process."""
    this_machine = machine()
    host = platform.node()
    # Visible memory moves by a few pages from one boot to the next.
    memory_gib = round(this_machine.memory_bytes / 2**30)
    hardware = dataclasses.replace(this_machine, name=host, memory_bytes=memory_gib)
    versions = sorted(installed().items())
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    identity = repr((hardware, versions, default_threads(), devices))
    if quick():
        identity += " quick"
    return Environment(this_machine, identity, host)


def _never() -> bool:
    return False


def run_point(
    job: Job,
    this_machine: Machine,
    variables: Mapping[str, str | None],
    is_abandoned: Callable[[], bool] = _never,
) -> Outcome:
    """Run the job in a fresh process. A failure there becomes the record's status.

    ``variables`` are changes to that process's environment variables, where None removes one.
    """
    record = PointRecord(job.point, "ok", this_machine, now())
    started_ns = time.time_ns()
    try:
        with (
            scratch() as folder,
            Worker(default_threads(), folder, job.timeout, variables) as worker,
        ):
            record_fields, sources = worker.call(
                _run_study, job.pickled_call, abandoned=is_abandoned
            )
    except Failure as failure:
        failed = dataclasses.replace(
            record, status=failure.status, message=failure.message, trace=failure.trace
        )
        return Outcome(failed, sources={})
    digests = imports.digests(sorted(sources), unchanged_since_ns=started_ns)
    return Outcome(dataclasses.replace(record, **record_fields), digests)


def _run_study(pickled_call: bytes) -> tuple[dict[str, Any], set[str]]:
    """In the worker: return the fields of the point's record, and the sources that it loaded."""
    warnings.simplefilter("ignore", ResultWarning)  # The sweep warns, from the rows.
    study, point = pickle.loads(pickled_call)
    result = study(**point)
    if isinstance(result, Unfinished):
        return vars(result), set()
    if isinstance(result, Mapping):
        return {"figures": plain(dict(result))}, imports.loaded()

    from benchbook._report.results import Comparison  # A study of plain figures need not load it.

    if isinstance(result, Comparison):
        return {"comparison": result._record}, imports.loaded()
    raise TypeError(
        f"a study must return a comparison or a dict of figures, not {type(result).__name__}"
    )
