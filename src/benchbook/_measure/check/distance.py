"""The check of ``check=``: a user's own distance, between copies of the outputs."""

import io
import math
import numbers
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from benchbook._core.errors import Failure, as_failure
from benchbook._measure.check.snapshot import as_array, is_instance

_TENSOR_CLASSES = {"torch": "Tensor", "paddle": "Tensor", "onnxruntime": "OrtValue"}


class _OutputPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles tensors as NumPy arrays, and refuses iterators."""

    def reducer_override(self, value: Any) -> Any:
        array = as_array(value) if _is_tensor(value) else None
        if array is not None:
            return np.asarray, (array.values,)
        if isinstance(value, Iterator):
            raise TypeError(f"a {type(value).__name__} has not done its work yet; return a list")
        return super().reducer_override(value)


def pickled_output(output: Any, where: str = "output") -> bytes:
    """A pickled copy of the output, whose tensors need no framework or device to be read."""
    buffer = io.BytesIO()
    try:
        _OutputPickler(buffer).dump(output)
    except Exception as error:
        raise TypeError(f"{where} cannot be copied for check=: {error}") from None
    return buffer.getvalue()


def check(
    got: bytes,
    reference: bytes,
    distance: Callable[[Any, Any], Any],
    tolerance: float,
    is_baseline: bool,
) -> float:
    """Return the distance between two pickled outputs, or raise a mismatch."""
    # The baseline's distance from itself may be a rounding error.
    if is_baseline and got == reference:
        return 0.0
    try:
        returned = np.asarray(distance(pickle.loads(got), pickle.loads(reference)))
    except Exception as exception:
        failure = as_failure(exception)
        raise Failure("failed", f"check= raised {failure.message}", failure.trace) from exception

    error = abs(_as_one_number(returned))
    if math.isnan(error):
        raise Failure("mismatch", "check= gives a distance of NaN")
    if error > tolerance:
        message = f"check= gives a distance of {error:.3g}, above the tolerance {tolerance:g}"
        known = {"error": error} if math.isfinite(error) else {}
        raise Failure("mismatch", message, known=known)
    return error


def _is_tensor(value: object) -> bool:
    return any(is_instance(value, module, name) for module, name in _TENSOR_CLASSES.items())


def _as_one_number(returned: np.ndarray) -> float:
    requirement = "check must return one number, which is 0 for equal outputs"
    if returned.size != 1:
        raise TypeError(f"{requirement}, not an array of shape {returned.shape}")
    number = returned.item()
    if returned.dtype == bool or not isinstance(number, numbers.Real):
        raise TypeError(f"{requirement}, not {number!r}")
    return float(number)
