"""Turn a study's parameters and figures into values that a record can hold."""

import enum
import numbers
import os
from typing import Any


def plain(value: Any) -> Any:
    """A parameter or figure as plain Python values, which a table holds and a file keeps."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, float) and not isinstance(value, enum.Enum):
        return float(value)
    if isinstance(value, list | tuple | range):
        return tuple(plain(item) for item in value)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    """A path, an array or a library's number as plain values, and anything else by its name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, type) and hasattr(value, "tolist"):
        listed = value.tolist()
        is_long_double = type(listed) is type(value)  # Python has no type to convert that to.
        return float(listed) if is_long_double else plain(listed)
    kind: Any = type(value)
    has_own_text = kind.__str__ is not object.__str__
    if isinstance(value, numbers.Real) and not has_own_text:
        return float(value)
    name = getattr(value, "__name__", None)
    if name == "<lambda>":
        return f"lambda at line {value.__code__.co_firstlineno}"
    return name or str(value)
