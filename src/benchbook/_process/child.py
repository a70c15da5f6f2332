"""The worker process's main loop: run what the parent sends, and send back the outcome."""

import gc
import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

from benchbook._core import log
from benchbook._core.errors import as_failure
from benchbook._process import system

#: What a worker does with a request's function. It can keep one object between requests.
#:
#: - ``call``: call the function, and send back its result.
#: - ``keep``: call the function, and keep its result.
#: - ``ask``: call the function on the kept object, and send back its result.
#: - ``remake``: call the function on the kept object, and keep its result instead.
Verb = Literal["call", "keep", "ask", "remake"]
# Python's own thresholds collect garbage after some hundreds of new objects.
_RARE_COLLECTIONS = (100_000, 10, 10)


def serve(handle: int) -> None:
    """Answer requests on the connection with this handle, until the parent closes it."""
    if log.WORKER_VARIABLE in os.environ:
        _log_to_stderr()
    connection = system.connect(handle)
    kept_object = None
    while True:
        try:
            request = connection.recv_bytes()
        except EOFError:
            return
        try:
            verb, function, arguments = pickle.loads(request)
            if verb in ("ask", "remake"):
                arguments = (kept_object, *arguments)
            is_build = verb in ("keep", "remake")
            with _collecting_rarely() if is_build else nullcontext():
                result = function(*arguments)
            if is_build:
                kept_object = result
                result = None
            reply = pickle.dumps(result)
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(as_failure(error))
        connection.send_bytes(reply)
        # None of these must count in the next call's memory.
        result = arguments = None
        del reply


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A build imports a framework, and collecting garbage would be a quarter of that time."""
    usual = gc.get_threshold()
    gc.set_threshold(*_RARE_COLLECTIONS)
    rare = gc.get_threshold()
    try:
        yield
    finally:
        if gc.get_threshold() == rare:  # A build may have set its own.
            gc.set_threshold(*usual)
        gc.collect()  # Or the collection that was put off would fall into a timed call.


def _log_to_stderr() -> None:
    log.logger.setLevel(logging.DEBUG)
    log.logger.addHandler(logging.StreamHandler())
    log.logger.propagate = False  # A library may have given the root logger a handler too.
