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

#: Within a list or a dict, values of these types stay as they are, which is far quicker.
PLAIN = {bool, int, float, str, bytes, type(None)}
#: A longer list of numbers counts as one tensor.
LONGEST_PLAIN_LIST = 100
#: NumPy's codes for booleans, signed and unsigned integers, floats and complex numbers.
NUMBER_KINDS = "biufc"

_COMPARED_EXACTLY = (
    str,
    bytes,
    numbers.Number,
    datetime.date,
    datetime.timedelta,
    pathlib.PurePath,
)


class Array(NamedTuple):
    """Numbers, and the name of the type that they were computed in."""

    values: np.ndarray
    dtype: str


def snapshot(output: Any, where: str = "output") -> Any:
    """A deep copy of the output, made of lists, dicts, ``Array`` and values that compare exactly.

    ``where`` names the output in the error for a type that cannot be checked.
    """
    if isinstance(output, enum.Enum):
        return output.name
    if type(output) in (list, tuple):
        return _copy_sequence(output, where)
    if type(output) is dict:
        return _copy_mapping(output, where)

    # These would lose their labels or their mask if they were taken for plain arrays.
    if is_instance(output, "pandas.api.typing", "NAType", "NaTType"):
        return None
    if is_instance(output, "pandas", "DataFrame", "Series"):
        return _copy_mapping(_labels_and_values(output), where)
    if is_instance(output, "numpy.ma", "MaskedArray"):
        parts = {"mask": np.ma.getmaskarray(output), "data": np.ma.filled(output, 0)}
        return _copy_mapping(parts, where)

    array = as_array(output)
    if array is None:
        return _copy_object(output, where)
    if array.values.dtype.kind in NUMBER_KINDS:
        return array
    return snapshot(array.values.tolist(), where)


def as_array(value: Any) -> Array | None:
    """Copy a tensor or a number to the host, without importing any framework."""
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value)
    if is_instance(value, "paddle", "Tensor"):
        return _from_paddle(value)
    if is_instance(value, "onnxruntime", "OrtValue"):
        value = value.numpy()

    overflows_int64 = isinstance(value, int) and not -(2**63) <= value < 2**63
    is_array_like = isinstance(value, int | float | complex) or hasattr(value, "__array__")
    if overflows_int64 or not is_array_like:
        return None
    values = np.array(value)
    dtype = values.dtype.name
    if _numpy_lacks(dtype):
        values = values.astype(np.float32)
    return Array(values, dtype)


def leaves(value: Any) -> Iterator[Any]:
    """Every value within a snapshot's lists and dicts, with each number as an ``Array``."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield number_as_array(value)


def number_as_array(value: Any) -> Any:
    """A Python number as an ``Array``. Any other value, or a huge integer, stays as it is."""
    if type(value) in (bool, int, float):
        return as_array(value) or value
    return value


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """``isinstance`` for a library's classes, which is false if the library is not loaded."""
    for name in class_names:
        library_class = getattr(sys.modules.get(module), name, None)
        if isinstance(library_class, type) and isinstance(value, library_class):
            return True
    return False


def _from_torch(tensor: Any) -> Array:
    dtype = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().to_dense().cpu()
    if _numpy_lacks(dtype):
        tensor = tensor.float()
    return Array(tensor.numpy(force=True).copy(), dtype)


def _from_paddle(tensor: Any) -> Array:
    dtype = str(tensor.dtype).removeprefix("paddle.")
    if dtype == "bfloat16":  # Paddle hands it to NumPy as raw uint16 bits.
        tensor = tensor.astype("float32")
    return Array(np.array(tensor), dtype)


def _numpy_lacks(dtype: str) -> bool:
    return dtype == "bfloat16" or dtype.startswith("float8")


def _copy_object(output: Any, where: str) -> Any:
    """Copy an output that is not an array, by the protocol that it follows."""
    if output is None or isinstance(output, _COMPARED_EXACTLY):
        return output
    if isinstance(output, bytearray | memoryview):
        return bytes(output)
    if isinstance(output, Set):
        return frozenset(output)
    if isinstance(output, Mapping):
        return _copy_mapping(output, where)
    if isinstance(output, Sequence):
        return _copy_sequence(list(output), where)
    if dataclasses.is_dataclass(output):
        fields = {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
        return _copy_mapping(fields, where)
    raise TypeError(
        f"{where} is a {type(output).__name__}, which cannot be checked; "
        "return tensors, numbers or strings, alone or in tuples, lists and dicts"
    )


def _copy_mapping(output: Mapping[Any, Any], where: str) -> dict[Any, Any]:
    return {
        key: item if type(item) in PLAIN else snapshot(item, f"{where}[{key!r}]")
        for key, item in output.items()
    }


def _copy_sequence(output: Sequence[Any], where: str) -> Array | list[Any]:
    item_types = set(map(type, output))
    is_long = len(output) > LONGEST_PLAIN_LIST
    if is_long and len(item_types) == 1:
        packed = _pack_numbers(output)
        if packed is not None:
            return packed
    if item_types <= PLAIN:
        return list(output)

    copies = [
        item if type(item) in PLAIN else snapshot(item, f"{where}[{index}]")
        for index, item in enumerate(output)
    ]
    if is_long and _are_scalars_of_one_dtype(copies):
        values = np.array([scalar.values for scalar in copies])
        return Array(values, copies[0].dtype)
    return copies


def _pack_numbers(items: Sequence[Any]) -> Array | None:
    """Items of one type as one array, if they are numbers and it holds them in their own type."""
    item_type = type(items[0])
    if item_type not in (bool, int, float, complex) and not issubclass(item_type, np.number):
        return None
    values = np.array(items)
    # NumPy makes floats or objects of integers that int64 cannot hold.
    exact_kinds = "i" if item_type is int else NUMBER_KINDS
    if values.dtype.kind not in exact_kinds:
        return None
    return Array(values, values.dtype.name)


def _are_scalars_of_one_dtype(copies: list[Any]) -> bool:
    if not all(isinstance(copy, Array) and copy.values.ndim == 0 for copy in copies):
        return False
    return len({copy.dtype for copy in copies}) == 1


def _labels_and_values(table: Any) -> dict[str, Any]:
    """A pandas object's labels and values, with each column in its own type."""
    index = [str(label) for label in table.index]
    if table.ndim == 1:
        return {"index": index, "values": table.to_numpy()}

    empty_columns = table.isna().all()
    has_values = not empty_columns.all()
    values: list[np.ndarray | None] = []
    for is_empty, (_, column) in zip(empty_columns, table.items(), strict=True):
        if is_empty and has_values:  # Beside columns with values, it is no sign of a fault.
            values.append(None)
        else:
            values.append(column.to_numpy())
    columns = [str(label) for label in table.columns]
    return {"index": index, "columns": columns, "values": values}
