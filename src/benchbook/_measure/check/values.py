"""The output check: is this snapshot the same answer as the reference?"""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import PLAIN, SHORT, Array, leaves, wrapped

_BLOCK = 8192
_SINGLE = 2e-4
_TOLERANCES = {
    "float64": 2e-9,
    "complex128": 2e-9,
    "float32": _SINGLE,
    "complex64": _SINGLE,
    "float16": 2e-2,
    "bfloat16": 0.1,
}
# These hold pixels, sound and quantized values. Wider integers may be ids, labels or indices.
_MEASURES = ("int8", "uint8", "int16", "uint16")
# A filling is at least this large, and this many times larger than every other value.
_LEAST_FILL, _FILL_GAP = 50, 20


def check(
    got: Any,
    reference: Any,
    tolerance: float | None = None,
    where: str = "output",
    gaps: bool = True,
) -> float:
    """Return the largest relative error, or raise a mismatch that names the output.

    With ``gaps``, NaN passes where the reference has it among other values.
    """
    return _Rule(tolerance, gaps, reference).check(got, reference, where, False)


def has_nan(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_nan, value.values() if isinstance(value, dict) else value))
    if isinstance(value, Array):
        return bool(np.isnan(value.values).any())
    return type(value) is float and math.isnan(value)


@dataclass(frozen=True)
class _Rule:
    tolerance: float | None
    gaps: bool
    whole_reference: Any

    @cached_property
    def _meant_for_floats(self) -> bool:
        parts = leaves(self.whole_reference)
        return any(isinstance(x, Array) and x.values.dtype.kind in "fc" for x in parts)

    def check(self, got: Any, reference: Any, where: str, listed: bool) -> float:
        got, reference = wrapped(_unpacked(got, reference)), wrapped(_unpacked(reference, got))
        if isinstance(reference, Array) and isinstance(got, Array):
            self._check_shape_and_nan(got.values, reference.values, where, listed)
            return self._check_numbers(got, reference, where)
        if isinstance(reference, dict) and isinstance(got, dict):
            if missing := [key for key in reference if key not in got]:
                raise _mismatch(f"{where} lacks the keys {reprlib.repr(missing)}")
            if extra := [key for key in got if key not in reference]:
                raise _mismatch(f"{where} has the extra keys {reprlib.repr(extra)}")
            keys: Any = reference
        elif isinstance(reference, list) and isinstance(got, list):
            if len(got) != len(reference):
                raise _mismatch(f"{where} has length {len(got)}, expected {len(reference)}")
            keys = range(len(reference))
            listed = listed or not all(map(has_nan, leaves(reference)))
        elif isinstance(reference, Array) or isinstance(got, Array) or got != reference:
            raise _mismatch(f"{where} is {_described(got)}, expected {_described(reference)}")
        else:
            return 0.0
        worst, allowed = 0.0, _TOLERANCES["float64"] if self.tolerance is None else self.tolerance
        for key in keys:
            ours, theirs = got[key], reference[key]
            if (
                type(ours) in PLAIN and type(theirs) in PLAIN
            ):  # Most pass, and need no arrays to do so.
                if ours == theirs:
                    continue
                floats = type(ours) is type(theirs) is float and theirs
                error = abs((ours - theirs) / theirs) if floats else math.nan
                if error < allowed:
                    worst = max(worst, error)
                    continue
            worst = max(worst, self.check(ours, theirs, f"{where}[{key!r}]", listed))
        return worst

    def _check_shape_and_nan(
        self, ours: np.ndarray, theirs: np.ndarray, where: str, listed: bool
    ) -> None:
        if ours.shape != theirs.shape:
            raise _mismatch(f"{where} has shape {ours.shape}, expected {theirs.shape}")
        if not (nans := np.isnan(ours)).any():
            return
        message = f"{where} has NaN in {nans.sum()} of {nans.size} values"
        if not self.gaps:
            raise _mismatch(message)
        if (nans & ~np.isnan(theirs)).any():
            raise _mismatch(f"{message}, where the reference has a number")
        if nans.all() and not (listed and ours.ndim == 0):
            raise _mismatch(f"{message}, which proves nothing; leave it out, or pass check=")

    def _check_numbers(self, got: Array, reference: Array, where: str) -> float:
        ours, theirs = got.values, reference.values
        if np.array_equal(ours, theirs):
            return 0.0
        whole = all(side.dtype.kind in "biu" for side in (ours, theirs))
        may_be_ids = whole and reference.dtype not in _MEASURES
        tolerance = self._allowed(got, reference, may_be_ids)
        scale = 1.0 if may_be_ids else _scale(theirs)  # They have no rounding to excuse.
        if (found := _largest_error(ours, theirs, scale)) is None:
            return 0.0
        error, worst = found
        if tolerance > 0 and error <= tolerance:
            return error
        index = tuple(int(i) for i in np.unravel_index(worst, ours.shape))
        at = f"{where}{list(index)}" if index else where
        message = f"{at} is {ours[index]!s}, expected {theirs[index]!s}: relative error {error:.2g}"
        if abs(theirs[index].item()) < scale and not may_be_ids:
            message += f" of the typical size {scale:.3g}"
        message += f", above the tolerance {tolerance:g}" if tolerance else ", and must be exact"
        if not index and reference.dtype == "float64" and 0 < tolerance < error < _SINGLE:
            message += (
                "; if it was computed in float32, return the tensor itself or pass tolerance="
            )
        if self.tolerance and may_be_ids:
            message += "; for integers that may rightly differ, give a distance in check="
        raise Failure("mismatch", message, known={"error": error} if np.isfinite(error) else {})

    def _allowed(self, got: Array, reference: Array, may_be_ids: bool) -> float:
        if self.tolerance is None:
            if reference.values.dtype.kind in "biu":
                return 0.0
            # Float32 may stand in for float64. Anything coarser is lossy, and must say so.
            ours = min(_TOLERANCES.get(got.dtype, 0.0), _SINGLE)
            return max(_TOLERANCES.get(reference.dtype, 0.0), ours)
        labels = may_be_ids and (reference.dtype == "bool" or self._meant_for_floats)
        return 0.0 if labels and self.tolerance < math.inf else self.tolerance


