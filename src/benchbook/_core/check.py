"""The output check: is this snapshot the same answer as the reference?"""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._core.snapshot import Array

_BLOCK = 8192
_SINGLE = 1e-4
_TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": _SINGLE,
    "complex64": _SINGLE,
    "float16": 1e-2,
    "bfloat16": 5e-2,
}


def check(got: Any, reference: Any, tolerance: float | None = None, where: str = "output") -> float:
    """Return the largest relative error, or raise a mismatch that names the output."""
    got, reference = _unpacked(got, reference), _unpacked(reference, got)
    if isinstance(reference, Array) and isinstance(got, Array):
        return _check_numbers(got, reference, tolerance, where)
    if isinstance(reference, dict) and isinstance(got, dict):
        if missing := [key for key in reference if key not in got]:
            raise _mismatch(f"{where} lacks the keys {reprlib.repr(missing)}")
        if extra := [key for key in got if key not in reference]:
            raise _mismatch(f"{where} has the extra keys {reprlib.repr(extra)}")
        keys = list(reference)
    elif isinstance(reference, list) and isinstance(got, list):
        if len(got) != len(reference):
            raise _mismatch(f"{where} has length {len(got)}, expected {len(reference)}")
        keys = list(range(len(reference)))
    elif isinstance(reference, Array) or isinstance(got, Array) or got != reference:
        raise _mismatch(f"{where} is {_described(got)}, expected {_described(reference)}")
    else:
        return 0.0
    errors = (check(got[key], reference[key], tolerance, f"{where}[{key!r}]") for key in keys)
    return max(errors, default=0.0)


def _check_numbers(got: Array, reference: Array, tolerance: float | None, where: str) -> float:
    ours, theirs = got.values, reference.values
    if ours.shape != theirs.shape:
        raise _mismatch(f"{where} has shape {ours.shape}, expected {theirs.shape}")
    if (nans := np.isnan(ours)).any():
        raise _mismatch(f"{where} has NaN in {nans.sum()} of {nans.size} values")
    if np.array_equal(ours, theirs):
        return 0.0
    if tolerance is None:
        tolerance = _default_tolerance(got, reference)

    wide = np.result_type(ours.dtype, theirs.dtype, np.float64)
    scale, error, worst = _scale(theirs), -1.0, 0
    for number, (mine, right) in enumerate(zip(_blocks(ours), _blocks(theirs), strict=True)):
        expected = right.astype(wide)
        with np.errstate(all="ignore"):
            errors = np.abs(mine - expected) / (np.abs(expected) + scale)
        errors[np.isnan(errors)] = np.inf
        errors[mine == right] = -1  # Below any difference, even one too small for a float.
        if errors.max() > error:
            error, worst = float(errors.max()), number * _BLOCK + int(errors.argmax())
    if tolerance > 0 and error <= tolerance:
        return error
    index = tuple(int(i) for i in np.unravel_index(worst, ours.shape))
    at = f"{where}{list(index)}" if index else where
    limit = f"above the tolerance {tolerance:g}" if tolerance else "and must be exact"
    if not index and reference.dtype == "float64" and 0 < tolerance < error < _SINGLE:
        limit += "; if it was computed in float32, return the tensor itself or pass tolerance="
    message = f"{at} is {ours[index]!s}, expected {theirs[index]!s}: relative error {error:.2g}"
    known = {"error": error} if np.isfinite(error) else {}
    raise Failure("mismatch", f"{message}, {limit}", known=known)


def _default_tolerance(got: Array, reference: Array) -> float:
    if reference.values.dtype.kind in "biu":
        return 0.0
    # Float32 may stand in for float64. Anything coarser is lossy, and must say so.
    ours = min(_TOLERANCES.get(got.dtype, 0.0), _SINGLE)
    return max(_TOLERANCES.get(reference.dtype, 0.0), ours)


def _scale(reference: np.ndarray) -> float:
    """The size of an ordinary value, which excuses rounding in the values near zero."""
    limit, total, count, sample = _mask_size(reference), 0.0, 0, []
    for block in _blocks(reference):
        sizes = np.abs(block.astype(np.result_type(block.dtype, np.float64)))
        sizes = sizes[(sizes > 0) & (sizes < limit)]
        total, count = total + float(sizes.sum()), count + sizes.size
        sample.append(sizes[:: 1 if reference.size <= _BLOCK else 101].copy())
    if not count:
        return 1.0
    # The cap keeps a few huge values from excusing errors in all the others.
    return min(total / count, 100 * float(np.quantile(np.concatenate(sample), 0.5, method="lower")))


def _mask_size(reference: np.ndarray) -> float:
    """From this size up, values are a mask's filling: huge, or negative and far from the rest."""
    if reference.dtype.kind != "f":
        return np.inf
    lowest = float(reference.min(initial=0, where=np.isfinite(reference)))
    if lowest < -5000:
        rest = reference[(reference > lowest / 2) & np.isfinite(reference)]
        if np.abs(rest).max(initial=0) < -lowest / 100:
            return -lowest / 2
    return float(np.finfo(reference.dtype).max / 2)


def _blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    """Pieces that stay in the cache, so that a large output needs no large temporaries."""
    flat = values.reshape(-1)
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))


def _unpacked(value: Any, other: Any) -> Any:
    """Undo the packing of a long list when only one side could be packed."""
    packed = isinstance(value, Array) and value.values.ndim == 1 and value.values.size > 100
    if packed and isinstance(other, list):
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
