"""Catch a call that changes its own input, and so leaves less work for every later call."""

import contextlib
import math
import operator
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.reachable import CONTAINERS, reachable_data
from benchbook._measure.check.snapshot import NUMBER_KINDS

# Less data is state, not input.
_FEWEST_ITEMS = 32
# This keeps the copies quick.
_MOST_BYTES = 2**27
_POINTER_BYTES = 8
# A call that is this many times as quick on the reordered data has less work to do.
_UNFAIR_SPEEDUP = 1.5
_NOISE_S = 2e-6
# Each order of the data is timed this often, or once if the call is slow.
_TRIALS = 3
_SLOW_CALL_S = 0.1

_ChangeKind = Literal["shortens", "reorders"]


class _SavedContainer:
    """The items that a list, deque, set or dict held at one moment."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self._items = list(data)

    def is_unchanged(self) -> bool:
        if len(self.data) != len(self._items):
            return False
        return all(map(operator.is_, self.data, self._items))

    def kind_of_change(self) -> _ChangeKind | None:
        """How the changed container differs, if that could leave less work."""
        if len(self.data) < len(self._items):
            return "shortens"
        has_same_items = sorted(map(id, self.data)) == sorted(map(id, self._items))
        if has_same_items and type(self.data) in (list, deque):
            return "reorders"
        return None

    def restore(self) -> None:
        self.data.clear()
        self.data.extend(self._items)


class _SavedArray:
    """The values that an array or a tensor held at one moment.

    The copy is on disk, so that the peak memory leaves it out.
    """

    def __init__(self, data: Any, files: contextlib.ExitStack) -> None:
        self.data = data
        self._checksum = _checksum(data)
        self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        np.save(self._file, _numpy_view(data))

    def is_unchanged(self) -> bool:
        return _checksum(self.data) == self._checksum

    def kind_of_change(self) -> _ChangeKind | None:
        """How the changed array differs, if that could leave less work."""
        saved = self._load()
        current = _numpy_view(self.data)
        if saved.shape != current.shape or saved.dtype != current.dtype:
            return None
        if np.array_equal(np.sort(saved, axis=None), np.sort(current, axis=None), equal_nan=True):
            return "reorders"
        return None

    def restore(self) -> None:
        if isinstance(self.data, np.ndarray):
            np.copyto(self.data, self._load())
        else:
            saved_tensor = sys.modules["torch"].from_numpy(self._load())
            self.data.data.copy_(saved_tensor)

    def _load(self) -> np.ndarray:
        self._file.seek(0)
        return np.asarray(np.load(self._file))


_Saved = _SavedContainer | _SavedArray


class _Change(NamedTuple):
    """What the first call did to one of its inputs."""

    name: str
    kind: _ChangeKind
    before: _Saved
    after: _Saved

    def is_still_a_reordering(self) -> bool:
        return self.kind == "reorders" and self.before.kind_of_change() == "reorders"


class SavedInputs:
    """The data that a function can reach by name, as it is before the first call.

    Only an order is ever put back. Other changes may go with state that is out of sight, as
    a cache's do.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self._files = contextlib.ExitStack()
        self._saved: list[tuple[str, _Saved]] = []
        bytes_left = _MOST_BYTES
        for name, data in reachable_data(function):
            with contextlib.suppress(Exception):  # Such as a tensor that NumPy cannot view.
                items, size = _items_and_bytes(data)
                if items >= _FEWEST_ITEMS and size <= bytes_left:
                    bytes_left -= size
                    self._saved.append((name, self._save(data)))

    def audit(self, function: Callable[[], object]) -> str | None:
        """After the first call, raise a mismatch, or return what the reader should know."""
        with self._files:
            changes = self._find_changes()
            if not changes:
                return None
            second_call_s = _time_one_call(function)
            reorderings = [change for change in changes if change.is_still_a_reordering()]
            # What changes at every call is state, as a queue of batches is.
            made_once = [change for change in changes if change.after.is_unchanged()]
            if reorderings:
                trials = 1 if second_call_s > _SLOW_CALL_S else _TRIALS
                _require_no_speedup(function, reorderings, trials)
        if not made_once:
            return None
        return (
            f"its first call {made_once[0].kind} {made_once[0].name!r}; "
            "if that is an input, later calls are timed on the changed data"
        )

    def _save(self, data: Any) -> _Saved:
        if isinstance(data, CONTAINERS):
            return _SavedContainer(data)
        return _SavedArray(data, self._files)

    def _find_changes(self) -> list[_Change]:
        changes = []
        for name, before in self._saved:
            with contextlib.suppress(Exception):  # The call may have made the data unreadable.
                if before.is_unchanged():
                    continue
                kind = before.kind_of_change()
                if kind:
                    changes.append(_Change(name, kind, before, after=self._save(before.data)))
        return changes


def _require_no_speedup(
    function: Callable[[], object], reorderings: list[_Change], trials: int
) -> None:
    """If the new order makes the call quicker, put the first order back and raise a mismatch."""
    original_s = math.inf
    reordered_s = math.inf
    for _ in range(trials):
        for change in reorderings:
            change.before.restore()
        original_s = min(original_s, _time_one_call(function))
        for change in reorderings:
            change.after.restore()
        reordered_s = min(reordered_s, _time_one_call(function))

    speedup = original_s / (reordered_s + _NOISE_S)
    if speedup <= _UNFAIR_SPEEDUP:
        return
    for change in reorderings:
        change.before.restore()
    raise Failure(
        "mismatch",
        f"it reorders its input {reorderings[0].name!r}, and is {speedup:.1f} times as quick "
        "on the changed data; copy that inside the call, in every candidate",
    )


def _time_one_call(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def _items_and_bytes(data: Any) -> tuple[int, int]:
    """The count of items in the data, and the bytes that a copy would take."""
    if isinstance(data, CONTAINERS):
        return len(data), len(data) * _POINTER_BYTES
    view = _numpy_view(data)
    return view.size, view.nbytes


def _numpy_view(data: Any) -> np.ndarray:
    if isinstance(data, np.ndarray):
        view = data
        is_writable = data.flags.writeable
    else:
        # A tensor that has been through ``numpy()`` can never be resized again.
        view = np.from_dlpack(data.detach())
        is_writable = True
    if view.dtype.kind not in NUMBER_KINDS or not is_writable:
        raise TypeError("these are not numbers that a call could change")
    return view


def _checksum(data: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(_numpy_view(data)).data)
