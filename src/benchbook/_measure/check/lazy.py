"""Results that do their work only when they are read, which must then be timed too."""

import math
import operator
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchbook._measure.check.snapshot import PLAIN

# Their values exist once the call has returned, and its device has been waited for.
_EAGER = {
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
# Reading values that exist costs no more than a few copies of them. Where a read dwarfs the
# call, though, even a cheap one is all the work that there is.
_COPIES, _DWARFS, _NOISE_S = 5, 20, 2e-5
# An object that is given its own ``__array__`` means to keep a transfer out of the timing.
_ON_PURPOSE = 100


def suspected(output: Any) -> bool:
    return any(True for _ in _suspects(output))


def probe(function: Callable[[], object]) -> dict[str, float]:
    """The lazy types in what a function returns, with the seconds that reading them takes."""
    call_s, quickest, found = math.inf, dict[str, list[float]](), dict[str, float]()
    enough = perf_counter() + 0.5
    for _ in range(3):
        seconds, output = _timed(function)
        call_s, costs = min(call_s, seconds), dict[str, np.ndarray]()
        for value in _suspects(output):
            costs[_kind(value)] = costs.get(_kind(value), 0) + np.array(_costs(value))
        for kind, cost in costs.items():
            quickest[kind] = np.minimum(quickest.get(kind, cost), cost).tolist()
        if perf_counter() > enough:
            break
    for kind, (read_s, copy_s, weight) in quickest.items():
        if read_s > _NOISE_S and weight > call_s * (1 if read_s > _COPIES * copy_s else _DWARFS):
            found[kind] = read_s
    return found


def computed(function: Callable[[], object], kinds: Iterable[str]) -> Callable[[], object]:
    """Make a function that has done all its work when it returns."""
    lazy = set(kinds)

    def call() -> object:
        output = function()
        for value in _suspects(output):
            if _kind(value) in lazy and not _is_dask(value):
                _read(value)
        return collected(output)

    return call


def collected(output: Any) -> Any:
    """With Dask's collections computed, and together, so that what they share is done once."""
    if any(map(_is_dask, _suspects(output))):
        (output,) = sys.modules["dask"].compute(output)
        sys.modules["dask"].compute(*filter(_is_dask, _suspects(output)))  # In other containers.
    return output


def _suspects(output: Any) -> Iterator[Any]:
    stack, seen = [output], dict[int, Any]()
    while stack:
        if id(value := stack.pop()) in seen:
            continue
        seen[id(value)], kind = value, type(value)
        if _is_dask(value):
            yield value
        elif isinstance(value, dict | UserDict):
            stack += (item for item in value.values() if type(item) not in PLAIN)
        elif isinstance(value, list | tuple | deque | UserList):
            stack += (item for item in value if type(item) not in PLAIN)
        elif hasattr(value, "__array__"):
            if not _EAGER & set(map(_home, kind.__mro__)):
                yield value
        elif hasattr(kind, "__dataclass_fields__"):
            stack += (getattr(value, name, None) for name in kind.__dataclass_fields__)
        elif isinstance(value, SimpleNamespace):
            stack.append(vars(value))
        elif isinstance(value, Sequence | Mapping) and _home(kind) not in sys.stdlib_module_names:
            yield value


def _home(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _costs(value: Any) -> tuple[float, float, float]:
    """Seconds to read it, to copy values that exist, and to set against the call's own."""
    read_s, values = _timed(lambda: _read(value))
    if _is_dask(value) or hasattr(value, "block_until_ready"):
        return read_s + _NOISE_S, 0, math.inf
    # A container that hands out the same objects again, and at little cost each, holds them.
    if isinstance(values, list):
        again_s, again = _timed(lambda: _read(value))
        quick = read_s < min(_COPIES * again_s, _NOISE_S * len(values))
        if quick and all(map(operator.is_, values, again)):
            return 0, 0, 0
    copy_s, _ = _timed(values.copy)
    own = "__array__" in getattr(value, "__dict__", ())
    return read_s, copy_s, read_s / (_ON_PURPOSE if own else 1)


def _read(value: Any) -> Any:
    if _is_dask(value):
        return value.compute()
    if hasattr(value, "block_until_ready"):  # JAX, whose arrays can stay on their device.
        return value.block_until_ready()
    if hasattr(value, "__array__"):
        return np.asarray(value)
    return list(value.values() if isinstance(value, Mapping) else value)


def _is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def _kind(value: Any) -> str:
    return f"{type(value).__module__.removeprefix('__main__')}.{type(value).__name__}".lstrip(".")


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    output = function()
    return perf_counter() - start, output
