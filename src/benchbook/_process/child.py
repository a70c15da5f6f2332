"""The worker process's main loop: run what the parent sends, and send back the outcome."""

import logging
import os
import pickle

from benchbook._core import log
from benchbook._core.errors import as_failure
from benchbook._process import system


def serve(handle: int) -> None:
    if log.WORKER_VARIABLE in os.environ:
        log.logger.setLevel(logging.DEBUG)
        log.logger.addHandler(logging.StreamHandler())
        log.logger.propagate = False  # A library may have given the root logger a handler too.
    connection, kept = system.connect(handle), None
    while True:
        try:
            request = connection.recv_bytes()
        except EOFError:
            return
        try:
            verb, function, arguments = pickle.loads(request)
            fresh = verb in ("call", "keep")
            result = function(*arguments) if fresh else function(kept, *arguments)
            if verb in ("keep", "remake"):
                kept, result = result, None
            reply = pickle.dumps(result)
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(as_failure(error))
        connection.send_bytes(reply)
        reply = result = b""  # They must not count in the next call's memory.
