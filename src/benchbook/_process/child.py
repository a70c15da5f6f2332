"""The worker process's main loop: run what the parent sends, and send back the outcome."""

import logging
import os
import pickle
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
                result = function(kept_object, *arguments)
            else:
                result = function(*arguments)
            if verb in ("keep", "remake"):
                kept_object = result
                result = None
            reply = pickle.dumps(result)
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(as_failure(error))
        connection.send_bytes(reply)
        # Neither must count in the next call's memory.
        result = None
        del reply


def _log_to_stderr() -> None:
    log.logger.setLevel(logging.DEBUG)
    log.logger.addHandler(logging.StreamHandler())
    log.logger.propagate = False  # A library may have given the root logger a handler too.
