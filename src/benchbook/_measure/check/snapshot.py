"""Copy an output into plain Python and NumPy values that any process can read."""

import dataclasses
import datetime
import enum
import numbers
import pathlib
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

_EXACT = (str, bytes, numbers.Number, datetime.date, datetime.timedelta, pathlib.PurePath)
#: Within a list or a dict these stay as they are, which is far quicker.
PLAIN = {bool, int, float, str, bytes, type(None)}
#: A longer list of numbers counts as one tensor.
SHORT = 100


class Array(NamedTuple):
    """Numbers, and the name of the type that they were computed in."""

    values: np.ndarray
    dtype: str


def snapshot(output: Any, where: str = "output") -> Any:
    """A deep copy made of lists, dicts, ``Array`` and values that compare exactly."""
    if isinstance(output, enum.Enum):
        return output.name
    if type(output) in (list, tuple):
        return _items(output, where)
    if type(output) is dict:
        return _entries(output, where)
    if _is(output, "pandas.api.typing", "NAType") or _is(output, "pandas.api.typing", "NaTType"):
        return None
    if _is(output, "pandas", "DataFrame") or _is(output, "pandas", "Series"):
        return snapshot(_labelled(output), where)
    if _is(output, "numpy.ma", "MaskedArray"):
        return snapshot({"mask": np.ma.getmaskarray(output), "data": np.ma.filled(output, 0)})
    if (array := as_array(output)) is not None:
        if array.values.dtype.kind in "biufc":
            return array
        return snapshot(array.values.tolist(), where)
    if output is None or isinstance(output, _EXACT):
        return output
    if isinstance(output, bytearray | memoryview):
        return bytes(output)
    if isinstance(output, Set):
        return frozenset(output)
    if isinstance(output, Mapping):
        return _entries(output, where)
    if isinstance(output, Sequence):
        return _items(list(output), where)
    if dataclasses.is_dataclass(output):
        return snapshot({f.name: getattr(output, f.name) for f in dataclasses.fields(output)})
    raise TypeError(
        f"{where} is a {type(output).__name__}, which cannot be checked; "
        "return tensors, numbers or strings, alone or in tuples, lists and dicts"
    )


def as_array(value: Any) -> Array | None:
    """Copy a tensor or a number to the host, without importing any framework."""
    if _is(value, "torch", "Tensor"):
        dtype = str(value.dtype).removeprefix("torch.")
        value = value.detach().to_dense().cpu()
        if dtype == "bfloat16" or dtype.startswith("float8"):
            value = value.float()
        return Array(value.numpy(force=True).copy(), dtype)
    if _is(value, "paddle", "Tensor"):
        dtype = str(value.dtype).removeprefix("paddle.")
        # Paddle hands bfloat16 to NumPy as raw uint16 bits.
        return Array(np.array(value.astype("float32") if dtype == "bfloat16" else value), dtype)
    if _is(value, "onnxruntime", "OrtValue"):
        value = value.numpy()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return None
    if isinstance(value, int | float | complex) or hasattr(value, "__array__"):
        values = np.array(value)
        if values.dtype.name == "bfloat16" or values.dtype.name.startswith("float8"):
            return Array(values.astype(np.float32), values.dtype.name)
        return Array(values, values.dtype.name)
    return None


def leaves(value: Any) -> Iterator[Any]:
    """What a snapshot holds, with every number as an ``Array``."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield wrapped(value)


def wrapped(value: Any) -> Any:
    return (as_array(value) or value) if type(value) in (bool, int, float) else value


def _entries(output: Mapping[Any, Any], where: str) -> dict[Any, Any]:
    return {
        key: item if type(item) in PLAIN else snapshot(item, f"{where}[{key!r}]")
        for key, item in output.items()
    }


def _items(output: Sequence[Any], where: str) -> Any:
    kinds = set(map(type, output))
    if len(output) > SHORT and (packed := _packed(output, kinds)):
        return packed
    if kinds <= PLAIN:
        return list(output)
    items = [x if type(x) in PLAIN else snapshot(x, f"{where}[{i}]") for i, x in enumerate(output)]
    scalars = all(isinstance(item, Array) and item.values.ndim == 0 for item in items)
    if len(items) > SHORT and scalars and len({item.dtype for item in items}) == 1:
        return Array(np.array([item.values for item in items]), items[0].dtype)
    return items


def _packed(items: Sequence[Any], kinds: set[type]) -> Array | None:
    """One array, if it can hold every number in its own type."""
    kind, *others = kinds
    if others or not (kind in (bool, int, float, complex) or issubclass(kind, np.number)):
        return None
    values = np.array(items)
    exact = values.dtype.kind in ("i" if kind is int else "biufc")
    return Array(values, values.dtype.name) if exact else None


def _labelled(table: Any) -> dict[str, Any]:
    """A pandas object's labels and values, with each column in its own type."""
    parts: dict[str, Any] = {"index": list(map(str, table.index))}
    if table.ndim == 1:
        return parts | {"values": table.to_numpy()}
    empty = table.isna().all()  # Beside columns with values, one without is no sign of a fault.
    columns = [
        None if blank and not empty.all() else column.to_numpy()
        for blank, (_, column) in zip(empty, table.items(), strict=True)
    ]
    return parts | {"columns": list(map(str, table.columns)), "values": columns}


def _is(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)
