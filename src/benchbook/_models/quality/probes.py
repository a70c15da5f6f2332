"""In a worker: ask the reference itself where its outputs may rightly differ."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput, as_failure
from benchbook._measure.check.snapshot import Array, leaves, snapshot
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.quality.allowed import AllowedDifferences, NamedOutputs, Noise
from benchbook._models.quality.output_check import are_same
from benchbook._models.quality.padding import Run, padded_outputs
from benchbook._models.signature import ModelInput

# A random output is drawn this often, and may lie this many standard deviations from the usual.
_DRAWS = 16
_DEVIATIONS = 10
# A tie of two stays unseen in this many shuffles once in 256 times.
_SHUFFLES = 8
_MORE_SHUFFLES_AFTER_A_TIE = 24
_NAMES_IN_A_NOTE = 4


def probe(
    model: LoadedModel, inputs: Sequence[ModelInput], outputs: Sequence[NamedOutputs]
) -> AllowedDifferences:
    """Find the model's noise, ties, padding and detections, given its outputs for these inputs."""
    traits = model.traits(inputs[0])
    prober = _Prober(model, inputs, outputs)
    if traits.random or not prober.repeats_itself():
        prober.allow_noise()
    if traits.run_with_random_ties:
        prober.allow_ties(traits.run_with_random_ties)
    prober.allow_padding()
    if traits.thresholds:
        prober.allow_detections()
    prober.note_empty_outputs()
    return prober.allowed


