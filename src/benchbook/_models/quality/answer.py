"""Find the output that holds one answer for each sample, which a true label can stand beside."""

from dataclasses import dataclass

import numpy as np

from benchbook._models.quality.reference import Reference
from benchbook._models.quality.task import TaskOptions, answer_names, declared_task
from benchbook._models.quality.task_fit import arrays_of, fits
from benchbook._models.quality.task_measures import MeasureBuilder

# Rounding can take a sum of probabilities this far from 1.
_PROBABILITY_SLACK = 0.01


@dataclass(frozen=True)
class Answer:
    """An output, and how to read it."""

    #: One of ``task.TASKS``.
    kind: str
    output: str
    #: For class scores and for tags, how many there are. It is None for any other answer.
    class_count: int | None
    class_names: dict[int, str]
    #: Whether those scores are probabilities, and not logits.
    are_probabilities: bool
    #: For tags, the value above which one is on.
    threshold: float


def single_answer(reference: Reference, asked: TaskOptions) -> Answer | None:
    """The model's answer, if its task is known and it gives just one for each sample."""
    declared = declared_task(reference)
    kind = asked.task or declared
    if kind is None or kind == "other":
        return None
    fitting = [name for name in answer_names(reference) if fits(kind, reference, name)]
    has_several_parts = kind == declared and len(fitting) > 1  # Such as the two ends of a span.
    if not fitting or has_several_parts:
        return None
    name = fitting[0]
    outputs = arrays_of(reference, name)
    if not _is_one_answer(kind, outputs):
        return None

    threshold = 0.0
    if kind == "tags":
        builder = MeasureBuilder(reference, kind == declared, asked.class_axis, asked.threshold)
        threshold = builder.threshold_for(name)
    has_classes = kind == "tags" or (kind == "labels" and outputs[0].dtype.kind == "f")
    is_declared_as_logits = kind == declared == "tags"
    return Answer(
        kind,
        name,
        class_count=outputs[0].size if has_classes else None,
        class_names=reference.purpose.labels if declared else {},
        are_probabilities=not is_declared_as_logits and _are_probabilities(kind, outputs),
        threshold=threshold,
    )


def _is_one_answer(kind: str, outputs: list[np.ndarray]) -> bool:
    """Whether each output is one vector or one value, and not one for each row, token or pixel."""
    if any(output.ndim > 1 and len(output) > 1 for output in outputs):
        return False
    if kind == "embeddings":
        return True
    first = outputs[0]
    if first.dtype.kind not in "biuf" or any(output.shape != first.shape for output in outputs):
        return False
    is_one_value = kind == "score" or (kind == "labels" and first.dtype.kind != "f")
    return first.size == 1 if is_one_value else first.squeeze().ndim <= 1


def _are_probabilities(kind: str, outputs: list[np.ndarray]) -> bool:
    for output in outputs:
        if output.min() < -_PROBABILITY_SLACK or output.max() > 1 + _PROBABILITY_SLACK:
            return False
        if kind == "labels" and abs(output.sum() - 1) > _PROBABILITY_SLACK:
            return False
    return True
