"""In a worker: ask the reference whether a sample's outputs stay the same in a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.batching import Batching, one_row, stacked, token_count
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.quality.allowed import AllowedDifferences, NamedOutputs, keyed
from benchbook._models.quality.output_check import EXACT, LOSS, check_outputs
from benchbook._models.signature import ModelInput, outline


class BatchProber:
    """Runs two samples in one call, and compares that with what each gave alone."""

    def __init__(
        self,
        model: LoadedModel,
        inputs: Sequence[ModelInput],
        outputs: Sequence[NamedOutputs],
        allowed: AllowedDifferences,
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._outputs = outputs
        self._allowed = allowed

    def batching(self, pad_values: dict[str, int]) -> Batching | None:
        """How the samples can share a batch: padded if that is right, or else by their shapes."""
        if self._allowed.noise or self._allowed.detection_axes or not self._are_single_rows():
            return None
        if pad_values:
            lengths = [token_count(model_input) for model_input in self._inputs]
            pair = [lengths.index(max(lengths)), lengths.index(min(lengths))]
            padded = Batching(pad_values, self._token_axes(pair))
            if lengths[pair[0]] > lengths[pair[1]] and self._is_right(pair, padded):
                return padded
        pair = self._pair_of_one_shape() or [0, 0]  # A lone sample still shows that rows fit.
        return Batching() if self._is_right(pair, Batching()) else None

    def has_independent_rows(self) -> bool:
        """Whether the rows of a batch can be given to the model one by one."""
        pair = self._pair_of_one_shape()
        if not pair or not self._are_single_rows():
            return False
        takes_only_one_row = self._run(pair, Batching()) is None
        return takes_only_one_row or self._is_right(pair, Batching())

    def _are_single_rows(self) -> bool:
        arrays: list[Any] = []
        for model_input, named in zip(self._inputs, self._outputs, strict=True):
            arrays += model_input.values()
            arrays += [getattr(output, "values", None) for output in named.values()]
        return all(isinstance(array, np.ndarray) and array.shape[:1] == (1,) for array in arrays)

    def _pair_of_one_shape(self) -> list[int] | None:
        first_by_outline: dict[str, int] = {}
        for number, model_input in enumerate(self._inputs):
            first = first_by_outline.setdefault(repr(outline(model_input)), number)
            if first != number:
                return [first, number]
        return None

    def _token_axes(self, pair: list[int]) -> dict[str, list[int]]:
        """The axes of each output on which two texts of different lengths differ."""
        longer, shorter = (self._outputs[number] for number in pair)
        token_axes = {}
        for name, output in longer.items():
            sizes = zip(output.values.shape, shorter[name].values.shape, strict=False)
            token_axes[name] = [axis for axis, (long, short) in enumerate(sizes) if long != short]
        return token_axes

    def _run(self, pair: list[int], batching: Batching) -> dict[str, Any] | None:
        batch = stacked([self._inputs[number] for number in pair], batching.pad_values)
        try:
            return self._model.run(batch)
        except Exception:  # A model that takes one row only may raise anything.
            return None

    def _is_right(self, pair: list[int], batching: Batching) -> bool:
        together = self._run(pair, batching)
        if together is None or any(np.shape(output)[:1] != (2,) for output in together.values()):
            return False
        # In a model that is already quantized, a sample's rounding may depend on its neighbour.
        is_lossy = bool(self._model.precision)
        tolerance = LOSS.get(self._model.precision or "", EXACT)
        right = keyed(self._outputs)
        try:
            for row, number in enumerate(pair):
                length = token_count(self._inputs[number])
                for name, output in together.items():
                    part = one_row(output, row, batching.token_axes.get(name, []), length)
                    got = {(name, number): snapshot(part)}
                    check_outputs(got, right, tolerance, is_lossy, self._allowed)
        except (Failure, IndexError):
            return False
        return True