class _Prober:
    """Runs experiments on the reference, and gathers in ``allowed`` what they show."""

    def __init__(
        self, model: LoadedModel, inputs: Sequence[ModelInput], outputs: Sequence[NamedOutputs]
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._outputs = outputs
        self.allowed = AllowedDifferences()

    def repeats_itself(self) -> bool:
        return are_same(self._run(self._inputs[0]), self._outputs[0])

    def allow_noise(self) -> None:
        """Bound each output that changes from call to call."""
        noise = self.allowed.noise
        for number, first in enumerate(self._outputs):
            draws = [first]
            draws += [self._run(self._inputs[number]) for _ in range(_DRAWS - 1)]
            for name, output in first.items():
                if not all(are_same({name: draw[name]}, {name: output}) for draw in draws):
                    noise[name, number] = _noise_of([draw[name] for draw in draws])
        if not noise:
            return

        if any(bounds.mean is None for bounds in noise.values()):
            checked = "rough size"
        else:
            checked = f"distance from the mean of {_DRAWS} of its own draws"
        self.allowed.notes.append(
            "The model's output changes from call to call, as with random operators. So in "
            f"{_listed(name for name, _ in noise)}, the check is only of the {checked}."
        )
        if len(noise) == sum(len(named) for named in self._outputs):
            self.allowed.caveat = (
                "its outputs are random, so they were checked only against their spread"
            )

    def allow_ties(self, run_untied: Run) -> None:
        """Leave unchecked the values that move when ties are broken at random."""
        unchecked = self.allowed.unchecked
        for number, named in enumerate(self._outputs):
            for _ in range(_SHUFFLES):
                self._shuffle_ties(run_untied, number)
            if any((name, number) in unchecked for name in named):
                for _ in range(_MORE_SHUFFLES_AFTER_A_TIE):
                    self._shuffle_ties(run_untied, number)

        count = sum(int(mask.sum()) for mask in unchecked.values())
        if count:
            self.allowed.notes.append(
                "The model ranks scores that are tied, and any order of those is right. So "
                f"{count:,} of the values in {_listed(name for name, _ in unchecked)} are not "
                "checked."
            )

    def allow_padding(self) -> None:
        """Leave unchecked the positions that an input marks as padding."""
        padded = padded_outputs(self._run, self._inputs, self._outputs)
        added = [output for output in padded if output.key not in self.allowed.unchecked]
        if not added:
            return
        for output in added:
            self.allowed.unchecked[output.key] = output.mask
        names = _listed(output.key[0] for output in added)
        self.allowed.notes.append(
            f"In {names}, the positions that {added[0].marked_by!r} marks as padding are not "
            "checked."
        )

    def allow_detections(self) -> None:
        """An axis lists detections if its length changes with the input's values, or is 0."""
        seen = self._outputs_for_first_shapes()
        for name, output in self._outputs[0].items():
            if not isinstance(output, Array):
                continue
            axes = _varying_axes([named[name].values.shape for named in seen])
            if len(axes) == 1:
                self.allowed.detection_axes[name] = axes[0]
        if self.allowed.detection_axes:
            self.allowed.notes.append(
                f"How many entries {_listed(self.allowed.detection_axes)} has depends on a "
                "threshold. They are paired with the reference's, and the share with no partner "
                "counts as an error."
            )

    def note_empty_outputs(self) -> None:
        """Say so where the outputs hold nothing that an engine could get wrong."""
        names = list(self._outputs[0])
        # A detector with outputs of fixed sizes fills them with 0 or -1.
        fill_values = (0, -1) if len(names) > 1 else (0,)
        advice = "--inputs takes samples in which it finds something"
        if all(self._holds_only(name, fill_values) for name in names):
            self.allowed.caveat = (
                "nothing was checked, as its outputs are empty or all zero on these inputs"
            )
            self.allowed.notes.append(
                f"The model's outputs are empty or all zero, so nothing was checked; {advice}."
            )
            return
        empty = [name for name in names if self._holds_only(name, values=())]
        if empty:
            self.allowed.notes.append(
                f"Nothing was checked in {_listed(empty)}, which is empty; {advice}."
            )

    def _run(self, model_input: ModelInput) -> NamedOutputs:
        try:
            outputs = self._model.run(model_input)
        except Exception as error:  # A user's model may raise anything.
            raise BadInput(
                f"the model fails on a later call: {as_failure(error).message}"
            ) from None
        return dict(snapshot(outputs))

    def _shuffle_ties(self, run_untied: Run, number: int) -> None:
        """Break one sample's ties at random, and mark the values that move."""
        unchecked = self.allowed.unchecked
        for name, shuffled in snapshot(run_untied(self._inputs[number])).items():
            key = (name, number)
            output = self._outputs[number][name]
            if key in self.allowed.noise or not isinstance(output, Array):
                continue
            if shuffled.values.shape != output.values.shape:
                continue
            if output.values.dtype.kind == "f":
                moved = ~np.isclose(shuffled.values, output.values)
            else:
                moved = shuffled.values != output.values
            if moved.any():
                unchecked[key] = np.asarray(moved | unchecked.get(key, False))

    def _outputs_for_first_shapes(self) -> list[NamedOutputs]:
        """The outputs for inputs of the first sample's shapes: real ones, and that one scaled."""
        first = self._inputs[0]
        shapes = _shapes(first)
        samples = zip(self._inputs, self._outputs, strict=True)
        seen = [named for model_input, named in samples if _shapes(model_input) == shapes]
        if not shapes:
            return seen

        largest = max(reversed(shapes), key=lambda name: first[name].size)
        factors = (0, 0.5, 4, -1) if first[largest].dtype.kind == "f" else (0,)
        for factor in factors:
            with suppress(Exception):  # The model may refuse such values.
                scaled = np.asarray(first[largest] * factor)
                seen.append(self._run(first | {largest: scaled}))
        return seen

    def _holds_only(self, name: str, values: tuple[int, ...]) -> bool:
        """Whether the output has no number but these, in any sample."""
        for named in self._outputs:
            for leaf in leaves(named[name]):
                if not isinstance(leaf, Array) or not np.isin(leaf.values, values).all():
                    return False
        return True


def _noise_of(draws: list[Any]) -> Noise:
    """The bounds that some draws of one random output give."""
    if not isinstance(draws[0], Array):
        return Noise(mean=None, least=0, most=np.inf)
    if len({draw.values.shape for draw in draws}) > 1:
        sizes = [draw.values.size for draw in draws]
        return Noise(mean=None, least=min(sizes) // 2, most=2 * max(sizes))

    float_type = np.result_type(draws[0].values, np.float32)
    stacked = np.array([draw.values for draw in draws], float_type)
    mean = np.asarray(stacked.mean(axis=0))
    from_mean = np.linalg.norm((stacked - mean).reshape(_DRAWS, -1), axis=1)
    from_mean_of_others = from_mean * _DRAWS / (_DRAWS - 1)
    usual = from_mean_of_others.mean()
    # Draws of few distinct values can all lie equally far by chance.
    least_deviation = usual / np.sqrt(4 * mean.size)
    margin = _DEVIATIONS * max(from_mean_of_others.std(ddof=1), least_deviation)
    return Noise(mean, least=float(usual - margin), most=float(usual + margin))


def _shapes(model_input: ModelInput) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for name, value in model_input.items() if hasattr(value, "shape")}


def _varying_axes(shapes: list[tuple[int, ...]]) -> list[int]:
    """The axes whose length differs between these shapes, or is 0."""
    lengths_by_axis = enumerate(zip(*shapes, strict=False))
    return [axis for axis, lengths in lengths_by_axis if len(set(lengths)) > 1 or 0 in lengths]


def _listed(names: Iterable[str]) -> str:
    """Some outputs' names for a note: each once, and only the first few."""
    quoted = [repr(name) for name in dict.fromkeys(names)]
    text = ", ".join(quoted[:_NAMES_IN_A_NOTE])
    if len(quoted) > _NAMES_IN_A_NOTE:
        text += f" and {len(quoted) - _NAMES_IN_A_NOTE} more"
    return text
