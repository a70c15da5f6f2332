"""``run``: check and time a user's models on several engines."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchbook._core import arguments, stats
from benchbook._core.errors import BadInput, refusing
from benchbook._core.progress import reporting_if_watched
from benchbook._core.records import ComparisonRecord, PointRecord, SweepRecord
from benchbook._core.threads import default_threads
from benchbook._measure.timing import Timing
from benchbook._models import options
from benchbook._models.convert.formats import CALIBRATED
from benchbook._models.endings import warn_of, write_page
from benchbook._models.engines import defaults
from benchbook._models.engines.engine import Engine
from benchbook._models.inputs.samples import read_samples
from benchbook._models.loaders.source import Source
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepared import PreparedModel
from benchbook._models.run import interpreters
from benchbook._models.run.batched import in_batches_of, require_batching, with_throughput
from benchbook._models.run.models import named_sources, prepare_together, require_sizes_taken
from benchbook._models.run.point import compare_variants, make_variants
from benchbook._models.signature import Sizes
from benchbook._models.variants import Variant
from benchbook._models.workspace import Workspace, temporary_workspace
from benchbook._report.results import Comparison, Sweep

# An ONNX file's engines start quickly, so further processes may add only this to the wait.
_ONNX_START_ALLOWANCE_S = 1.0
# A verdict on an upgrade must see past the variance between processes.
_GATE_PROCESSES = 5
# Between engines this close, speed does not decide the choice, so timing need not go on.
_CLOSE_ENOUGH = 0.05
_LARGEST_BATCH = 1024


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
    batch: int | Sequence[int] | None = None,
    calibrate: bool = False,
    tolerance: float | None = None,
    threads: int | Sequence[int] | None = None,
    budget: float | None = None,
    python: Sequence[str | os.PathLike[str]] = (),
    processes: int | None = None,
    timeout: float = 600,
    html: str | os.PathLike[str] | None = None,
    _gate_percent: float | None = None,
) -> Comparison | Sweep:
    """Check and time a model, or a list of them, on each engine, as ``benchbook run`` does.

    The arguments are those of the command. Several values for a dimension, ``batch`` or
    ``threads`` give a :class:`Sweep`. A model or an option that cannot be used raises ValueError,
    and an engine that fails becomes a row and a :class:`ResultWarning`. A page that cannot be
    written after the measurement is such a warning too.
    """
    sources = named_sources(model)
    options.require_limits(timeout, budget, tolerance, processes)
    named = None
    if engines is not None:
        named = options.engines_for(engines, list(sources.values()), timeout)
    thread_counts = options.counts("threads", default_threads() if threads is None else threads)
    sizes = options.sizes_to_try(dims, shapes)
    batch_sizes = _batch_sizes(batch, inputs)
    _require_usable_inputs(inputs, calibrate, bool(dims or shapes), named or {})
    input_options = InputOptions(
        ignore_unknown_sizes=len(sources) > 1,
        path=None if inputs is None else os.fspath(inputs),
        samples=read_samples(inputs, column, encoding, sheet),
        calibrate=calibrate,
        for_batches=batch is not None,
    )
    if html is not None:
        model_files = [file for source in sources.values() for file in source.files()]
        arguments.require_writable(html, inputs, *model_files)
    pythons, python_notes = _interpreters(python)
    timing = Timing(budget, timeout, processes, single_calls=True, profile=html is not None)
    timing = _for_these_models(timing, sources.values(), _gate_percent, len(pythons) > 1)

    measured: list[tuple[dict[str, int], ComparisonRecord]] = []
    with reporting_if_watched("run"), temporary_workspace(timeout) as workspace:
        chosen = named or _default_engines(sources.values(), workspace)
        notes = [] if named else [f"Engines: {', '.join(chosen)}; --engines takes others."]
        prepared = _prepare_each_size(sources, input_options, sizes, chosen, workspace)
        for size, models in prepared:
            require_batching(models.values(), batch_sizes)
            variants = make_variants(models, chosen, workspace)
            for settings, placed in _in_each_setting(variants, batch_sizes, thread_counts):
                record = compare_variants(models, placed, pythons, tolerance, timing)
                record = with_throughput(record, settings.get("batch"), placed)
                record = replace(record, notes=[*notes, *record.notes, *python_notes])
                measured.append(({**size.dims, **settings}, record))

    points = _points(measured)
    warn_of(surprise for point in points for surprise in point.surprises())
    result = _as_result(points)
    if html is not None:
        from benchbook._models.run.page import run_page  # It loads Matplotlib.

        write_page(html, run_page(result))
    return result


def _prepare_each_size(
    sources: Mapping[str, Source],
    input_options: InputOptions,
    sizes: Sequence[Sizes],
    engines: Mapping[str, Engine],
    workspace: Workspace,
) -> list[tuple[Sizes, dict[str, PreparedModel]]]:
    """Every size is prepared before any is timed, so that a refusal costs no measurement."""
    prepared = []
    for size in sizes:
        sized_options = replace(input_options, sizes=size)
        models = prepare_together(sources, sized_options, engines.values(), workspace)
        require_sizes_taken(sized_options, models.values())
        prepared.append((size, models))
    return prepared


def _in_each_setting(
    variants: Sequence[Variant[PreparedModel]],
    batch_sizes: Sequence[int | None],
    thread_counts: Sequence[int],
) -> Iterator[tuple[dict[str, int], list[Variant[PreparedModel]]]]:
    """The variants at each batch size and thread count, with those settings by name."""
    for batch in batch_sizes:
        batched = in_batches_of(batch, variants)
        for threads in thread_counts:
            settings = {"threads": threads}
            if batch is not None:
                settings = {"batch": batch, **settings}
            yield settings, [replace(variant, threads=threads) for variant in batched]


def _batch_sizes(batch: int | Sequence[int] | None, inputs: object) -> Sequence[int | None]:
    """The sizes to try. With None, each sample is run as it was given."""
    if batch is None:
        return [None]
    if inputs is None:
        raise BadInput("--batch needs --inputs; for generated inputs, give --dim batch=N")
    sizes = options.counts("batch", batch)
    if max(sizes) > _LARGEST_BATCH:
        raise BadInput(f"a batch of {max(sizes):,} is past the limit of {_LARGEST_BATCH:,}")
    return sizes


def _require_usable_inputs(
    inputs: object, calibrate: bool, has_sizes: bool, engines: Mapping[str, Engine]
) -> None:
    if inputs is not None and has_sizes:
        raise BadInput("the samples of --inputs have their own sizes; leave out --dim and --shape")
    has_int8 = any(engine.form in CALIBRATED for engine in engines.values())
    if calibrate and (inputs is None or not has_int8):
        raise BadInput(
            "--calibrate needs --inputs, and ort-int8 or openvino-int8 among the engines"
        )


def _interpreters(
    given: Sequence[str | os.PathLike[str]],
) -> tuple[dict[str, str | None], list[str]]:
    """Each interpreter by the suffix of its rows, and notes on their versions. None is this one."""
    listed = [given] if isinstance(given, str | Path) else given
    if not listed:
        return {"": None}, []
    paths = [interpreters.find(python) for python in listed]
    suffixes, notes = interpreters.describe(paths)
    return dict(zip(suffixes, paths, strict=True)), notes


def _for_these_models(
    timing: Timing, sources: Iterable[Source], gate_percent: float | None, compares_pythons: bool
) -> Timing:
    """The user's timing, with the defaults that suit these models and this question."""
    budget, processes = timing.budget, timing.processes
    if gate_percent is None:  # A quick build never cuts a gate short.
        budget, processes = arguments.shortened(budget, processes)
    is_gate = gate_percent is not None or compares_pythons
    if is_gate and budget is not None:
        processes = processes or _GATE_PROCESSES

    formats = {source.format for source in sources}
    # With one engine there is no verdict to settle, so it is timed for these seconds.
    lone_budget = 10.0 if "pytorch" in formats else 5.0
    start_allowance_s = budget or lone_budget
    if formats == {"onnx"}:
        start_allowance_s = _ONNX_START_ALLOWANCE_S
    return replace(
        timing,
        budget=budget,
        processes=processes,
        start_allowance_s=start_allowance_s,
        lone_budget=lone_budget,
        same_within=stats.BAND if is_gate else _CLOSE_ENOUGH,
        gate_percent=gate_percent,
        min_processes=_GATE_PROCESSES if is_gate else 1,
    )


def _default_engines(sources: Iterable[Source], workspace: Workspace) -> dict[str, Engine]:
    """The models' own frameworks, and ONNX Runtime on each device that is here."""
    with refusing("cannot tell which devices are here"):
        return dict(workspace.call(defaults, *{source.format for source in sources}))


def _as_result(points: list[PointRecord]) -> Comparison | Sweep:
    if len(points) > 1:
        return Sweep(SweepRecord(points))
    return Comparison(points[0].comparison)


def _points(
    measured: Sequence[tuple[dict[str, int], ComparisonRecord]],
) -> list[PointRecord]:
    """The comparisons as the points of a sweep, whose parameters are the settings that vary."""
    first_settings, _ = measured[0]
    varying = [
        name
        for name, value in first_settings.items()
        if any(settings[name] != value for settings, _ in measured)
    ]
    points = []
    for settings, record in measured:
        parameters = {name: settings[name] for name in varying}
        points.append(
            PointRecord(parameters, "ok", record.machine, record.measured_at, comparison=record)
        )
    return points
