"""The output check: is this snapshot the same answer as the reference?"""

import math
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.relative_error import (
    Difference,
    largest_difference,
    typical_size,
)
from benchbook._measure.check.snapshot import (
    LONGEST_PLAIN_LIST,
    PLAIN,
    Array,
    leaves,
    number_as_array,
)

_FLOAT64_TOLERANCE = 2e-9
_FLOAT32_TOLERANCE = 2e-4
_DEFAULT_TOLERANCES = {
    "float64": _FLOAT64_TOLERANCE,
    "complex128": _FLOAT64_TOLERANCE,
    "float32": _FLOAT32_TOLERANCE,
    "complex64": _FLOAT32_TOLERANCE,
    "float16": 2e-2,
    "bfloat16": 0.1,
}
# These hold pixels, sound and quantized values. Wider integers may be ids, labels or indices.
_NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")


def check(
    got: Any,
    reference: Any,
    tolerance: float | None = None,
    where: str = "output",
    allow_nan_gaps: bool = True,
) -> float:
    """Return the largest relative error, or raise a mismatch that names the output.

    With ``allow_nan_gaps``, NaN passes where the reference has it among other values.
    """
    value_check = _ValueCheck(tolerance, allows_gaps=allow_nan_gaps, whole_reference=reference)
    return value_check.compare(got, reference, where, among_numbers=False)


def has_nan(value: Any) -> bool:
    """Whether a snapshot holds NaN anywhere."""
    if isinstance(value, dict):
        return any(map(has_nan, value.values()))
    if isinstance(value, list):
        return any(map(has_nan, value))
    if isinstance(value, Array):
        return bool(np.isnan(value.values).any())
    return type(value) is float and math.isnan(value)


@dataclass(frozen=True)
class _ValueCheck:
    """Walks an output and its reference side by side.

    ``among_numbers`` says that an enclosing list has values other than NaN, so that a lone NaN
    is a gap in that list.
    """

    tolerance: float | None
    allows_gaps: bool
    whole_reference: Any

    def compare(self, got: Any, reference: Any, where: str, among_numbers: bool) -> float:
        """Return the largest relative error within this part of the output."""
        if isinstance(reference, list):
            got = _unpack_long_list(got)
        elif isinstance(got, list):
            reference = _unpack_long_list(reference)
        got = number_as_array(got)
        reference = number_as_array(reference)

        if isinstance(reference, Array) and isinstance(got, Array):
            _require_same_shape(got.values, reference.values, where)
            self._check_nan(got.values, reference.values, where, among_numbers)
            return self._compare_arrays(got, reference, where)
        if isinstance(reference, dict) and isinstance(got, dict):
            _require_same_keys(got, reference, where)
            return self._compare_items(got, reference, reference.keys(), where, among_numbers)
        if isinstance(reference, list) and isinstance(got, list):
            if len(got) != len(reference):
                raise _mismatch(f"{where} has length {len(got)}, expected {len(reference)}")
            among_numbers = among_numbers or not all(map(has_nan, leaves(reference)))
            return self._compare_items(got, reference, range(len(got)), where, among_numbers)

        if isinstance(reference, Array) or isinstance(got, Array) or got != reference:
            raise _mismatch(f"{where} is {_describe(got)}, expected {_describe(reference)}")
        return 0.0

    def _compare_items(
        self, got: Any, reference: Any, keys: Iterable[Any], where: str, among_numbers: bool
    ) -> float:
        float_tolerance = _FLOAT64_TOLERANCE if self.tolerance is None else self.tolerance
        worst = 0.0
        for key in keys:
            item = got[key]
            expected = reference[key]
            # Most plain values pass, and it would be slow to make an array of each.
            if type(item) in PLAIN and type(expected) in PLAIN and item == expected:
                continue
            error = math.inf
            if type(item) is float and type(expected) is float and expected != 0:
                error = abs((item - expected) / expected)
            if not error < float_tolerance:  # Written so that NaN takes the full check too.
                error = self.compare(item, expected, f"{where}[{key!r}]", among_numbers)
            worst = max(worst, error)
        return worst

    def _check_nan(
        self, got: np.ndarray, expected: np.ndarray, where: str, among_numbers: bool
    ) -> None:
        is_nan = np.isnan(got)
        if not is_nan.any():
            return
        message = f"{where} has NaN in {is_nan.sum()} of {is_nan.size} values"
        if not self.allows_gaps:
            raise _mismatch(message)
        if (is_nan & ~np.isnan(expected)).any():
            raise _mismatch(f"{message}, where the reference has a number")
        is_gap_in_a_list = among_numbers and got.ndim == 0
        if is_nan.all() and not is_gap_in_a_list:
            raise _mismatch(f"{message}, which proves nothing; leave it out, or pass check=")

    def _compare_arrays(self, got: Array, reference: Array, where: str) -> float:
        if np.array_equal(got.values, reference.values):
            return 0.0
        if _may_be_ids(got, reference):
            scale = 1.0  # Ids have no rounding to excuse.
        else:
            scale = typical_size(reference.values)
        difference = largest_difference(got.values, reference.values, scale)
        if difference is None:
            return 0.0
        tolerance = self._tolerance_for(got, reference)
        if tolerance > 0 and difference.error <= tolerance:
            return difference.error

        message = _describe_difference(got, reference, difference, scale, where)
        if tolerance:
            message += f", above the tolerance {tolerance:g}"
        else:
            message += ", and must be exact"
        message += self._advice(got, reference, difference.error, tolerance)
        known = {"error": difference.error} if math.isfinite(difference.error) else {}
        raise Failure("mismatch", message, known=known)

    def _tolerance_for(self, got: Array, reference: Array) -> float:
        if self.tolerance is None:
            return _default_tolerance(got, reference)
        if self.tolerance == math.inf or not _may_be_ids(got, reference):
            return self.tolerance
        # Where the output has floats, the tolerance is meant for them, and not for ids.
        if reference.dtype == "bool" or self._reference_has_floats:
            return 0.0
        return self.tolerance

    @cached_property
    def _reference_has_floats(self) -> bool:
        arrays = (leaf for leaf in leaves(self.whole_reference) if isinstance(leaf, Array))
        return any(array.values.dtype.kind in "fc" for array in arrays)

    def _advice(self, got: Array, reference: Array, error: float, tolerance: float) -> str:
        """The ending of a mismatch's message, for the two mistakes that are common."""
        is_python_float = reference.values.ndim == 0 and reference.dtype == "float64"
        if is_python_float and 0 < tolerance < error < _FLOAT32_TOLERANCE:
            return "; if it was computed in float32, return the tensor itself or pass tolerance="
        if self.tolerance and _may_be_ids(got, reference):
            return "; for integers that may rightly differ, give a distance in check="
        return ""


