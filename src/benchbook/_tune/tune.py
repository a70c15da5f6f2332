"""``tune``: from a model and some samples to the fastest file that keeps its answers."""

import math
import numbers
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

from benchbook._core import arguments, files
from benchbook._core.errors import BadInput, Failure, ResultWarning, require_extra
from benchbook._core.records import Change, ComparisonRecord, TrialRecord, TuningRecord
from benchbook._core.stats import RISK
from benchbook._core.threads import default_threads
from benchbook._engines import BUILT_IN, FLOAT, RECIPES
from benchbook._engines.engine import Engine
from benchbook._engines.plugins import Broken
from benchbook._jobs import options
from benchbook._jobs.listing import absences
from benchbook._jobs.prepare import Prepared, prepare
from benchbook._jobs.samples import read_samples
from benchbook._measure.progress import steps
from benchbook._models import cache
from benchbook._models.facts import Facts, Request
from benchbook._models.inputs import Sizes
from benchbook._models.mix import describe_mix, mix
from benchbook._models.source import identify
from benchbook._models.tally import samples_to_prove
from benchbook._models.task import ENOUGH, TASKS, Asked, Task, task_of
from benchbook._process.cleanup import scratch
from benchbook._report.tuning import Tuning
from benchbook._tune.search import Search, halves
from benchbook._tune.shipment import Shipment, rehearse
from benchbook._tune.trials import Bench, Trial

_MOST_CHANGES, _EXCERPT = 100, 120


def tune(
    model: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    agree: float = 99,
    task: str | None = None,
    class_axis: int | None = None,
    threshold: float | None = None,
    engines: Sequence[str] | str | None = None,
    tolerance: float | None = None,
    threads: int | None = None,
    budget: float | None = None,
    timeout: float = 600,
    html: str | os.PathLike[str] | None = None,
) -> Tuning:
    """Find the fastest configuration that keeps a model's answers, and write it to ``output``.

    The arguments are those of ``benchbook tune``. A model or an option that cannot be used raises
    ValueError. An engine that was asked for and fails becomes a row and a :class:`ResultWarning`.
    """
    source = identify(model)
    require_extra(*source.needs(), "onnx", "onnxruntime")
    if isinstance(agree, bool) or not isinstance(agree, numbers.Real) or not 1 < agree <= 100:
        raise BadInput(f"agree is a percentage, above 1 and at most 100, such as 99, not {agree!r}")
    if task is not None and task not in TASKS:
        raise BadInput(f"there is no task {task!r}; choose from {', '.join(TASKS)}")
    if not isinstance(class_axis, int | None):
        raise BadInput(f"class_axis must be a whole number, not {class_axis!r}")
    if threshold is not None and not math.isfinite(threshold):
        raise BadInput(f"threshold must be a finite number, not {threshold!r}")
    arguments.require_seconds("timeout", timeout)
    if budget is not None:
        arguments.require_seconds("budget", budget)
    if tolerance is not None:
        arguments.require_amount("tolerance", tolerance)
    arguments.require_count("threads", threads := default_threads() if threads is None else threads)
    named = None if engines is None else options.chosen_engines(engines, [source], timeout)
    shipment = Shipment(output, source)
    if html is not None:
        arguments.require_writable(html, inputs, output, *source.files(), *shipment.reserved())
    feeds, samples = (
        None if inputs is None else os.fspath(inputs),
        read_samples(inputs, column, encoding, sheet),
    )
    request = Request(
        source, Sizes(), feeds, cache=cache.configured(), samples=samples, shipped=True
    )

    with scratch() as folder:
        tell = steps("tune", "preparing the model")
        prepared = prepare(request, {FLOAT: BUILT_IN[FLOAT]}, folder, timeout)
        facts = prepared.facts
        if isinstance(failure := prepared.forms["onnx"], Failure):
            raise BadInput(f"{source.given} has no ONNX form to tune: {failure.message}")
        job = task_of(facts, Asked(task, tolerance, class_axis, threshold))
        exact_only = _exact_only(facts, inputs is not None)
        parts = halves(job) if not exact_only else (list(range(len(facts.shapes))), [])
        timed = mix(facts.shapes, parts[0])
        bench = Bench(prepared, folder, parts[0], timed, tolerance, threads, budget, timeout, tell)
        search = Search(bench, job, parts[1], float(agree) / 100, exact_only)
        others = _others(named, source.form, bool(exact_only), threads)
        baseline = Trial(FLOAT, FLOAT, BUILT_IN[FLOAT], threads)
        bench.write(baseline)
        if facts.processing:
            tell("checking predict.py against the model's own library")
            try:
                rehearse(baseline, job, bench)
            except Failure as failure:
                raise BadInput(
                    f"predict.py cannot reproduce {source.given}, even in float: {failure.message}"
                ) from None
        try:
            if not exact_only and any(trial.engine.form == "onnx-int8" for trial in others):
                bench.static = bench.suits_calibration()
            search.run(baseline, others)
            final = _final(search)
        except Failure as failure:
            advice = "; --tolerance loosens the check" * (failure.status == "mismatch")
            raise BadInput(
                f"the float model fails in ONNX Runtime: {failure.message}{advice}"
            ) from None
        final = replace(final, model=source.given, digest=facts.digest)

        ranking = _ranking(search, final, baseline)
        # If the folder cannot be written, the search is still recorded, with no files.
        chosen, record = ranking[0], None
        with files.sparing_results(output), shipment.staging():
            chosen, written = _first_that_ships(ranking, shipment, job, bench)
            complete = _record(search, prepared, final, chosen, os.fspath(output), written)
            shipment.deliver(Tuning(_without_samples(complete, facts)))
            record = complete
        record = record or _record(search, prepared, final, chosen, os.fspath(output), [])

    result = Tuning(record)
    for text in result._failures() if named else ():
        warnings.warn(text, ResultWarning, stacklevel=2)
    if html is not None:
        from benchbook._report.tune_page import tune_page

        shown = Tuning(_without_samples(record, facts)) if shipment.holds(html) else result
        with files.sparing_results(html):
            files.replace(html, tune_page(shown).encode())
    return result


