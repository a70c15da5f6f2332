"""Catch a call that changes its own input, and so leaves less work for every later call."""

import contextlib
import functools
import itertools
import math
import operator
import sys
import tempfile
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from benchbook._core.errors import Failure

_CONTAINERS = (list, deque, set, dict)
# Less data is state, not input. The other limits keep the search and its copies quick.
_LEAST_ITEMS, _MOST_BYTES, _MOST_OBJECTS = 32, 2**27, 300
_LESS_WORK, _NOISE_S = 1.5, 2e-6


class _Items:
    """What a container holds now."""

    def __init__(self, data: Any, _: contextlib.ExitStack) -> None:
        self._data, self._held = data, list(data.items() if isinstance(data, dict) else data)
        self._keys = [key for key, _ in self._held] if isinstance(data, dict) else self._held

    def holds(self) -> bool:
        same = all(map(operator.is_, self._data, self._keys))
        return same and len(self._data) == len(self._keys)

    def change(self) -> str | None:
        if (added := len(self._data) - len(self._keys)) != 0:
            return None if added > 0 else "shortened"
        moved = sorted(map(id, self._data)) == sorted(map(id, self._keys))
        return "reordered" if moved else "overwritten"

    def restore(self) -> None:
        self._data.clear()
        getattr(self._data, "extend" if hasattr(self._data, "extend") else "update")(self._held)


class _Values:
    """What an array holds now. The copy is on disk, so that the peak memory leaves it out."""

    def __init__(self, data: Any, files: contextlib.ExitStack) -> None:
        self._data, self._digest = data, _digest(data)
        self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        np.save(self._file, _view(data))

    def holds(self) -> bool:
        return _digest(self._data) == self._digest

    def change(self) -> str | None:
        before, now = self._held(), _view(self._data)
        if before.shape != now.shape:
            return None
        moved = np.array_equal(np.sort(before, None), np.sort(now, None), equal_nan=True)
        return "reordered" if moved else "overwritten"

    def restore(self) -> None:
        if isinstance(self._data, np.ndarray):
            np.copyto(self._data, self._held())
        else:
            self._data.data.copy_(sys.modules["torch"].from_numpy(self._held()))

    def _held(self) -> np.ndarray:
        self._file.seek(0)
        return np.asarray(np.load(self._file))


class Inputs:
    """The data that a function can reach by name, as it is before the first call."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._files, room = contextlib.ExitStack(), _MOST_BYTES
        self._before: list[tuple[str, Any, _Items | _Values]] = []
        for name, data in _reachable(function):
            with contextlib.suppress(Exception):  # Such as a tensor that NumPy cannot view.
                listed = isinstance(data, _CONTAINERS)
                count = len(data) if listed else math.prod(data.shape)
                size = count * (8 if listed else _view(data).itemsize)
                if count >= _LEAST_ITEMS and size <= room:
                    room -= size
                    kept = (_Items if listed else _Values)(data, self._files)
                    self._before.append((name, data, kept))

    def audit(self, function: Callable[[], object]) -> str | None:
        """After the first call, raise a mismatch, or return what the reader should know."""
        with self._files, contextlib.suppress(OSError):
            changed = [(n, d, k, k.change()) for n, d, k in self._before if not k.holds()]
            self._before = []
            changed = [each for each in changed if each[-1]]
            after = [type(kept)(data, self._files) for _, data, kept, _ in changed]
            if changed:
                function()
            # What changes at every call is state, as a model's weights are.
            once = [(*each, now) for each, now in zip(changed, after, strict=True) if now.holds()]
            once.sort(key=lambda each: each[3] == "overwritten")
            if not once:
                return None
            name, _, _, change, _ = once[0]
            saving = _saving(function, [each[2] for each in once], [each[4] for each in once])
            what = f"its input {name!r} is {change} by the first call"
            if saving < _LESS_WORK:
                return (
                    f"{what}, so later calls are timed on that" if change == "reordered" else None
                )
            what += f", which takes {saving:.1f} times as long as calls on the changed data"
            if change == "overwritten":  # It may be a cache, which is fair.
                return what
            for _, _, kept, _, _ in once:
                kept.restore()
            raise Failure("mismatch", f"{what}; copy it inside the call, in every candidate")
        return None


def _saving(function: Callable[[], object], before: list[Any], after: list[Any]) -> float:
    """How many times as long a call takes on the data as it was. It is left as it is."""
    best = [math.inf, math.inf]
    try:
        for _, (side, state) in itertools.product(range(3), enumerate((before, after))):
            for kept in state:
                kept.restore()
            start = perf_counter()
            function()
            best[side] = min(best[side], perf_counter() - start)
    except Exception:  # The data goes with other state, which was not put back.
        return 1
    finally:
        for kept in after:
            kept.restore()
    return best[0] / (best[1] + _NOISE_S)


def _reachable(function: Callable[[], object]) -> Iterator[tuple[str, Any]]:
    arrays = (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", ()))
    queue, seen = deque[tuple[str, Any]]([("self", function)]), dict[int, Any]()
    while queue and len(seen) < _MOST_OBJECTS:
        name, value = queue.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            if issubclass(type(value), (_CONTAINERS, arrays)):
                yield name, value
            with contextlib.suppress(Exception):
                queue += itertools.islice(_parts(name, value), _LEAST_ITEMS)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What the user's own code can name from here. A library's insides are its own affair."""
    if isinstance(value, types.FunctionType):
        code = value.__code__
        if _is_library(value.__module__):
            return
        inner = (c for c in code.co_consts if isinstance(c, types.CodeType))
        names = [*code.co_names, *(name for c in inner for name in c.co_names)]
        yield from ((n, value.__globals__[n]) for n in names if n in value.__globals__)
        last = reversed(code.co_varnames[: code.co_argcount])
        yield from zip(last, reversed(value.__defaults__ or ()), strict=False)
        yield from (value.__kwdefaults__ or {}).items()
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        yield from zip(code.co_freevars, cells, strict=True)
    elif isinstance(value, functools.partial):
        yield from (("argument", each) for each in (value.func, *value.args))
        yield from value.keywords.items()
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield from (("self", getattr(value, part, None)) for part in ("__self__", "__func__"))
    elif isinstance(value, dict) and len(value) < _LEAST_ITEMS:
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple) and len(value) < _LEAST_ITEMS:
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.SimpleNamespace) or not _is_library(type(value).__module__):
        yield from ((f"{name}.{key}", item) for key, item in vars(value).items() if key[0] != "_")


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in sys.stdlib_module_names or "-packages" in file


def _view(data: Any) -> np.ndarray:
    # A tensor that has been through ``numpy()`` can never be resized again.
    view = data if isinstance(data, np.ndarray) else np.from_dlpack(data.detach())
    if view.dtype.kind not in "biufc" or (view is data and not view.flags.writeable):
        raise TypeError("these are not numbers that a call could change")
    return view


def _digest(data: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(_view(data)).data)
