"""Decide what counts as a model's answer, from what its checkpoint or its user says."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._measure.check.snapshot import Array
from benchbook._models.quality.agreement import (
    SINGLE_VALUE,
    Closeness,
    Evidence,
    Labels,
    Measure,
    Neighbours,
    Order,
    Tags,
    values_of,
)
from benchbook._models.quality.allowed import Outputs
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.tally import Tally

#: What a model may give, and what is then counted.
TASKS = {
    "labels": "labels",
    "tags": "sets of tags",
    "embeddings": "nearest neighbours",
    "score": "orders of pairs",
    "other": "outputs",
}
TOLERANCE = 0.05
#: With fewer samples, nearly anything would agree.
MIN_SAMPLES = 8
# If so many whole samples have one label, the model is there to find the others.
_BACKGROUND_SHARE = 0.9


class TaskOptions(NamedTuple):
    """What the user says of the model's outputs."""

    task: str | None = None
    tolerance: float | None = None
    class_axis: int | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Task:
    """Where the outputs can be read in several ways, each has a measure, and the worst counts."""

    kind: str
    reference: Reference
    measures: list[Measure]
    description: str
    #: The outputs that ``predict`` returns.
    answers: list[str]
    #: Each feed's query, where the answers are orders within queries.
    queries: list[str] | None = None

    @property
    def unit(self) -> str:
        return TASKS[self.kind]

    def tally(self, got: Outputs, numbers: Sequence[int]) -> Tally:
        evidence = _evidence(self.reference, got, numbers)
        tallies = (measure.tally(evidence) for measure in self.measures)
        return min(tallies, key=lambda tally: tally.share)


def task_of(reference: Reference, asked: TaskOptions) -> Task:
    purpose = reference.purpose
    is_declared = bool(purpose.task) and set(purpose.outputs) <= set(reference.names)
    kind = asked.task or (purpose.task if is_declared else None)
    returned = list(purpose.outputs) if is_declared else reference.names
    tolerance = TOLERANCE if asked.tolerance is None else asked.tolerance
    for option, value, task in (
        ("--class-axis", asked.class_axis, "labels"),
        ("--threshold", asked.threshold, "tags"),
    ):
        if value is not None and kind != task:
            raise BadInput(f"{option} needs --task {task}")

    def by_tolerance(reason: str) -> Task:
        rule = (
            f"Agreement is the share of samples in which every output is off by at most "
            f"{tolerance:g} of its norm, and no value by over {SINGLE_VALUE * tolerance:g}."
        )
        measures: list[Measure] = [Closeness(reference.names, tolerance)]
        return Task("other", reference, measures, f"{rule} {reason}".strip(), returned)

    if kind is None or kind == "other":
        return by_tolerance("" if kind else _advice(reference))
    fitting = [name for name in returned if _fits(kind, reference, name)]
    if not fitting and asked.task:
        raise BadInput(
            f"--task {kind} fits none of the model's outputs ({', '.join(returned)}). "
            f"{_advice(reference)}".strip()
        )
    if not fitting:
        return by_tolerance("")

    reading = _Reading(reference, asked, is_declared and kind == purpose.task)
    measures = reading.measures(kind, fitting)
    own = _evidence(reference, reference.outputs, range(reference.count))
    counted = measures[0].tally(own).answers()[1]
    if not counted:
        return by_tolerance(f"The samples give no {TASKS[kind]} to count.")
    queries = reading.queries() if kind == "score" else None
    # Only a checkpoint can say that the task covers an output. The user's word is for the first.
    covered = fitting if is_declared else fitting[:1]
    if _too_little_to_count(counted, reference.count, queries):
        covered = []
    sentences = [
        f"Agreement is the share of {TASKS[kind]} that stay, by {', '.join(map(repr, fitting))}.",
        *reading.remarks,
    ]
    if others := [name for name in reference.names if name not in covered]:
        measures.append(Closeness(others, tolerance))
        listed = ", ".join(map(repr, others))
        sentences.append(f"As many samples must keep {listed} within {tolerance:g} of the norm.")
    return Task(kind, reference, measures, " ".join(dict.fromkeys(sentences)), returned, queries)


def _too_little_to_count(answers: int, samples: int, queries: list[str] | None) -> bool:
    """Whether a few answers would have to vouch for many samples that give none."""
    alone = sum(count == 1 for count in Counter(queries or ()).values())
    return answers < MIN_SAMPLES <= samples or alone > samples / 2


