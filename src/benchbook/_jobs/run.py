"""``run``: check and time a user's models on several engines."""

import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchbook._core import arguments, files
from benchbook._core.errors import BadInput, ResultWarning, require_extra
from benchbook._core.records import PointRecord, SweepRecord, joint_digest
from benchbook._core.threads import default_threads
from benchbook._engines import BUILT_IN
from benchbook._engines.engine import Engine
from benchbook._jobs import interpreters, options
from benchbook._jobs.lineup import Lineup
from benchbook._jobs.prepare import Prepared, prepare_alike
from benchbook._jobs.samples import read_samples
from benchbook._measure.head_start import HeadStart
from benchbook._measure.progress import progress
from benchbook._measure.referee import Referee
from benchbook._measure.rounds import Contest
from benchbook._models import cache
from benchbook._models.facts import Request
from benchbook._models.source import Source
from benchbook._process.cleanup import scratch
from benchbook._report.results import Comparison, Sweep

# An ONNX file's engines start quickly, so further processes may add only this to the wait.
_START_ALLOWANCE_S = 1.0
# Enough to see past the luck of one process, where a verdict on an upgrade rests on it.
_GATE_PROCESSES = 5
_EARLY_PROCESSES = 3


def run(
    model: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    engines: Sequence[str] | str | None = None,
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    calibrate: bool = False,
    tolerance: float | None = None,
    threads: int | Sequence[int] | None = None,
    budget: float | None = None,
    python: Sequence[str | os.PathLike[str]] = (),
    processes: int | None = None,
    timeout: float = 600,
    html: str | os.PathLike[str] | None = None,
    _margin: float | None = None,
) -> Comparison | Sweep:
    """Check and time a model, or a list of them, on each engine, as ``benchbook run`` does.

    The arguments are those of the command. Several values for a dimension or for ``threads``
    give a :class:`Sweep`. A model or an option that cannot be used raises ValueError, and an
    engine that fails becomes a row and a :class:`ResultWarning`. A page that cannot be written
    after the measurement is such a warning too.
    """
    sources = options.named_sources(model)
    require_extra(*(module for source in sources.values() for module in source.needs()))
    slow = any(source.form == "pytorch" for source in sources.values())
    if budget is not None:
        arguments.require_seconds("budget", budget)
    arguments.require_seconds("timeout", timeout)
    if tolerance is not None:
        arguments.require_amount("tolerance", tolerance)
    if processes is not None:
        arguments.require_count("processes", processes)
    if _margin is None:  # A gate is never cut short.
        budget, processes = arguments.shortened(budget, processes)
    settle = budget is None
    if budget is None:  # For an engine with no rival, and so no verdict.
        budget = 10 if slow else 5
    chosen = (
        None if engines is None else options.chosen_engines(engines, [*sources.values()], timeout)
    )
    counts = options.counts("threads", default_threads() if threads is None else threads)
    sizes, kept = options.sizes_to_try(dims, shapes), cache.configured()
    options.require_inputs(inputs, calibrate, bool(dims or shapes), (chosen or {}).values())
    samples = read_samples(inputs, column, encoding, sheet)
    if html is not None:
        arguments.require_writable(html, inputs, *(f for s in sources.values() for f in s.files()))
    listed = [python] if isinstance(python, str | Path) else python
    pythons = [interpreters.find(each) for each in listed]
    labels, versions = interpreters.describe(pythons)
    places = dict(itertools.zip_longest(labels, pythons))
    gated = len(pythons) > 1 or _margin is not None
    if gated and not settle:
        processes = processes or _GATE_PROCESSES

    swept = [name for name in dims or {} if len({s.dims[name] for s in sizes}) > 1]
    feeds, points = None if inputs is None else os.fspath(inputs), list[PointRecord]()
    only_onnx = all(source.form == "onnx" for source in sources.values())
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        tell = stack.enter_context(progress("run", 0, len(sizes) * len(counts)))
        tell("preparing the model")
        first, early = next(iter(sources.values())), None
        if not pythons and (row := _row_with_slow_imports(first, chosen)) is not None:
            # A short budget buys no further processes.
            wanted = min(processes or (_EARLY_PROCESSES if budget >= 4 else 1), _EARLY_PROCESSES)
            early = stack.enter_context(HeadStart(first.slow_imports(), wanted, counts[0], timeout))
        ready: list[list[Prepared]] = []
        for size in sizes:  # All come first, so that a size that is refused costs no measurement.
            several = len(sources) > 1
            requests = [
                Request(s, size, feeds, calibrate, several, kept, samples=samples)
                for s in sources.values()
            ]
            ready.append(prepare_alike(requests, chosen, folder, timeout, None if ready else early))
            known = {name for prepared in ready[-1] for name in prepared.facts.sized}
            for name in sorted({*size.dims, *size.shapes} - known):
                raise BadInput(f"no model takes the size given for {name!r}")
        for (size, models), count in itertools.product(zip(sizes, ready, strict=True), counts):
            lineup = Lineup(dict(zip(sources, models, strict=True)), places, tolerance)
            entries = list(lineup.entries())
            contest = Contest(
                Referee(entries, models[0].facts.reference, baseline_may_fail=True),
                float(budget),
                count,
                timeout,
                settle=settle,
                margin=_margin,
                single_calls=True,
                profile=html is not None,
                start_allowance_s=_START_ALLOWANCE_S if only_onnx else budget,
                least_processes=_GATE_PROCESSES if gated else 1,
                tell=tell,
            )
            if early and row is not None and not points:
                entries[row].head_start = early
            contest.run(processes)
            names = ", ".join(dict.fromkeys(name for each in models for name in each.engines))
            notes = [] if engines else [f"Engines: {names}; --engines takes others."]
            notes += [*lineup.notes(), *versions, *contest.referee.notes]
            given = ", ".join(source.given for source in sources.values())
            digest = joint_digest(prepared.facts.digest for prepared in models)
            record = replace(contest.record(), notes=notes, model=given, digest=digest)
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


def _row_with_slow_imports(source: Source, chosen: dict[str, Engine] | None) -> int | None:
    """The first in which the model runs in its own framework. By default, that is the first."""
    taking = [engine for engine in (chosen or BUILT_IN).values() if engine.takes(source.form)]
    own = (n for n, e in enumerate(taking) if e.form == source.form and e in BUILT_IN.values())
    return next(own, None) if source.slow_imports() else None
