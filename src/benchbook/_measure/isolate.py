"""``isolate``: call a function once, in a fresh process."""

import pickle
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle

from benchbook._core.errors import Failure, ResultWarning
from benchbook._core.threads import default_threads
from benchbook._measure import imports, pickling
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker

_T = TypeVar("_T")


def isolate(function: Callable[..., _T], /, **kwargs: Any) -> _T:
    """Call ``function(**kwargs)`` once in a fresh process, and return its value.

    Use it for work that would leave a framework or its threads in the study's own process.
    What the function raises is raised here, and a process that dies raises RuntimeError.
    What it prints is dropped, but a :class:`ResultWarning` is repeated here.
    """
    if not callable(function):
        raise TypeError(f"isolate needs a function to call, not {type(function).__name__}")
    packed = pickling.pack(function, kwargs)
    try:
        with scratch() as folder, Worker(default_threads(), folder, None, {}) as worker:
            (reply, trace, loaded), surprises = worker.call(_call_and_listen, packed)
    except Failure as failure:
        raise RuntimeError(str(failure)) from None
    imports.from_workers |= loaded
    for surprise in surprises:
        warnings.warn(surprise, ResultWarning, stacklevel=2)
    value: Any = pickle.loads(reply)
    if trace:
        value.add_note(f"In the isolated process:\n{trace}")
        raise value
    return value  # type: ignore[no-any-return]


def _call_and_listen(packed: bytes) -> tuple[tuple[bytes, str, set[str]], list[str]]:
    """The call's outcome, and the text of each ``ResultWarning`` that it gave."""
    with warnings.catch_warnings(record=True) as caught:
        outcome = _call(packed)
    return outcome, [str(each.message) for each in caught if each.category is ResultWarning]


def _call(packed: bytes) -> tuple[bytes, str, set[str]]:
    """The value or the exception, and the traceback if it is that."""
    function, kwargs = pickle.loads(packed)
    try:
        value = function(**kwargs)
    except Exception as error:
        try:
            pickle.loads(reply := cloudpickle.dumps(error))
        except Exception:  # Not every exception can be rebuilt from its arguments.
            raise error from None
        return reply, "".join(traceback.format_exception(error)), set()
    try:
        return cloudpickle.dumps(value), "", imports.loaded()
    except Exception as error:
        raise TypeError(f"the function's value cannot be sent back: {error}") from None
