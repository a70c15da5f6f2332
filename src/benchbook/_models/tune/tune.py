"""``tune``: from a model and some samples to the fastest file that keeps its answers."""

import math
import numbers
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from benchbook._core import arguments, files
from benchbook._core.errors import BadInput, Failure, refusing, require_extra
from benchbook._core.log import stage
from benchbook._core.progress import reporting_if_watched
from benchbook._core.records import ComparisonRecord
from benchbook._core.threads import default_threads
from benchbook._models import options
from benchbook._models.destination import Destination
from benchbook._models.endings import warn_of, write_page
from benchbook._models.engines.engine import Engine
from benchbook._models.inputs.mix import value_counts
from benchbook._models.inputs.processor import Samples
from benchbook._models.inputs.samples import read_samples
from benchbook._models.loaders.source import Source, identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.prepare import prepare
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.task import MIN_SAMPLES, TASKS, TaskOptions
from benchbook._models.tune import plan
from benchbook._models.tune.choice import ranking, with_best_float_first
from benchbook._models.tune.folder import RESERVED, RESULT, FolderWriter, files_in
from benchbook._models.tune.goal import Goal, goal_for
from benchbook._models.tune.record import TuningRecord
from benchbook._models.tune.recording import tuning_record, without_samples
from benchbook._models.tune.result import Tuning
from benchbook._models.tune.search import Search
from benchbook._models.tune.split import halves
from benchbook._models.tune.trials import TrialRunner
from benchbook._models.workspace import Workspace, temporary_workspace