def _default_tolerance(got: Array, reference: Array) -> float:
    if _holds_integers(reference):
        return 0.0
    # Float32 may stand in for float64. Anything coarser is lossy, and must say so.
    own_tolerance = min(_DEFAULT_TOLERANCES.get(got.dtype, 0.0), _FLOAT32_TOLERANCE)
    return max(_DEFAULT_TOLERANCES.get(reference.dtype, 0.0), own_tolerance)


def _holds_integers(array: Array) -> bool:
    return array.values.dtype.kind in "biu"


def _may_be_ids(got: Array, reference: Array) -> bool:
    are_integers = _holds_integers(got) and _holds_integers(reference)
    return are_integers and reference.dtype not in _NARROW_INTEGERS


def _require_same_shape(got: np.ndarray, expected: np.ndarray, where: str) -> None:
    if got.shape != expected.shape:
        raise _mismatch(f"{where} has shape {got.shape}, expected {expected.shape}")


def _require_same_keys(got: dict[Any, Any], reference: dict[Any, Any], where: str) -> None:
    missing = [key for key in reference if key not in got]
    if missing:
        raise _mismatch(f"{where} lacks the keys {reprlib.repr(missing)}")
    extra = [key for key in got if key not in reference]
    if extra:
        raise _mismatch(f"{where} has the extra keys {reprlib.repr(extra)}")


def _unpack_long_list(value: Any) -> Any:
    """Undo a snapshot's packing of a long list, for when the other side could not be packed."""
    is_vector = isinstance(value, Array) and value.values.ndim == 1
    if not is_vector or value.values.size <= LONGEST_PLAIN_LIST:
        return value
    if value.dtype in ("bool", "int64", "float64"):  # These are Python's own types.
        return value.values.tolist()
    return [Array(np.asarray(item), value.dtype) for item in value.values]


def _describe_difference(
    got: Array, reference: Array, difference: Difference, scale: float, where: str
) -> str:
    index = np.unravel_index(difference.flat_index, got.values.shape)
    if index:
        where += str([int(position) for position in index])
    expected = reference.values[index]
    text = f"{where} is {got.values[index]!s}, expected {expected!s}"
    text += f": relative error {difference.error:.2g}"
    if abs(expected.item()) < scale and not _may_be_ids(got, reference):
        text += f" of the typical size {scale:.3g}"
    return text


def _describe(value: Any) -> str:
    if isinstance(value, Array):
        if value.values.ndim == 0:
            return str(value.values)
        return f"an array of shape {value.values.shape}"
    if isinstance(value, dict):
        return f"a dict of {len(value)}"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return reprlib.repr(value)


def _mismatch(message: str) -> Failure:
    return Failure("mismatch", message)
