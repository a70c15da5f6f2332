"""Decide what counts as a model's answer, from what its checkpoint or its user says."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchbook._core.errors import BadInput
from benchbook._models.quality.agreement import SINGLE_VALUE, Closeness, Evidence, Measure
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.tally import Tally
from benchbook._models.quality.task_fit import fits, task_advice
from benchbook._models.quality.task_measures import MeasureBuilder, queries_of

#: What a model may give, and what is then counted.
TASKS = {
    "labels": "labels",
    "tags": "sets of tags",
    "embeddings": "nearest neighbours",
    "score": "orders of pairs",
    "other": "outputs",
}
#: How far an output that no task covers may be off by default, as a share of its norm.
TOLERANCE = 0.05
#: With fewer samples, nearly anything would agree.
MIN_SAMPLES = 8


class TaskOptions(NamedTuple):
    """What the user says of the model's outputs."""

    task: str | None = None
    tolerance: float | None = None
    class_axis: int | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Task:
    """What a model's answers are, and how to count those that stay."""

    #: One of ``TASKS``.
    kind: str
    reference: Reference
    #: Where the outputs can be read in several ways, each has a measure, and the worst counts.
    measures: list[Measure]
    description: str
    #: The outputs that ``predict`` returns.
    answers: list[str]
    #: Each sample's query, where the answers are orders within queries.
    queries: list[str] | None = None

    @property
    def unit(self) -> str:
        """What is counted, in the plural."""
        return TASKS[self.kind]

    def tally(self, got: Outputs, numbers: Sequence[int]) -> Tally:
        """Count the answers that stay in the samples with these numbers, by the worst measure."""
        evidence = Evidence(got, self.reference, numbers)
        tallies = [measure.tally(evidence) for measure in self.measures]
        return min(tallies, key=lambda tally: tally.share)


def task_of(reference: Reference, asked: TaskOptions) -> Task:
    """The task that the user names, or else the checkpoint's. Without one, a tolerance decides."""
    kind = asked.task or declared_task(reference)
    if asked.class_axis is not None and kind != "labels":
        raise BadInput("--class-axis needs --task labels")
    if asked.threshold is not None and kind != "tags":
        raise BadInput("--threshold needs --task tags")
    if kind is None:
        return _task_by_tolerance(reference, asked, remark=task_advice(reference))
    if kind == "other":
        return _task_by_tolerance(reference, asked)

    answers = answer_names(reference)
    fitting = [name for name in answers if fits(kind, reference, name)]
    if fitting:
        return _task_by_answers(reference, asked, kind, fitting)
    if asked.task:
        refusal = f"--task {kind} fits none of the model's outputs ({', '.join(answers)})."
        raise BadInput(f"{refusal} {task_advice(reference)}".strip())
    return _task_by_tolerance(reference, asked)


def other_outputs(reference: Reference, asked: TaskOptions, scored: str) -> Task | None:
    """Hold to the tolerance every output but the ``scored`` one, if there are any."""
    others = [name for name in reference.names if name != scored]
    if not others:
        return None
    tolerance = _tolerance(asked)
    description = (
        f"The labels do not cover {_quoted(others)}, which must stay within {tolerance:g} of the "
        "norm; --tolerance sets that."
    )
    return Task("other", reference, [Closeness(others, tolerance)], description, others)


def _task_by_tolerance(reference: Reference, asked: TaskOptions, remark: str = "") -> Task:
    tolerance = _tolerance(asked)
    rule = (
        "Agreement is the share of samples in which every output is off by at most "
        f"{tolerance:g} of its norm, and no value by over {SINGLE_VALUE * tolerance:g}."
    )
    return Task(
        kind="other",
        reference=reference,
        measures=[Closeness(reference.names, tolerance)],
        description=f"{rule} {remark}".strip(),
        answers=answer_names(reference),
    )


def _task_by_answers(
    reference: Reference, asked: TaskOptions, kind: str, fitting: list[str]
) -> Task:
    """Count the answers in the ``fitting`` outputs, and hold the others to the tolerance."""
    declared = declared_task(reference)
    builder = MeasureBuilder(
        reference,
        is_declared=kind == declared,
        class_axis=asked.class_axis,
        threshold=asked.threshold,
    )
    measures = builder.measures(kind, fitting)
    _, answer_count = measures[0].tally(Evidence.of_reference(reference)).answers()
    if not answer_count:
        return _task_by_tolerance(reference, asked, f"The samples give no {TASKS[kind]} to count.")
    sentences = [f"Agreement is the share of {TASKS[kind]} that stay, by {_quoted(fitting)}."]
    sentences += builder.remarks

    queries = queries_of(reference) if kind == "score" else None
    if _too_little_to_count(answer_count, reference.count, queries):
        covered = []
    elif declared:
        covered = fitting
    else:
        # Only a checkpoint can say that a task covers an output. The user's word is for the first.
        covered = fitting[:1]
    others = [name for name in reference.names if name not in covered]
    if others:
        tolerance = _tolerance(asked)
        measures.append(Closeness(others, tolerance))
        sentences.append(
            f"As many samples must keep {_quoted(others)} within {tolerance:g} of the norm."
        )
    return Task(
        kind=kind,
        reference=reference,
        measures=measures,
        description=" ".join(dict.fromkeys(sentences)),
        answers=answer_names(reference),
        queries=queries,
    )


def declared_task(reference: Reference) -> str | None:
    """The checkpoint's task, if the model has the outputs that go with it."""
    purpose = reference.purpose
    if purpose.task and set(purpose.outputs) <= set(reference.names):
        return purpose.task
    return None


def answer_names(reference: Reference) -> list[str]:
    """The outputs that the declared task needs, or else all."""
    if declared_task(reference):
        return list(reference.purpose.outputs)
    return reference.names


def _too_little_to_count(answers: int, samples: int, queries: list[str] | None) -> bool:
    """Whether a few answers would have to vouch for many samples that give none."""
    passages_by_query = Counter(queries or ())
    in_no_pair = sum(passages == 1 for passages in passages_by_query.values())
    return answers < MIN_SAMPLES <= samples or in_no_pair > samples / 2


def _tolerance(asked: TaskOptions) -> float:
    return TOLERANCE if asked.tolerance is None else asked.tolerance


def _quoted(names: list[str]) -> str:
    return ", ".join(repr(name) for name in names)
