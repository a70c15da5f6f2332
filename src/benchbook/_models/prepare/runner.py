"""In a worker: run a model in its own framework, to get the outputs that engines must match."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.processor import Item, Processor
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.signature import ModelInput
from benchbook._ort.providers import short_ort_message

#: A copy of each of one call's outputs, by name.
NamedOutputs = dict[str, Any]


class ModelFails(Exception):
    """The model gives no outputs for this input that could serve as a reference."""


class ReferenceRunner:
    """Calls a model, and keeps the time that a call takes."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._seconds: list[float] = []

    @property
    def call_s(self) -> float:
        """The mean time of a call. The first includes a warm-up, and counts only if it is alone."""
        return statistics.fmean(self._seconds[1:] or self._seconds)

    def run(self, model_input: ModelInput) -> NamedOutputs:
        return self._outputs(lambda: self._model.run(model_input))

    def answer(self, processor: Processor, item: Item) -> NamedOutputs:
        """The outputs for a text or an image, as the model's own library gives them."""
        return self._outputs(lambda: processor.answer(item))

    def _outputs(self, call: Callable[[], dict[str, Any]]) -> NamedOutputs:
        started = time.perf_counter()
        try:
            outputs = call()
        except BadInput:
            raise
        except (Exception, SystemExit) as error:  # A user's model may raise anything.
            raise ModelFails(short_ort_message(error) or type(error).__name__) from None
        self._seconds.append(time.perf_counter() - started)
        if any(map(_has_nan, outputs.values())):
            raise ModelFails("an output has NaN, so it cannot be checked")
        return dict(snapshot(outputs))


def _has_nan(output: object) -> bool:
    is_float = isinstance(output, np.ndarray) and output.dtype.kind == "f"
    return is_float and bool(np.isnan(np.asarray(output)).any())