def _exact_only(facts: Facts, given: bool) -> str | None:
    if not given:
        return "a lossy engine is chosen only with --inputs"
    if len(facts.shapes) < ENOUGH:
        return f"a lossy engine is chosen only with {ENOUGH} different samples or more"
    return facts.leeway.caveat and f"a lossy engine is not chosen, since {facts.leeway.caveat}"


def _others(named: dict[str, Engine] | None, form: str, exact: bool, threads: int) -> list[Trial]:
    usual = {name: BUILT_IN[name] for name in RECIPES if BUILT_IN[name].takes(form)}
    usual = {name: e for name, e in usual.items() if not exact or e.tolerance is None}
    engines = {name: engine for name, engine in (named or usual).items() if name != FLOAT}
    if fixed := [name for name, engine in engines.items() if engine.form == "onnx-fixed"]:
        raise BadInput(f"tune does not take {fixed[0]}, whose sizes are fixed; benchbook run does")
    absent, trials = absences(engines), []
    for name, engine in engines.items():
        trials.append(trial := Trial(name, name, engine, threads))
        if isinstance(engine, Broken) and engine.failure:
            trial.fail(engine.failure)
        elif name in absent:
            trial.fail(Failure("unavailable", absent[name]))
    return trials


def _final(search: Search) -> ComparisonRecord:
    """Time the finalists. The baseline is the float model at its own best thread count."""
    floats = [search.trials[0], *search.other_floats]
    final = search.bench.final([*floats, *search.finalists])
    speedups = [row["speedup"] or 0 for row in final.rows()[: len(floats)]]
    best = speedups.index(max(speedups))
    search.trials.remove(floats[best])
    search.trials.insert(0, floats[best])
    candidates = list(final.candidates)
    candidates.insert(0, candidates.pop(best))
    return replace(final, candidates=candidates)


