"""Run one point of a sweep in a fresh process on this machine."""

import dataclasses
import os
import pickle
import platform
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from benchbook._core.arguments import quick
from benchbook._core.errors import Failure, ResultWarning
from benchbook._core.machine import Machine, installed, machine
from benchbook._core.records import PointRecord, now, plain
from benchbook._core.threads import default_threads
from benchbook._measure import imports
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker


@dataclass(frozen=True)
class Job:
    """A point to run: its place in the sweep, its parameters, and the pickled call."""

    index: int
    point: dict[str, Any]
    packed: bytes
    timeout: float | None


@dataclass(frozen=True)
class Setting:
    """All that a result depends on, besides the study's code and parameters."""

    machine: Machine
    identity: str
    #: Tells a cluster's machines apart, whatever their labels. It is never saved.
    host: str


@dataclass(frozen=True)
class Outcome:
    """A finished point, with the digests of the source files that it loaded."""

    record: PointRecord
    sources: dict[str, str]


@dataclass(frozen=True)
class Unfinished:
    """A study's figures, with an ending that a rerun may mend. So a store does not reuse them."""

    status: str
    message: str
    figures: dict[str, Any]


def setting() -> Setting:
    here, host = machine(), platform.node()
    # Visible memory moves by a few pages from one boot to the next.
    steady = dataclasses.replace(here, name=host, memory_bytes=round(here.memory_bytes / 2**30))
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    identity = repr((steady, sorted(installed().items()), default_threads(), devices))
    return Setting(here, f"{identity} quick" if quick() else identity, host)


class ThisMachine:
    """Runs points here, one after another."""

    def __init__(self) -> None:
        self.settings = [setting()]

    def digests(self, _: Setting, paths: Iterable[str]) -> dict[str, str]:
        return imports.digests(paths)

    def run(self, jobs: Iterable[Job]) -> Generator[tuple[Job, Setting, Outcome]]:
        (here,) = self.settings
        for job in jobs:
            yield job, here, run_point(job, here.machine, {})


def run_point(
    job: Job,
    here: Machine,
    changes: Mapping[str, str | None],
    abandoned: Callable[[], bool] = bool,
) -> Outcome:
    record = PointRecord(job.point, "ok", here, now())
    started = time.time_ns()
    try:
        with scratch() as folder, Worker(default_threads(), folder, job.timeout, changes) as worker:
            fields, files = worker.call(_study, job.packed, abandoned=abandoned)
    except Failure as failure:
        fields = {"status": failure.status, "message": failure.message, "trace": failure.trace}
        files = set()
    return Outcome(dataclasses.replace(record, **fields), imports.digests(sorted(files), started))


def _study(packed: bytes) -> tuple[dict[str, Any], set[str]]:
    warnings.simplefilter("ignore", ResultWarning)  # The sweep warns, from the rows.
    study, point = pickle.loads(packed)
    result = study(**point)
    if isinstance(result, Unfinished):
        return vars(result), set()
    if isinstance(result, Mapping):
        return {"figures": plain(dict(result))}, imports.loaded()
    from benchbook._report.results import Comparison

    if isinstance(result, Comparison):
        return {"comparison": result._record}, imports.loaded()
    raise TypeError(
        f"a study must return a comparison or a dict of figures, not {type(result).__name__}"
    )