class _Reading:
    """Makes the measures for a task, and remarks on what they had to allow for."""

    def __init__(self, reference: Reference, asked: TaskOptions, is_declared: bool) -> None:
        self._reference, self._asked, self._is_declared = reference, asked, is_declared
        self.remarks: list[str] = []

    def measures(self, kind: str, names: list[str]) -> list[Measure]:
        if kind == "labels":
            groups = [names] if self._is_declared else [[name] for name in names]
            measures: list[Measure] = []
            for group in groups:
                asked_axis = self._asked.class_axis if group is groups[0] else None
                measures += [self._labels(group, axis) for axis in self._axes(group[0], asked_axis)]
            return measures
        if kind == "tags":
            return [Tags(name, self._threshold(name)) for name in names]
        if kind == "embeddings":
            return [Neighbours(name, way) for name in names for way in self._poolings(name)]
        if self.queries():
            self.remarks.append(
                "Pairs count within each query, and none stays if its best passage changes."
            )
        return [Order(name, self.queries()) for name in names]

    def queries(self) -> list[str] | None:
        items = self._reference.samples.items
        return [item[0] for item in items] if len(items[0]) == 2 else None

    def _axes(self, name: str, axis: int | None) -> list[int]:
        """The axes along which the classes may lie, given any that the user has named."""
        outputs = _outputs(self._reference, name)
        rank = outputs[0].ndim
        if axis is None and self._is_declared:
            axis = self._reference.purpose.class_axis
        if outputs[0].dtype.kind != "f":
            return [-1]
        if axis is not None:
            if not -rank <= axis < rank or outputs[0].shape[axis] < 2:
                shape = list(outputs[0].shape)
                raise BadInput(f"{name!r} has the shape {shape}, with no classes on axis {axis}")
            return [axis]
        axes = _class_axes(self._reference, name)
        if len(axes) > 1:
            self.remarks.append(
                f"The classes of {name!r} may lie on axis {' or '.join(map(str, axes))}, so the "
                "worst counts; --class-axis settles that."
            )
        return axes

    def _labels(self, names: list[str], axis: int) -> Labels:
        reference, purpose = self._reference, self._reference.purpose
        class_names = purpose.labels if self._is_declared else {}
        background = purpose.background if self._is_declared else None
        if background is None and len(names) == 1:
            numbers = range(reference.count)
            evidence, plain = _evidence(reference, reference.outputs, numbers), Labels(names, axis)
            labels = [plain.labels(evidence, (names[0], number))[0] for number in numbers]
            counts = Counter(np.concatenate(labels).tolist())
            ((commonest, count),) = counts.most_common(1)
            rows = sum(len(output) for output in _outputs(reference, names[0]))
            by_position = counts.total() > rows
            if by_position or count >= _BACKGROUND_SHARE * counts.total():
                background = commonest
        if background is not None:
            shown = class_names.get(background, background)
            self.remarks.append(f"The background, label {shown}, counts only where it changes.")
        return Labels(names, axis, background, class_names)

    def _threshold(self, name: str) -> float:
        if self._asked.threshold is not None:
            return self._asked.threshold
        if self._is_declared:
            return self._reference.purpose.threshold or 0.0
        # Probabilities never leave the range from 0 to 1, and logits of tags that are off do.
        outputs = _outputs(self._reference, name)
        probabilities = all(x.min() >= -1e-6 and x.max() <= 1 + 1e-6 for x in outputs)
        threshold = 0.5 if probabilities else 0.0
        self.remarks.append(f"A tag is on above {threshold:g}; --threshold sets another.")
        return threshold

    def _poolings(self, name: str) -> list[str]:
        if _outputs(self._reference, name)[0].ndim != 3:
            return ["mean"]
        self.remarks.append(
            f"{name!r} has a vector for each token, so the worst counts of their mean, the first "
            "and the last."
        )
        return ["mean", "first", "last"]


def _evidence(reference: Reference, got: Outputs, numbers: Sequence[int]) -> Evidence:
    return Evidence(got, reference.outputs, numbers, reference.samples.places, reference.allowed)


def _outputs(reference: Reference, name: str) -> list[np.ndarray]:
    return [values_of(reference.outputs[name, number]) for number in range(reference.count)]


def _class_axes(reference: Reference, name: str) -> list[int]:
    """The axes after the batch's that have one size, of two or more, in every sample."""
    outputs = _outputs(reference, name)
    sizes = list(zip(*(output.shape for output in outputs), strict=False))
    first = 1 if len(sizes) > 1 else 0
    steady = [n for n in range(first, len(sizes)) if min(sizes[n]) == max(sizes[n]) > 1]
    return [axis for axis in steady if axis not in reference.free_axes.get(name, ())] or steady


def _fits(kind: str, reference: Reference, name: str) -> bool:
    """Whether the output has the type and the shape that the task needs."""
    first: Any = reference.outputs[name, 0]
    if reference.allowed.noise or reference.allowed.finds or not isinstance(first, Array | list):
        return False
    values = values_of(first)
    if not values.size or isinstance(values.flat[0], dict | list | Array):
        return False
    if values.dtype.kind != "f":
        return kind == "labels" or (kind == "tags" and values.dtype.kind in "biu")
    if kind == "labels":
        return (name in reference.purpose.outputs and values.size > 1) or bool(
            _class_axes(reference, name)
        )
    if kind == "embeddings":
        widths = {_vector_width(output) for output in _outputs(reference, name)}
        return len(widths) == 1 and widths.pop() > 1
    return kind == "tags" or values.size == len(values)


def _vector_width(output: np.ndarray) -> int:
    """The length of a row's vector. An output with three axes has one for each token."""
    return int(output.shape[-1] if output.ndim in (1, 3) else np.prod(output.shape[1:]))


def _advice(reference: Reference) -> str:
    """The tasks that would fit a model that declares none."""
    meanings = {
        "labels": "class scores or labels",
        "tags": "a yes or no for each value",
        "embeddings": "vectors to search",
        "score": "a score to rank by",
    }
    fitting = [kind for kind in meanings if any(_fits(kind, reference, n) for n in reference.names)]
    choices = "; ".join(f"--task {kind} for {meanings[kind]}" for kind in fitting)
    return choices and f"Naming its task may allow more: {choices}."