def _ranking(search: Search, final: ComparisonRecord, float_model: Trial) -> list[Trial]:
    """Those that surely beat the float model, and then that. A tie goes to an exact one."""
    by_name = {row["candidate"]: row for row in final.rows()}
    rows = {trial: by_name[trial.name] for trial in search.trials if trial.name in by_name}
    faster = [trial for trial in search.finalists if rows[trial]["verdict"] == "faster"]
    # An exact trial counts by the top of its interval, so a lossy one must beat that.
    faster.sort(key=lambda trial: -rows[trial]["speedup" if trial.lossy else "speedup_high"])
    if rows[float_model]["verdict"] == "slower":
        faster.append(search.trials[0])
    if final.busy:
        # Other work favours fewer threads, and may be gone when the model is served.
        for trial in faster:
            if trial.threads != float_model.threads:
                trial.dropped = "its thread count was not chosen, as the machine was busy"
    return [*(trial for trial in faster if not trial.dropped), float_model]


def _first_that_ships(
    ranking: list[Trial], shipment: Shipment, task: Task, bench: Bench
) -> tuple[Trial, list[str]]:
    """The best trial whose folder passes its check, and the names of that folder's files."""
    for trial in ranking:
        bench.tell(f"writing and checking the folder for {trial.name}")
        try:
            return trial, shipment.write(trial, task, bench)
        except Failure as failure:
            trial.dropped = f"its folder fails its check: {failure.message}"
    raise BadInput(f"nothing was written, as for {FLOAT}, {ranking[-1].dropped}")


def _without_samples(record: TuningRecord, facts: Facts) -> TuningRecord:
    """The result for the folder that is shipped: no sample's text, and no picture's name."""
    trials = []
    for trial in record.trials:
        changes = [] if facts.samples.kind == "image" else trial.changes
        trials.append(replace(trial, changes=[replace(change, text="") for change in changes]))
    return replace(record, trials=trials)


def _record(
    search: Search,
    prepared: Prepared,
    final: ComparisonRecord,
    chosen: Trial,
    folder: str,
    written: list[str],
) -> TuningRecord:
    bench, facts, tally = search.bench, prepared.facts, chosen.tally
    assert tally
    assert chosen.form
    notes = [*facts.own.notes, *(chosen.form.notes if chosen.form is not facts.own else ())]
    if bench.timed[1:]:
        notes.append(f"Of the samples, a time is {describe_mix(facts.shapes, bench.timed)}")
    notes.append(f"{search.task.description} The reference is {facts.whose}.")
    if search.held_out:
        notes.append(
            f"The search used {len(bench.search):,} samples. A row that says held out has its "
            f"agreement from the other {len(search.held_out):,}."
        )
    elif search.exact_only:
        notes.append(f"{search.exact_only[0].upper()}{search.exact_only[1:]}.")
    finalists = {candidate.name for candidate in final.candidates}
    proof = None
    if search.held_out and chosen.lossy and tally.interval(search.risk).low < search.goal:
        proof = samples_to_prove(tally, search.goal, search.risk)
    return TuningRecord(
        replace(final, notes=[*notes, *search.notes, *final.notes]),
        [_trial_record(search, trial, trial.name in finalists) for trial in search.trials],
        chosen.name,
        folder,
        written,
        search.goal,
        search.task.unit,
        search.harm,
        *((2 * proof[0], proof[1]) if proof else ()),
    )


def _trial_record(search: Search, trial: Trial, finalist: bool) -> TrialRecord:
    record = TrialRecord(
        trial.name, None if finalist else trial.heat, trial.lossy, [*trial.spared], trial.dropped
    )
    if not (tally := trial.tally) or trial.row["status"] != "ok":
        return record
    samples, changes = search.bench.facts.samples, []
    for part in [tally, *([search.tally(trial, search.bench.search)] if trial.held_out else [])]:
        for number, count in part.counts.items():
            if count.change:
                text = " | ".join(samples.items[number]) if samples.kind == "text" else ""
                text = text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}…"
                held_out = trial.held_out and part is tally
                changes.append(Change(samples.places[number], text, count.change, held_out))
    return replace(
        record,
        agreement=[*tally.interval(search.risk if trial.held_out else RISK)],
        answers=[*tally.answers()],
        samples=len(tally.counts),
        held_out=trial.held_out,
        changes=changes[:_MOST_CHANGES],
        changed_samples=len(changes),
    )
