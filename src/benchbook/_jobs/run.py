"""``run``: check and time a user's model on several engines."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.arguments import (
    require_amount,
    require_count,
    require_seconds,
    require_writable,
)
from benchbook._core.errors import BadInput, Failure, ResultWarning, require_extra
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, PointRecord, SweepRecord, now
from benchbook._core.threads import default_threads
from benchbook._jobs import interpreters
from benchbook._measure.candidates import Isolated
from benchbook._measure.progress import progress
from benchbook._measure.rounds import Contest, Entry
from benchbook._models import engines as builders
from benchbook._models import judge
from benchbook._models.engines import ENGINES
from benchbook._models.inputs import Sizes
from benchbook._models.prepare import prepare
from benchbook._models.preparer import Prepared, Request
from benchbook._models.source import Source, identify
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
    chosen = _engines(engines, source)
    if budget is None:
        budget = 5 if source.kind == "onnx" else 10
    require_seconds("budget", budget)
    require_seconds("timeout", timeout)
    if tolerance is not None:
        require_amount("tolerance", tolerance)
    if processes is not None:
        require_count("processes", processes)
    counts = _listed("threads", default_threads() if threads is None else threads)
    sizes = sizes_to_try(dims, shapes)
    _require_feeds(inputs, calibrate, bool(dims or shapes), chosen)
    if html is not None:
        require_writable(html, source.location, inputs)
    listed = [python] if isinstance(python, str | Path) else python
    pythons = [interpreters.find(each) for each in listed]
    labels, versions = interpreters.describe(pythons)
    if len(pythons) > 1:
        processes = processes or GATE_PROCESSES

    swept = [name for name in dims or {} if len({s.dims[name] for s in sizes}) > 1]
    feeds, points = None if inputs is None else os.fspath(inputs), []
    with scratch() as folder, progress("run", 0, len(sizes) * len(counts)) as tell:
        tell("preparing the model")
        # All come first, so that a size that the model refuses costs no measurement.
        requests = [Request(source, s, feeds, calibrate) for s in sizes]
        ready = [prepare(r, chosen, Path(folder, str(n)), timeout) for n, r in enumerate(requests)]
        for (size, (prepared, names)), count in itertools.product(
            zip(sizes, ready, strict=True), counts
        ):
            places = list(itertools.zip_longest(labels, pythons))
            pairs = list(itertools.product(names, places))
            contest = Contest(
                [_entry(source, prepared, name, *place, tolerance) for name, place in pairs],
                prepared.reference,
                float(budget),
                count,
                timeout,
                lenient=True,
                single_calls=True,
                profile=html is not None,
                start_allowance_s=_START_ALLOWANCE_S if source.kind == "onnx" else 2 * budget,
                tell=tell,
            )
            record = _measure(contest, processes, prepared, [name for name, _ in pairs])
            notes = [] if engines else [f"Engines: {', '.join(names)}; --engines takes others."]
            notes += [*prepared.notes, *_tolerances(names, prepared, tolerance), *versions]
            record = dataclasses.replace(record, notes=notes + record.notes, model=source.given)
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


def sizes_to_try(
    dims: Mapping[str, int | Sequence[int]] | None, shapes: Mapping[str, Sequence[int]] | None
) -> list[Sizes]:
    """Every combination of the dimensions' values."""
    axes = {name: _listed(f"dimension {name}", v, 0) for name, v in (dims or {}).items()}
    for name, shape in (shapes or {}).items():
        if not isinstance(shape, Sequence) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise BadInput(f"the shape of {name} must be whole numbers, not {shape!r}")
    combinations = itertools.product(*axes.values())
    return [
        Sizes(dict(zip(axes, values, strict=True)), dict(shapes or {})) for values in combinations
    ]


def _listed(name: str, value: Any, least: int = 1) -> list[int]:
    values = list(dict.fromkeys(value if isinstance(value, Iterable) else [value]))
    for each in values or [None]:
        if least or each != 0:  # A cache may be empty.
            require_count(name, each)
    return [int(each) for each in values]


def _engines(given: Sequence[str] | str | None, source: Source) -> list[str] | None:
    if given is None:
        return None
    names = [n.strip().lower() for n in (given.split(",") if isinstance(given, str) else given)]
    for name in names or [""]:
        if name not in ENGINES:
            raise BadInput(f"there is no engine {name!r}; choose from {', '.join(ENGINES)}")
        if names.count(name) > 1:
            raise BadInput(f"the engine {name} is named twice")
        if source.kind == "onnx" and ENGINES[name].file is None:
            raise BadInput(f"{name} runs PyTorch models, and {source.given} is an ONNX file")
    return names


def _require_feeds(inputs: Any, calibrate: bool, sized: bool, chosen: list[str] | None) -> None:
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    if inputs is not None and sized:
        raise BadInput("the samples of --inputs have their own sizes; leave out --dim and --shape")
    if calibrate and (inputs is None or "ort-int8" not in (chosen or ())):
        raise BadInput("--calibrate needs --inputs, and ort-int8 among the engines")


def _allowed(name: str, prepared: Prepared, tolerance: float | None) -> tuple[float, bool]:
    """An engine's tolerance, and whether it is lossy. The user's can only loosen an exact one."""
    if (default := ENGINES[name].tolerance) is not None:
        return (default if tolerance is None else tolerance), True
    return max(_COARSE if prepared.coarse else judge.EXACT, tolerance or 0), prepared.coarse


def _tolerances(names: list[str], prepared: Prepared, tolerance: float | None) -> list[str]:
    allowed = {name: _allowed(name, prepared, tolerance) for name in names}
    lossy = [f"{name} {limit:g}" for name, (limit, is_lossy) in allowed.items() if is_lossy]
    meaning = "A lossy engine's error is a share of the output's norm, or of its labels"
    return [f"{meaning}. Tolerances: {', '.join(lossy)}; --tolerance sets them."] if lossy else []


def _entry(
    source: Source,
    prepared: Prepared,
    name: str,
    label: str,
    python: str | None,
    tolerance: float | None,
) -> Entry:
    engine, (limit, lossy) = ENGINES[name], _allowed(name, prepared, tolerance)
    made, feeds = prepared.files.get(engine.file or ""), prepared.feeds(engine.file)
    candidate = Isolated(
        builders.in_pytorch, source=source, feeds=feeds, compiled=name == "inductor"
    )
    if isinstance(made, tuple):
        arguments = {"model": str(made[0]), "names": prepared.names, "device": engine.device}
        candidate = Isolated(builders.in_runtime, feeds=feeds, **arguments)
    rule = partial(judge.lossy if lossy else judge.exact, tolerance=limit)
    failure = made if isinstance(made, Failure) else None
    return Entry(f"{name}{label}", candidate, rule, python, failure=failure)


def _measure(
    contest: Contest, processes: int | None, prepared: Prepared, names: list[str]
) -> ComparisonRecord:
    measured_at = now()
    contest.run(processes)
    records = []
    for entry, name in zip(contest.entries, names, strict=True):
        _, size = prepared.file(ENGINES[name].file) or (None, None)
        record = entry.record()
        if record.status != "unavailable":
            record = dataclasses.replace(record, size_bytes=size)
        records.append(record)
    return ComparisonRecord(records, contest.budget, machine(), measured_at, contest.notes)
