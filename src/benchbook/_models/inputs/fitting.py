"""Give arrays the names and types of a model's inputs, and refuse those that do not fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.signature import InputSpec, ModelInput, require_fit


def match_names(arrays: ModelInput, specs: Sequence[InputSpec]) -> ModelInput:
    """The arrays in the order of the model's inputs. Unnamed ones are matched by position."""
    names = [spec.name for spec in specs]
    default_names = [f"arr_{number}" for number in range(len(arrays))]  # As numpy.savez gives.
    if list(arrays) == default_names and len(arrays) <= len(names):
        arrays = dict(zip(names, arrays.values(), strict=False))

    wanted = ", ".join(spec.name for spec in specs if spec.dtype is not None)
    unknown = [name for name in arrays if name not in names]
    if unknown:
        raise BadInput(f"the model has no input {unknown[0]!r}; it takes {wanted}")
    missing = [spec.name for spec in specs if spec.name not in arrays and not spec.optional]
    if missing:
        raise BadInput(f"it lacks the input {missing[0]!r}; the model takes {wanted}")
    if not all(isinstance(value, np.ndarray | list) for value in arrays.values()):
        raise BadInput("it holds files that are not arrays")
    return {name: arrays[name] for name in names if name in arrays}


def fitted_to(arrays: ModelInput, specs: Sequence[InputSpec]) -> ModelInput:
    """Those of the arrays that the model takes, each in the model's type."""
    return {spec.name: _fit_value(spec, arrays[spec.name]) for spec in specs if spec.name in arrays}


def _fit_value(spec: InputSpec, value: Any) -> np.ndarray | list[np.ndarray]:
    if spec.containers == ("sequence",):
        if isinstance(value, np.ndarray) and value.ndim == 0:
            raise BadInput(f"input {spec.name!r} takes a sequence, not a single value")
        return [_fit_array(spec, np.asarray(item)) for item in value]
    if spec.containers:
        raise BadInput(f"input {spec.name!r} is a map, which a samples file cannot hold")
    if isinstance(value, list):
        raise BadInput(f"input {spec.name!r} takes one array, not a sequence")
    return _fit_array(spec, value)


def _fit_array(spec: InputSpec, array: np.ndarray) -> np.ndarray:
    """A copy in the model's type, if that changes no value beyond float rounding."""
    require_fit(spec, array.shape)
    dtype = spec.dtype
    if dtype is None:
        dtype = np.dtype("float32") if array.dtype.kind == "f" else array.dtype

    takes_strings = dtype.kind == "O"
    holds_strings = array.dtype.kind in "OSU"
    holds_records_or_dates = array.dtype.names is not None or array.dtype.kind in "mM"
    if takes_strings != holds_strings or holds_records_or_dates:
        wanted = "strings" if takes_strings else dtype
        raise BadInput(f"input {spec.name!r} takes {wanted}, not {array.dtype}")
    if array.dtype.kind == "S":
        array = _decode(spec, array)

    try:
        with np.errstate(all="ignore"):
            converted = np.array(array, dtype, order="C")
        is_faithful = _keeps_values(array, converted)
    except (TypeError, ValueError):  # NumPy saves a type that it lacks, as bfloat16, as raw bytes.
        is_faithful = False
    if not is_faithful:
        raise BadInput(f"input {spec.name!r} takes {dtype}, which cannot hold these values")
    return converted


def _decode(spec: InputSpec, array: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(np.char.decode(array, "utf-8"))
    except UnicodeDecodeError:
        raise BadInput(
            f"input {spec.name!r} is given bytes that are not UTF-8; save its text as str"
        ) from None


def _keeps_values(original: np.ndarray, converted: np.ndarray) -> bool:
    if converted.dtype.kind in "Oc":
        return True
    if converted.dtype.kind == "f" and original.dtype.kind != "c":
        # Rounding is fine, but an overflow is not.
        return np.array_equal(np.isfinite(converted), np.isfinite(original))
    return np.array_equal(converted, original)
