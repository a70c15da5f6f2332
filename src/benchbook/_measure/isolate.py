"""``isolate``: call a function once, in a fresh process."""

import pickle
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import cloudpickle

from benchbook._core.errors import Failure, ResultWarning
from benchbook._core.threads import default_threads
from benchbook._measure import imports, pickling
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker

_T = TypeVar("_T")


@dataclass
class _Reply:
    """How the call ended in the other process."""

    #: The function's value or, if there is a traceback, its exception.
    pickled: bytes
    traceback: str | None = None
    sources: set[str] = field(default_factory=set)
    result_warnings: list[str] = field(default_factory=list)


def isolate(function: Callable[..., _T], /, **kwargs: Any) -> _T:
    """Call ``function(**kwargs)`` once in a fresh process, and return its value.

    Use it for work that would leave a framework or its threads in the study's own process.
    What the function raises is raised here, and a process that dies raises RuntimeError.
    What it prints is dropped, but a :class:`ResultWarning` is repeated here.
    """
    if not callable(function):
        raise TypeError(f"isolate needs a function to call, not {type(function).__name__}")
    pickled_call = pickling.pack(function, kwargs)
    try:
        with (
            scratch() as folder,
            Worker(default_threads(), folder, timeout=None, changes={}) as worker,
        ):
            reply: _Reply = worker.call(_call_and_record_warnings, pickled_call)
    except Failure as failure:
        raise RuntimeError(str(failure)) from None

    imports.from_workers |= reply.sources
    for message in reply.result_warnings:
        warnings.warn(message, ResultWarning, stacklevel=2)
    if reply.traceback:
        error = pickle.loads(reply.pickled)
        error.add_note(f"In the isolated process:\n{reply.traceback}")
        raise error
    return cast(_T, pickle.loads(reply.pickled))


def _call_and_record_warnings(pickled_call: bytes) -> _Reply:
    with warnings.catch_warnings(record=True) as caught:
        reply = _call(pickled_call)
    for warning in caught:
        if warning.category is ResultWarning:
            reply.result_warnings.append(str(warning.message))
    return reply


def _call(pickled_call: bytes) -> _Reply:
    function, kwargs = pickle.loads(pickled_call)
    try:
        value = function(**kwargs)
    except Exception as error:
        return _reply_with_error(error)
    try:
        pickled_value = cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(f"the function's value cannot be sent back: {error}") from None
    return _Reply(pickled_value, sources=imports.loaded())


def _reply_with_error(error: Exception) -> _Reply:
    try:
        pickled_error = cloudpickle.dumps(error)
        pickle.loads(pickled_error)
    except Exception:
        # Not every exception can be rebuilt from its arguments. The worker sends such a one's text.
        raise error from None
    return _Reply(pickled_error, traceback="".join(traceback.format_exception(error)))
