"""``sweep`` and ``grid``: run a study at many points, each in a fresh process."""

import contextlib
import inspect
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from benchbook._core import progress
from benchbook._core.arguments import require_seconds
from benchbook._core.errors import ResultWarning
from benchbook._core.log import stage
from benchbook._core.records import PointRecord, SweepRecord, plain
from benchbook._measure import pickling
from benchbook._measure.sweep.fingerprint import fingerprint
from benchbook._measure.sweep.point import Job, ThisMachine, Unfinished
from benchbook._measure.sweep.store import Store
from benchbook._report.results import Comparison, Sweep

if TYPE_CHECKING:
    from benchbook._measure.sweep.cluster import Cluster

_RESERVED = ("status", "message", "machine", "measured_at", "reused")


def grid(**axes: Iterable[Any]) -> list[dict[str, Any]]:
    """Every combination of the given values, as points for :func:`sweep`.

    The last axis varies fastest.
    """
    lists = []
    for name, values in axes.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"grid needs a list of values for {name}: write {name}=[{values!r}]")
        lists.append(list(values))
        if not lists[-1]:
            raise ValueError(f"grid has no values for {name}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists)]


def sweep(
    study: Callable[..., Comparison | Mapping[str, Any] | Unfinished],
    points: Iterable[Mapping[str, Any]],
    store: str | os.PathLike[str] | None = None,
    timeout: float | None = 600,
    scheduler: str | None = None,
) -> Sweep:
    """Call ``study(**point)`` for each point, in a fresh process.

    A point that raises, hangs or is killed becomes a row and a :class:`ResultWarning`,
    and the sweep goes on.

    :param study: Returns a :class:`Comparison` or a dict of figures.
    :param points: Dicts of arguments, as :func:`grid` makes.
    :param store: A folder that keeps each finished point. A rerun does only what is
        missing, failed or out of date.
    :param timeout: Seconds that one point may take.
    :param scheduler: The address of a Dask scheduler, to run the points on its workers.
    """
    checked = _checked(study, points)
    if timeout is not None:
        require_seconds("timeout", timeout)
    ordered = run_points(study, checked, store, timeout, scheduler)
    for record in ordered:
        label = ", ".join(f"{name}={value!r}" for name, value in record.point.items())
        for surprise in record.surprises():
            warning = ResultWarning(f"point ({label}): {surprise}")
            if record.trace:
                warning.add_note(record.trace)
            warnings.warn(warning, stacklevel=2)
    return Sweep(SweepRecord(ordered))


def run_points(
    study: Callable[..., Any],
    points: list[dict[str, Any]],
    store: str | os.PathLike[str] | None,
    timeout: float | None,
    scheduler: str | None,
) -> list[PointRecord]:
    """Each point's record, from the store or else from a fresh process."""
    records: dict[int, PointRecord] = {}
    with contextlib.ExitStack() as stack:
        site = _site(scheduler, stack)
        kept = None if store is None else Store(store, site.digests)
        keys = _keys(study, points) if kept else []
        if kept:
            for index, key in enumerate(keys):
                if found := next(filter(None, (kept.get(key, s) for s in site.settings)), None):
                    records[index] = found
        jobs = (
            Job(index, plain(points[index]), pickling.pack(study, points[index]), timeout)
            for index in sorted(set(range(len(points))) - records.keys())
        )
        name = getattr(study, "__name__", "sweep")
        hidden = len(records) == len(points) or not progress.is_wanted()
        bar = tqdm(
            desc=name,
            initial=len(records),
            total=len(points),
            unit="point",
            leave=False,
            disable=hidden,
        )
        stack.enter_context(bar)
        outcomes = stack.enter_context(contextlib.closing(site.run(jobs)))
        while len(records) < len(points):
            with stage(f"running {name}, {len(records) + 1} of {len(points)}"):
                job, setting, outcome = next(outcomes)
            if kept:
                kept.put(keys[job.index], setting, outcome)
            records[job.index] = outcome.record
            bar.update()

    return [records[index] for index in range(len(points))]


def _checked(study: Callable[..., Any], points: Iterable[Any]) -> list[dict[str, Any]]:
    if not callable(study):
        raise TypeError(f"study must be a function, not {type(study).__name__}")
    listed = list(points) if isinstance(points, Iterable) else [points]
    if not all(isinstance(point, Mapping) for point in listed):
        raise TypeError("points must be a list of dicts, such as grid(layers=[1, 2])")
    for names in {tuple(point) for point in listed}:
        if taken := [name for name in names if name in _RESERVED]:
            raise ValueError(f"the table has its own column {taken[0]!r}; rename that parameter")
        try:
            inspect.signature(study, follow_wrapped=False).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise TypeError(f"the study cannot take the parameters {names}: {error}") from None
        except ValueError:
            break  # A built-in with no signature to check.
    return [dict(point) for point in listed]


def _site(scheduler: str | None, stack: contextlib.ExitStack) -> "ThisMachine | Cluster":
    if scheduler is None:
        return ThisMachine()
    from benchbook._measure.sweep.cluster import Cluster

    return stack.enter_context(contextlib.closing(Cluster(scheduler)))


def _keys(study: Callable[..., Any], points: list[dict[str, Any]]) -> list[str]:
    pickling.pack(study, {})  # What cannot be sent gets its clear error here.
    code, seen, keys = fingerprint(study), Counter[str](), []
    for point in points:
        parameters = fingerprint(sorted(point.items()))
        seen[parameters] += 1  # A repeated point is a measurement of its own.
        keys.append(f"{code} {parameters} {seen[parameters]}")
    return keys