def tune(
    model: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    labels: str | None = None,
    keep: float | None = None,
    agree: float | None = None,
    throughput: bool = False,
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
    asked = TaskOptions(task, tolerance, class_axis, threshold)
    _require_task_options(asked)
    _require_goal(inputs, labels, keep, agree, throughput)
    options.require_limits(timeout, budget, tolerance)
    threads = default_threads() if threads is None else threads
    arguments.require_count("threads", threads)
    named = None if engines is None else _named_engines(engines, source, timeout)
    destination = Destination(output, source, "tune", files_in)
    if html is not None:
        reserved = destination.paths_of(*RESERVED)
        arguments.require_writable(html, inputs, output, *source.files(), *reserved)
    input_options = InputOptions(
        remedy="Give real values with --inputs",
        path=None if inputs is None else os.fspath(inputs),
        samples=read_samples(inputs, column, encoding, sheet, labels),
        labels=labels,
        task=task,
        for_shipping=True,
        for_batches=bool(throughput),
    )

    with reporting_if_watched("tune"), temporary_workspace(timeout, threads) as workspace:
        engines_to_try = named or plan.shippable_engines(source)
        formats = ["onnx", *(engine.form for engine in engines_to_try.values())]
        prepared = prepare(source, input_options, formats, workspace)
        with refusing(f"{source.given} has no ONNX file to tune", always=True):
            prepared.file("onnx")
        goal = goal_for(prepared.reference, asked, agree, keep)
        search = _new_search(prepared, goal, input_options, tolerance, budget, workspace)
        writer = FolderWriter(search.runner, goal, tolerance)
        _rehearse(writer, search)
        _try_batches_in_float(writer, search)
        with _refusing_a_failed_float_model():
            final = _search_and_time(search, named)
        record = _ship(search, final, writer, destination)

    result = Tuning(record)
    if named:
        warn_of(result._failures())
    if html is not None:
        _write_page(html, record, destination, prepared.reference.samples)
    return result


def _write_page(
    path: str | os.PathLike[str], record: TuningRecord, destination: Destination, samples: Samples
) -> None:
    """A page within the folder would be shipped, so it gets no sample's text."""
    from benchbook._models.tune.page import tune_page  # It loads Matplotlib.

    if destination.holds(path):
        record = without_samples(record, samples)
    write_page(path, tune_page(Tuning(record)))


def _require_goal(
    inputs: object, labels: object, keep: float | None, agree: float | None, throughput: bool
) -> None:
    for name, value in {"agree": agree, "keep": keep}.items():
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if value is not None and not (is_number and 1 < value <= 100):
            raise BadInput(
                f"{name} is a percentage, above 1 and at most 100, such as 99, not {value!r}"
            )
    if labels is None and keep is not None:
        raise BadInput("--keep needs --labels; without true labels, --agree sets the goal")
    if labels is not None:
        if not (isinstance(labels, str) and labels.strip()):
            raise BadInput(f"labels must be the name of a column, not {labels!r}")
        require_extra("sklearn")
    if inputs is None and (labels or throughput):
        raise BadInput(f"{'--labels' if labels else '--throughput'} needs --inputs")


def _require_task_options(asked: TaskOptions) -> None:
    if asked.task is not None and asked.task not in TASKS:
        raise BadInput(f"there is no task {asked.task!r}; choose from {', '.join(TASKS)}")
    if not isinstance(asked.class_axis, int | None):
        raise BadInput(f"class_axis must be a whole number, not {asked.class_axis!r}")
    if asked.threshold is not None and not math.isfinite(asked.threshold):
        raise BadInput(f"threshold must be a finite number, not {asked.threshold!r}")


def _named_engines(given: Sequence[str] | str, source: Source, timeout: float) -> dict[str, Engine]:
    engines = options.engines_for(given, [source], timeout)
    for name, engine in engines.items():
        if engine.form == "onnx-fixed":
            raise BadInput(f"tune does not take {name}, whose sizes are fixed; benchbook run does")
    return engines


def _new_search(
    model: PreparedModel,
    goal: Goal,
    input_options: InputOptions,
    tolerance: float | None,
    budget: float | None,
    workspace: Workspace,
) -> Search:
    """Decide which samples the search may see, and in batches of which sizes."""
    exact_only = _why_exact_only(model, has_inputs=input_options.path is not None)
    search_samples = list(range(model.reference.count))
    held_out: list[int] = []
    if not exact_only:
        are_pairs = bool(goal.scorer and goal.answer and goal.answer.kind == "embeddings")
        search_samples, held_out = halves(value_counts(model.shapes), goal.task.queries, are_pairs)
    runner = TrialRunner(model, search_samples, tolerance, budget, workspace)
    batch_sizes = plan.batch_sizes(runner) if input_options.for_batches else []
    baseline = plan.float_trial(runner, batch_sizes)
    return Search(runner, goal, baseline, held_out, exact_only, batch_sizes)


def _why_exact_only(model: PreparedModel, has_inputs: bool) -> str | None:
    """Why the samples could not vouch for a lossy engine, if they could not."""
    if not has_inputs:
        return "a lossy engine is chosen only with --inputs"
    if model.reference.count < MIN_SAMPLES:
        return f"a lossy engine is chosen only with {MIN_SAMPLES} different samples or more"
    if model.reference.allowed.caveat:
        return f"a lossy engine is not chosen, since {model.reference.allowed.caveat}"
    return None


def _rehearse(writer: FolderWriter, search: Search) -> None:
    """Check a script for the float model before the search, so that a refusal comes early."""
    model = search.runner.model
    if not model.preprocessing:
        return
    context = f"predict.py cannot reproduce {model.source.given}, even in float"
    with (
        stage("checking predict.py against the model's own library"),
        refusing(context, always=True),
    ):
        writer.rehearse(replace(search.baseline, batch=None))


def _try_batches_in_float(writer: FolderWriter, search: Search) -> None:
    """The probe had only two samples. If real batches fail, the search goes on without any."""
    baseline = search.baseline
    if not baseline.is_batched:
        return
    try:
        search.runner.check(baseline, search.runner.search_samples + search.held_out)
        writer.rehearse(baseline)
    except Failure as failure:
        search.notes.append(
            f"In batches of {baseline.batch}, the float model fails: {failure.message}."
        )
        search.baseline = replace(baseline, batch=1)
        search.batch_sizes = [1]


@contextmanager
def _refusing_a_failed_float_model() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        message = f"the float model fails in ONNX Runtime: {failure.message}"
        if failure.status == "mismatch":
            message += "; --tolerance loosens the check"
        raise BadInput(message) from None


def _search_and_time(search: Search, named: dict[str, Engine] | None) -> ComparisonRecord:
    """Find the finalists, and time them with the float model in each of its settings."""
    runner = search.runner
    may_be_lossy = not search.exact_only
    engines = named or plan.shippable_engines(runner.model.source, lossy_too=may_be_lossy)
    search.run(plan.first_trials(engines, search.baseline, runner, may_be_lossy, bool(named)))
    floats = [search.baseline, *search.other_floats]
    final = runner.time_final([*floats, *search.finalists])
    return with_best_float_first(final, len(floats))


def _ship(
    search: Search, final: ComparisonRecord, writer: FolderWriter, destination: Destination
) -> TuningRecord:
    """Deliver the best trial whose folder passes its check.

    If the folder cannot be written, the search is still recorded, with no files.
    """
    ranked = ranking(final, [search.baseline, *search.other_floats], search.finalists)
    chosen = ranked[0]
    with files.warn_if_not_written(destination.given), destination.staging() as folder:
        chosen, names = writer.write_first_that_passes(ranked, folder)
        record = tuning_record(search, final, chosen, destination.given, names)
        samples = search.runner.model.reference.samples
        Tuning(without_samples(record, samples)).save(folder / RESULT)
        destination.deliver(folder)
        return record
    # An error in writing has become a warning, and left the block above.
    return tuning_record(search, final, chosen, destination.given, files=[])