def _largest_error(
    ours: np.ndarray, theirs: np.ndarray, scale: float, divisor: np.ufunc = np.maximum
) -> tuple[float, int] | None:
    """The error and its flat index, if any value differs."""
    wide = np.result_type(ours.dtype, theirs.dtype, np.float64)
    error, worst = -1.0, 0
    for number, (mine, right) in enumerate(zip(_blocks(ours), _blocks(theirs), strict=True)):
        expected = right.astype(wide)
        with np.errstate(all="ignore"):
            errors = np.abs(mine - expected) / divisor(np.abs(expected), scale)
        errors[np.isnan(errors)] = np.inf
        errors[(mine == right) | np.isnan(mine)] = -1  # Below any difference, however small.
        if errors.max() > error:
            error, worst = float(errors.max()), number * _BLOCK + int(errors.argmax())
    return None if error < 0 else (error, worst)


def _scale(reference: np.ndarray) -> float:
    """The size of an ordinary value, which excuses rounding in the values near zero."""
    limit, total, count, sample = fill_size(reference), 0.0, 0, []
    for block in _blocks(reference):
        sizes = np.abs(block.astype(np.result_type(block.dtype, np.float64)))
        sizes = sizes[(sizes > 0) & (sizes < limit)]
        total, count = total + float(sizes.sum()), count + sizes.size
        sample.append(sizes[:: 1 if reference.size <= _BLOCK else 101].copy())
    if not count:
        return 1.0
    # The cap keeps a few huge values from excusing errors in all the others.
    return min(total / count, 100 * float(np.quantile(np.concatenate(sample), 0.5, method="lower")))


def fill_size(reference: np.ndarray) -> float:
    """From this size up, values are a filling, such as a mask's: large, and far from the rest."""
    if reference.dtype.kind != "f":
        return np.inf

    def largest_below(limit: float) -> float:
        highest = reference.max(initial=0, where=reference < limit)
        return float(max(highest, -reference.min(initial=0, where=reference > -limit)))

    limit = float(np.finfo(reference.dtype).max / 2)
    while (largest := largest_below(limit)) >= _LEAST_FILL:
        rest = largest_below(largest / 2)
        # Beside values of a usual size, a tiny rest is their rounding noise.
        only_noise = rest < 1e-3 and largest < 5000
        if only_noise or rest > largest / _FILL_GAP:
            break
        limit = largest / 2
    return limit


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    """Pieces that stay in the cache, so that a large output needs no large temporaries."""
    flat = values.reshape(-1)
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))


def _unpacked(value: Any, other: Any) -> Any:
    """Undo the packing of a long list when only one side could be packed."""
    packed = isinstance(value, Array) and value.values.ndim == 1 and value.values.size > SHORT
    if packed and isinstance(other, list):
        if value.dtype in ("bool", "int64", "float64"):
            return value.values.tolist()
        return [Array(np.asarray(item), value.dtype) for item in value.values]
    return value


def _described(value: Any) -> str:
    if isinstance(value, Array):
        shape = value.values.shape
        return f"an array of shape {shape}" if shape else str(value.values)
    if isinstance(value, list | dict):
        return f"a {'dict' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    return reprlib.repr(value)


def _mismatch(message: str) -> Failure:
    return Failure("mismatch", message)
