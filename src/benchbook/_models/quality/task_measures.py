"""Make the measures of agreement for a task, from the outputs that fit it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchbook._core.errors import BadInput
from benchbook._models.quality.agreement import Evidence, Labels, Measure, Neighbours, Order, Tags
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.task_fit import arrays_of, class_axes

# If so many whole samples have one label, the model is there to find the others.
_BACKGROUND_SHARE = 0.9
# Rounding can take a probability this far outside the range from 0 to 1.
_PROBABILITY_SLACK = 1e-6


def queries_of(reference: Reference) -> list[str] | None:
    """Each sample's query, if the samples are pairs of a query and a passage."""
    items = reference.samples.items
    if len(items[0]) != 2:
        return None
    return [item[0] for item in items]


@dataclass
class MeasureBuilder:
    """Makes a task's measures, and gathers remarks on what it had to assume."""

    reference: Reference
    #: Whether the checkpoint declares this very task, so that the rest of its word holds too.
    is_declared: bool
    #: The user's ``--class-axis``, which is for the first output, and ``--threshold``.
    class_axis: int | None
    threshold: float | None
    remarks: list[str] = field(default_factory=list)

    def measures(self, kind: str, names: list[str]) -> list[Measure]:
        """A measure for each way in which these outputs can be read as the task's answers."""
        if kind == "labels":
            return self._label_measures(names)
        if kind == "tags":
            return [Tags(name, self.threshold_for(name)) for name in names]
        if kind == "embeddings":
            return [Neighbours(name, pooling) for name in names for pooling in self._poolings(name)]
        if kind == "score":
            return self._order_measures(names)
        raise NotImplementedError(f"nothing counts the answers of the task {kind}")

    def _order_measures(self, names: list[str]) -> list[Measure]:
        queries = queries_of(self.reference)
        if queries:
            self.remarks.append(
                "Pairs count within each query, and none stays if its best passage changes."
            )
        return [Order(name, queries) for name in names]

    def _label_measures(self, names: list[str]) -> list[Measure]:
        # A checkpoint's outputs make one answer together, such as the two ends of a span.
        groups = [names] if self.is_declared else [[name] for name in names]
        measures: list[Measure] = []
        for index, group in enumerate(groups):
            asked_axis = self.class_axis if index == 0 else None
            for axis in self._axes(group[0], asked_axis):
                measures.append(self._labels(group, axis))
        return measures

    def _axes(self, name: str, axis: int | None) -> list[int]:
        """The axes along which the classes may lie, given any that the user has named."""
        first = arrays_of(self.reference, name)[0]
        if first.dtype.kind != "f":  # These are labels already, and the axis is not used.
            return [-1]
        if axis is None and self.is_declared:
            axis = self.reference.purpose.class_axis
        if axis is not None:
            if not -first.ndim <= axis < first.ndim or first.shape[axis] < 2:
                shape = list(first.shape)
                raise BadInput(f"{name!r} has the shape {shape}, with no classes on axis {axis}")
            return [axis]

        axes = class_axes(self.reference, name)
        if len(axes) > 1:
            self.remarks.append(
                f"The classes of {name!r} may lie on axis {' or '.join(map(str, axes))}, so the "
                "worst counts; --class-axis settles that."
            )
        return axes

    def _labels(self, names: list[str], axis: int) -> Labels:
        class_names = {}
        background = None
        if self.is_declared:
            class_names = self.reference.purpose.labels
            background = self.reference.purpose.background
        if background is None and len(names) == 1:
            background = self._guess_background(names[0], axis)
        if background is not None:
            shown = class_names.get(background, background)
            self.remarks.append(f"The background, label {shown}, counts only where it changes.")
        return Labels(names, axis, background, class_names)

    def _guess_background(self, name: str, axis: int) -> Any:
        """The commonest label, if a row has one for each position or nearly all rows have it."""
        evidence = Evidence.of_reference(self.reference)
        measure = Labels([name], axis)
        counts = Counter[Any]()
        for number in evidence.numbers:
            labels, _ = measure.labels(evidence, (name, number))
            counts.update(labels.tolist())
        if not counts:  # Every position is padding or a tied rank.
            return None

        commonest, count = counts.most_common(1)[0]
        rows = sum(len(output) for output in arrays_of(self.reference, name))
        is_by_position = counts.total() > rows
        if is_by_position or count >= _BACKGROUND_SHARE * counts.total():
            return commonest
        return None

    def threshold_for(self, name: str) -> float:
        """The value of this output above which a tag is on."""
        if self.threshold is not None:
            return self.threshold
        if self.is_declared:
            return self.reference.purpose.threshold or 0.0
        # Probabilities never leave the range from 0 to 1, and logits of tags that are off do.
        are_probabilities = all(
            output.min() >= -_PROBABILITY_SLACK and output.max() <= 1 + _PROBABILITY_SLACK
            for output in arrays_of(self.reference, name)
        )
        threshold = 0.5 if are_probabilities else 0.0
        self.remarks.append(f"A tag is on above {threshold:g}; --threshold sets another.")
        return threshold

    def _poolings(self, name: str) -> list[str]:
        has_token_axis = arrays_of(self.reference, name)[0].ndim == 3
        if not has_token_axis:
            return ["mean"]
        self.remarks.append(
            f"{name!r} has a vector for each token, so the worst counts of their mean, the first "
            "and the last."
        )
        return ["mean", "first", "last"]
