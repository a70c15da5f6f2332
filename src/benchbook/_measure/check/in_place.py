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
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import PLAIN

_CONTAINERS = (list, deque, set, dict)
# Less data is state, not input. The other limits keep the search and its copies quick.
_LEAST_ITEMS, _MOST_BYTES, _MOST_OBJECTS = 32, 2**27, 300
_LESS_WORK, _NOISE_S = 1.5, 2e-6


class _Items:
    """What a container holds now."""

    def __init__(self, data: Any, _: contextlib.ExitStack) -> None:
        self.data, self._held = data, list(data)

    def holds(self) -> bool:
        return len(self.data) == len(self._held) and all(map(operator.is_, self.data, self._held))

    def change(self) -> str | None:
        if len(self.data) < len(self._held):
            return "shortens"
        moved = sorted(map(id, self.data)) == sorted(map(id, self._held))
        return "reorders" if moved and type(self.data) in (list, deque) else None

    def restore(self) -> None:
        self.data.clear()
        self.data.extend(self._held)


class _Values:
    """What an array holds now. The copy is on disk, so that the peak memory leaves it out."""

    def __init__(self, data: Any, files: contextlib.ExitStack) -> None:
        self.data, self._digest = data, _digest(data)
        self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        np.save(self._file, _view(data))

    def holds(self) -> bool:
        return _digest(self.data) == self._digest

    def change(self) -> str | None:
        before, now = self._held(), _view(self.data)
        if (before.shape, before.dtype) != (now.shape, now.dtype):
            return None
        moved = np.array_equal(np.sort(before, None), np.sort(now, None), equal_nan=True)
        return "reorders" if moved else None

    def restore(self) -> None:
        if isinstance(self.data, np.ndarray):
            np.copyto(self.data, self._held())
        else:
            self.data.data.copy_(sys.modules["torch"].from_numpy(self._held()))

    def _held(self) -> np.ndarray:
        self._file.seek(0)
        return np.asarray(np.load(self._file))


class _Change(NamedTuple):
    name: str
    verb: str
    before: _Items | _Values
    after: _Items | _Values


class Inputs:
    """The data that a function can reach by name, as it is before the first call.

    Only an order is ever put back. Other changes may go with state that is out of sight, as
    a cache's do.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self._files, room = contextlib.ExitStack(), _MOST_BYTES
        self._before: list[tuple[str, _Items | _Values]] = []
        for name, data in _reachable(function):
            with contextlib.suppress(Exception):  # Such as a tensor that NumPy cannot view.
                listed = isinstance(data, _CONTAINERS)
                count = len(data) if listed else math.prod(data.shape)
                size = count * (8 if listed else _view(data).itemsize)
                if count >= _LEAST_ITEMS and size <= room:
                    room -= size
                    self._before.append((name, (_Items if listed else _Values)(data, self._files)))

    def audit(self, function: Callable[[], object]) -> str | None:
        """After the first call, raise a mismatch, or return what the reader should know."""
        with self._files:
            changes = []
            for name, kept in self._before:
                with contextlib.suppress(Exception):
                    if not kept.holds() and (verb := kept.change()):
                        changes.append(
                            _Change(name, verb, kept, type(kept)(kept.data, self._files))
                        )
            if not changes:
                return None
            slow = _seconds(function) > 0.1
            moved = [each for each in changes if each.verb == each.before.change() == "reorders"]
            # What changes at every call is state, as a queue of batches is.
            changes = [change for change in changes if change.after.holds()]
            if moved and (saving := _saving(function, moved, 1 if slow else 3)) > _LESS_WORK:
                for change in moved:
                    change.before.restore()
                raise Failure(
                    "mismatch",
                    f"it reorders its input {moved[0].name!r}, and is {saving:.1f} times as quick "
                    "on the changed data; copy that inside the call, in every candidate",
                )
        if not changes:
            return None
        what = f"its first call {changes[0].verb} {changes[0].name!r}"
        return f"{what}; if that is an input, later calls are timed on the changed data"


def _saving(function: Callable[[], object], changes: list[_Change], trials: int) -> float:
    """How many times as long a call takes on the data in its first order."""
    before_s = after_s = math.inf
    for _ in range(trials):
        for change in changes:
            change.before.restore()
        before_s = min(before_s, _seconds(function))
        for change in changes:
            change.after.restore()
        after_s = min(after_s, _seconds(function))
    return before_s / (after_s + _NOISE_S)


def _seconds(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def _reachable(function: Callable[[], object]) -> Iterator[tuple[str, Any]]:
    arrays = (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", ()))
    queue, seen = deque[tuple[str, Any]]([("self", function)]), dict[int, Any]()
    while queue and len(seen) < _MOST_OBJECTS:
        name, value = queue.popleft()
        if id(value) not in seen and type(value) not in PLAIN:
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
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.SimpleNamespace) or not _is_library(
        value.__name__ if isinstance(value, types.ModuleType) else type(value).__module__
    ):
        yield from ((f"{name}.{key}", x) for key, x in vars(value).items() if key[:2] != "__")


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
