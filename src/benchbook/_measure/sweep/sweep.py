"""``sweep`` and ``grid``: run a study at many points, each in a fresh process."""

import contextlib
import inspect
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from benchbook._core import progress
from benchbook._core.arguments import require_seconds
from benchbook._core.errors import ResultWarning
from benchbook._core.log import stage
from benchbook._core.plain_values import plain
from benchbook._core.records import POINT_COLUMNS, PointRecord, SweepRecord
from benchbook._measure import pickling
from benchbook._measure.sweep.fingerprint import fingerprint
from benchbook._measure.sweep.point import Job, ThisMachine, Unfinished
from benchbook._measure.sweep.store import Store
from benchbook._report.results import Comparison, Sweep

if TYPE_CHECKING:
    from benchbook._measure.sweep.cluster import Cluster


def grid(**axes: Iterable[Any]) -> list[dict[str, Any]]:
    """Every combination of the given values, as points for :func:`sweep`.

    The last axis varies fastest.
    """
    values_by_axis = []
    for name, values in axes.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"grid needs a list of values for {name}: write {name}=[{values!r}]")
        listed = list(values)
        if not listed:
            raise ValueError(f"grid has no values for {name}")
        values_by_axis.append(listed)
    combinations = itertools.product(*values_by_axis)
    return [dict(zip(axes, combination, strict=True)) for combination in combinations]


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
    if not callable(study):
        raise TypeError(f"study must be a function, not {type(study).__name__}")
    listed_points = _as_dicts(points)
    for names in {tuple(point) for point in listed_points}:
        _require_parameters(study, names)
    if timeout is not None:
        require_seconds("timeout", timeout)

    records = run_points(study, listed_points, store, timeout, scheduler)
    for record in records:
        _warn_of_surprises(record)
    return Sweep(SweepRecord(records))


def run_points(
    study: Callable[..., Any],
    points: list[dict[str, Any]],
    store: str | os.PathLike[str] | None,
    timeout: float | None,
    scheduler: str | None,
) -> list[PointRecord]:
    """Each point's record, from the store or else from a fresh process."""
    name = getattr(study, "__name__", "sweep")
    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(_machines(scheduler))
        opened_store = None
        keys: list[str] = []
        records: dict[int, PointRecord] = {}
        if store is not None:
            opened_store = Store(store, machines.digests)
            keys = _store_keys(study, points)
            records = _stored_records(opened_store, keys, machines)

        missing = [index for index in range(len(points)) if index not in records]
        # A point may hold large arguments, so each is pickled only when its turn comes.
        jobs = (_job(study, index, points[index], timeout) for index in missing)
        bar = stack.enter_context(_progress_bar(name, done=len(records), total=len(points)))
        finished_jobs = stack.enter_context(contextlib.closing(machines.run(jobs)))
        while len(records) < len(points):
            with stage(f"running {name}, {len(records) + 1} of {len(points)}"):
                job, environment, outcome = next(finished_jobs)
            if opened_store:
                opened_store.put(keys[job.index], environment, outcome)
            records[job.index] = outcome.record
            bar.update()
    return [records[index] for index in range(len(points))]


def _as_dicts(points: Any) -> list[dict[str, Any]]:
    listed = list(points) if isinstance(points, Iterable) else [points]
    if not all(isinstance(point, Mapping) for point in listed):
        raise TypeError("points must be a list of dicts, such as grid(layers=[1, 2])")
    return [dict(point) for point in listed]


def _require_parameters(study: Callable[..., Any], names: tuple[str, ...]) -> None:
    """Refuse names that the table already has, or that the study does not take."""
    taken = [name for name in names if name in POINT_COLUMNS]
    if taken:
        raise ValueError(f"the table has its own column {taken[0]!r}; rename that parameter")
    try:
        signature = inspect.signature(study, follow_wrapped=False)
    except ValueError:  # A built-in may have no signature to check.
        return
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(f"the study cannot take the parameters {names}: {error}") from None


def _warn_of_surprises(record: PointRecord) -> None:
    label = ", ".join(f"{name}={value!r}" for name, value in record.point.items())
    for surprise in record.surprises():
        warning = ResultWarning(f"point ({label}): {surprise}")
        if record.trace:
            warning.add_note(record.trace)
        warnings.warn(warning, stacklevel=3)


@contextlib.contextmanager
def _machines(scheduler: str | None) -> Iterator["ThisMachine | Cluster"]:
    """What runs the points: the scheduler's cluster, or else this machine."""
    if scheduler is None:
        yield ThisMachine()
        return
    from benchbook._measure.sweep.cluster import Cluster  # It needs the 'cluster' extra.

    with contextlib.closing(Cluster(scheduler)) as cluster:
        yield cluster


def _store_keys(study: Callable[..., Any], points: list[dict[str, Any]]) -> list[str]:
    """A key for each point, from the study's code and the point's parameters."""
    pickling.pack(study, {})  # A study that cannot be sent gets its clear error here.
    code = fingerprint(study)
    repeats: Counter[str] = Counter()
    keys = []
    for point in points:
        parameters = fingerprint(sorted(point.items()))
        repeats[parameters] += 1  # A repeated point is a measurement of its own.
        keys.append(f"{code} {parameters} {repeats[parameters]}")
    return keys


def _stored_records(
    store: Store, keys: list[str], machines: "ThisMachine | Cluster"
) -> dict[int, PointRecord]:
    """The records that can be reused, by their points' places in the sweep."""
    records = {}
    for index, key in enumerate(keys):
        record = store.get(key, machines.environments)
        if record:
            records[index] = record
    return records


def _job(
    study: Callable[..., Any], index: int, point: dict[str, Any], timeout: float | None
) -> Job:
    return Job(index, plain(point), pickled_call=pickling.pack(study, point), timeout=timeout)


def _progress_bar(name: str, done: int, total: int) -> "tqdm[Any]":
    is_hidden = done == total or not progress.is_wanted()
    return tqdm(desc=name, initial=done, total=total, unit="point", leave=False, disable=is_hidden)
