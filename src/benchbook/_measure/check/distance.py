"""The check of ``check=``: a user's own distance, between copies of the outputs."""

import io
import math
import numbers
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from benchbook._core.errors import Failure, as_failure
from benchbook._measure.check.snapshot import as_array

_TENSORS = (("torch", "Tensor"), ("paddle", "Tensor"), ("onnxruntime", "OrtValue"))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kinds = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _TENSORS)
        if isinstance(value, kinds) and (array := as_array(value)):
            return np.asarray, (array.values,)
        if isinstance(value, Iterator):
            raise TypeError(f"a {type(value).__name__} has not done its work yet; return a list")
        return super().reducer_override(value)


def frozen(output: Any, where: str = "output") -> bytes:
    """A copy that keeps its types, except that tensors need no framework or device."""
    try:
        _Pickler(copy := io.BytesIO()).dump(output)
    except Exception as error:
        raise TypeError(f"{where} cannot be copied for check=: {error}") from None
    return copy.getvalue()


def check(
    got: bytes,
    reference: bytes,
    distance: Callable[[Any, Any], Any],
    tolerance: float,
    baseline: bool,
) -> float:
    if baseline and got == reference:  # Its distance from itself may be a rounding error.
        return 0.0
    try:
        found = np.asarray(distance(pickle.loads(got), pickle.loads(reference)))
    except Exception as error:
        failure = as_failure(error)
        raise Failure("failed", f"check= raised {failure.message}", failure.trace) from error
    if found.size != 1 or found.dtype == bool or not isinstance(found.item(), numbers.Real):
        what = f"an array of shape {found.shape}" if found.size != 1 else repr(found.item())
        raise TypeError(f"check must return one number, which is 0 for equal outputs, not {what}")
    apart = float(found.item())
    if math.isnan(apart):
        raise Failure("mismatch", "check= gives a distance of NaN")
    if (apart := abs(apart)) > tolerance:
        message = f"check= gives a distance of {apart:.3g}, above the tolerance {tolerance:g}"
        raise Failure("mismatch", message, known={"error": apart} if apart < math.inf else {})
    return apart
