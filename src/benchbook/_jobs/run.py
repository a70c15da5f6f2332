"""``run``: check and time a user's model on several engines."""

import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchbook._core import files
from benchbook._core.arguments import (
    require_amount,
    require_count,
    require_seconds,
    require_writable,
)
from benchbook._core.errors import Failure, ResultWarning, require_extra
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, PointRecord, SweepRecord, now
from benchbook._core.threads import default_threads
from benchbook._engines.engine import Engine, workload
from benchbook._jobs import interpreters, options
from benchbook._jobs.prepare import Prepared, prepare
from benchbook._measure.candidates import Isolated
from benchbook._measure.progress import progress
from benchbook._measure.rounds import Contest, Entry
from benchbook._models import judge
from benchbook._models.model import Facts, Form, Request
from benchbook._models.source import identify
from benchbook._process.cleanup import scratch
from benchbook._report.results import Comparison, Sweep

# An ONNX file's engines start quickly, so further processes may add only this to the wait.
_START_ALLOWANCE_S = 1.0
# Enough to see past the luck of one process, where a verdict on an upgrade rests on it.
GATE_PROCESSES = 5
_COARSE = 0.02


def run(
    model: str | os.PathLike[str],
    engines: Sequence[str] | str | None = None,
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: str | os.PathLike[str] | None = None,
    calibrate: bool = False,
    tolerance: float | None = None,
    threads: int | Sequence[int] | None = None,
    budget: float | None = None,
    python: Sequence[str | os.PathLike[str]] = (),
    processes: int | None = None,
    timeout: float = 600,
    html: str | os.PathLike[str] | None = None,
) -> Comparison | Sweep:
    """Check and time a model on each engine, as ``benchbook run`` does.

    The arguments are those of the command. Several values for a dimension or for ``threads``
    give a :class:`Sweep`. A model or an option that cannot be used raises ValueError, and an
    engine that fails becomes a row and a :class:`ResultWarning`. A page that cannot be written
    after the measurement is such a warning too.
    """
    source = identify(model)
    require_extra(*source.needs())
    if budget is None:
        budget = 5 if source.form != "pytorch" else 10
    require_seconds("budget", budget)
    require_seconds("timeout", timeout)
    if tolerance is not None:
        require_amount("tolerance", tolerance)
    if processes is not None:
        require_count("processes", processes)
    chosen = None if engines is None else options.chosen_engines(engines, [source], timeout)
    counts = options.counts("threads", default_threads() if threads is None else threads)
    sizes = options.sizes_to_try(dims, shapes)
    options.require_inputs(inputs, calibrate, bool(dims or shapes), (chosen or {}).values())
    if html is not None:
        require_writable(html, source.location, inputs)
    listed = [python] if isinstance(python, str | Path) else python
    pythons = [interpreters.find(each) for each in listed]
    labels, versions = interpreters.describe(pythons)
    places = dict(itertools.zip_longest(labels, pythons))
    if len(pythons) > 1:
        processes = processes or GATE_PROCESSES

    swept = [name for name in dims or {} if len({s.dims[name] for s in sizes}) > 1]
    feeds, points = None if inputs is None else os.fspath(inputs), []
    with scratch() as folder, progress("run", 0, len(sizes) * len(counts)) as tell:
        tell("preparing the model")
        # All come first, so that a size that the model refuses costs no measurement.
        requests = [Request(source, s, feeds, calibrate) for s in sizes]
        ready = [prepare(r, chosen, Path(folder, str(n)), timeout) for n, r in enumerate(requests)]
        for (size, prepared), count in itertools.product(zip(sizes, ready, strict=True), counts):
            contest = Contest(
                list(_entries(prepared, places, tolerance)),
                prepared.facts.reference,
                float(budget),
                count,
                timeout,
                baseline_may_fail=True,
                single_calls=True,
                profile=html is not None,
                start_allowance_s=_START_ALLOWANCE_S if source.kind == "onnx" else 2 * budget,
                tell=tell,
            )
            measured_at = now()
            contest.run(processes)
            names = ", ".join(prepared.engines)
            notes = [] if engines else [f"Engines: {names}; --engines takes others."]
            notes += [*_notes(prepared, tolerance), *versions, *contest.notes]
            rows = [entry.record() for entry in contest.entries]
            record = ComparisonRecord(
                rows, contest.budget, machine(), measured_at, notes, source.given
            )
            point = {name: size.dims[name] for name in swept}
            point |= {"threads": count} if len(counts) > 1 else {}
            points.append(
                PointRecord(point, "ok", record.machine, record.measured_at, comparison=record)
            )
            tell(None)

    for surprise in (text for point in points for text in point.surprises()):
        warnings.warn(surprise, ResultWarning, stacklevel=2)
    result = Sweep(SweepRecord(points)) if len(points) > 1 else Comparison(record)
    if html is not None:
        from benchbook._report.run_page import run_page

        with files.sparing_results(html):
            files.replace(html, run_page(result).encode())
    return result


def _allowed(engine: Engine, facts: Facts, tolerance: float | None) -> tuple[float, bool]:
    """An engine's tolerance, and whether it is lossy. The user's can only loosen an exact one."""
    if engine.tolerance is not None:
        return (engine.tolerance if tolerance is None else tolerance), True
    return max(_COARSE if facts.precision else judge.EXACT, tolerance or 0), bool(facts.precision)


def _notes(prepared: Prepared, tolerance: float | None) -> list[str]:
    notes = [n for form in prepared.forms.values() if isinstance(form, Form) for n in form.notes]
    allowed = {name: _allowed(e, prepared.facts, tolerance) for name, e in prepared.engines.items()}
    if lossy := [f"{name} {limit:g}" for name, (limit, is_lossy) in allowed.items() if is_lossy]:
        meaning = "A lossy engine's error is a share of the output's norm, or of its labels"
        notes.append(f"{meaning}. Tolerances: {', '.join(lossy)}; --tolerance sets them.")
    return notes


def _entries(
    prepared: Prepared, places: dict[str, str | None], tolerance: float | None
) -> Iterator[Entry]:
    for name, engine in prepared.engines.items():
        form, (limit, lossy) = (
            prepared.forms[engine.form],
            _allowed(engine, prepared.facts, tolerance),
        )
        rule = partial(judge.lossy if lossy else judge.exact, tolerance=limit)
        for label, python in places.items():
            entry = Entry(name + label, int, rule, python)
            entry.counterpart = name + next(iter(places)) if len(places) > 1 else None
            if isinstance(form, Failure):
                entry.failure = form
            else:
                where = {"path": form.path, "feeds": form.feeds, "names": prepared.facts.names}
                entry.candidate = Isolated(workload, engine=engine, **where)
                entry.size_bytes = form.size
            yield entry
