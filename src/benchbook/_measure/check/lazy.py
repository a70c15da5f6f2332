"""Find results that do their work only when they are read, so that the reading is timed too."""

import math
import operator
import sys
from collections import UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchbook._measure.check.snapshot import PLAIN
from benchbook._measure.imports import top_package

# Their values exist once the call has returned, and its device has been waited for.
_EAGER_LIBRARIES = {
    "numpy",
    "pandas",
    "pyarrow",
    "polars",
    "xarray",
    "cupy",
    "torch",
    "paddle",
    "onnxruntime",
}
_PROBE_CALLS = 3
_LONGEST_PROBE_S = 0.5
_NOISE_S = 2e-5
# Reading values that exist takes no longer than this many copies of them.
_MOST_COPIES = 5
# Where a read takes this many times as long as the call, even a cheap one is all the work.
_DWARFS_THE_CALL = 20
# An object that is given its own ``__array__`` means to keep a transfer out of the timing.
# So its read counts for this many times less.
_DELIBERATE_DISCOUNT = 100


class _ReadCost(NamedTuple):
    """What it costs to read a value that may be lazy."""

    read_s: float
    #: The seconds to copy as many values, once they exist.
    copy_s: float
    #: The seconds that are set against those of the call itself.
    weighted_s: float

    def shows_laziness(self, call_s: float) -> bool:
        if self.read_s <= _NOISE_S:
            return False
        does_more_than_copy = self.read_s > _MOST_COPIES * self.copy_s
        if does_more_than_copy:
            return self.weighted_s > call_s
        return self.weighted_s > _DWARFS_THE_CALL * call_s


def may_be_lazy(output: Any) -> bool:
    """Whether the output holds a value of a type that is not known to have done its work."""
    return any(True for _ in _possibly_lazy_values(output))


def find_lazy_types(function: Callable[[], object]) -> dict[str, float]:
    """The lazy types in what a function returns, with the seconds that reading them takes."""
    call_s = math.inf
    costs_by_type: dict[str, list[_ReadCost]] = defaultdict(list)
    deadline = perf_counter() + _LONGEST_PROBE_S
    for _ in range(_PROBE_CALLS):
        seconds, output = _timed(function)
        call_s = min(call_s, seconds)
        for type_name, cost in _total_cost_by_type(output).items():
            costs_by_type[type_name].append(cost)
        if perf_counter() > deadline:
            break

    read_s_by_type = {}
    for type_name, costs in costs_by_type.items():
        quickest = _ReadCost._make(np.min(costs, axis=0).tolist())
        if quickest.shows_laziness(call_s):
            read_s_by_type[type_name] = quickest.read_s
    return read_s_by_type


def made_eager(function: Callable[[], object], type_names: Iterable[str]) -> Callable[[], object]:
    """Wrap a function, so that it reads its results of these types before it returns."""
    lazy_types = set(type_names)

    def call() -> object:
        output = function()
        for value in _possibly_lazy_values(output):
            if _type_name(value) in lazy_types and not _is_dask(value):
                _read(value)
        return with_dask_computed(output)

    return call


def with_dask_computed(output: Any) -> Any:
    """The output with its Dask collections computed, and together, so shared work is done once."""
    if not _dask_collections(output):
        return output
    dask = sys.modules["dask"]
    (output,) = dask.compute(output)
    dask.compute(*_dask_collections(output))  # Dask does not look into every kind of container.
    return output


def _dask_collections(output: Any) -> list[Any]:
    return [value for value in _possibly_lazy_values(output) if _is_dask(value)]


def _possibly_lazy_values(output: Any) -> Iterator[Any]:
    """Every value within the output that may do work when it is read."""
    pending = [output]
    seen: dict[int, Any] = {}  # Each value is kept, so that its id cannot be used again.
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        members = _members(value)
        if members is not None:
            pending += [member for member in members if type(member) not in PLAIN]
        elif _has_lazy_type(value):
            yield value


def _members(value: Any) -> Iterable[Any] | None:
    """The values in an ordinary container, or None if this is not one."""
    if _is_dask(value):
        return None
    if isinstance(value, dict | UserDict):
        return value.values()
    if isinstance(value, list | tuple | deque | UserList):
        return value
    if hasattr(value, "__array__"):
        return None
    if hasattr(type(value), "__dataclass_fields__"):
        return [getattr(value, name, None) for name in type(value).__dataclass_fields__]
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    return None


def _has_lazy_type(value: Any) -> bool:
    if _is_dask(value):
        return True
    if hasattr(value, "__array__"):
        libraries = {top_package(base.__module__) for base in type(value).__mro__}
        return libraries.isdisjoint(_EAGER_LIBRARIES)
    if isinstance(value, Sequence | Mapping):
        return top_package(type(value).__module__) not in sys.stdlib_module_names
    return False


def _total_cost_by_type(output: Any) -> dict[str, _ReadCost]:
    costs_by_type: dict[str, list[_ReadCost]] = defaultdict(list)
    for value in _possibly_lazy_values(output):
        costs_by_type[_type_name(value)].append(_cost_of_reading(value))
    return {
        type_name: _ReadCost._make(np.sum(costs, axis=0).tolist())
        for type_name, costs in costs_by_type.items()
    }


def _cost_of_reading(value: Any) -> _ReadCost:
    read_s, contents = _timed(lambda: _read(value))
    is_always_lazy = _is_dask(value) or _is_jax(value)
    if is_always_lazy:
        return _ReadCost(read_s + _NOISE_S, copy_s=0, weighted_s=math.inf)
    if isinstance(contents, list) and _only_holds(value, contents, read_s):
        return _ReadCost(read_s=0, copy_s=0, weighted_s=0)

    copy_s, _ = _timed(contents.copy)
    weighted_s = read_s
    if "__array__" in getattr(value, "__dict__", ()):
        weighted_s /= _DELIBERATE_DISCOUNT
    return _ReadCost(read_s, copy_s, weighted_s)


def _only_holds(container: Any, items: list[Any], first_read_s: float) -> bool:
    """Whether the container hands out the same objects again, and did so cheaply the first time."""
    second_read_s, items_again = _timed(lambda: _read(container))
    was_cheap = first_read_s < min(_MOST_COPIES * second_read_s, _NOISE_S * len(items))
    return was_cheap and all(map(operator.is_, items, items_again))


def _read(value: Any) -> Any:
    if _is_dask(value):
        return value.compute()
    if _is_jax(value):  # Its arrays can stay on their device.
        return value.block_until_ready()
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value)


def _is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def _is_jax(value: Any) -> bool:
    return hasattr(value, "block_until_ready")


def _type_name(value: Any) -> str:
    value_type = type(value)
    return f"{value_type.__module__}.{value_type.__name__}".removeprefix("__main__.")


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    output = function()
    return perf_counter() - start, output
