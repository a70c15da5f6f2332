"""The worker process's main loop: run what the parent sends, and send back the outcome."""

import pickle

from benchbook._core.errors import as_failure
from benchbook._process import system


def serve(handle: int) -> None:
    connection = system.connect(handle)
    while True:
        try:
            request = connection.recv_bytes()
        except EOFError:
            return
        try:
            function, arguments = pickle.loads(request)
            reply = pickle.dumps(function(*arguments))
        except (Exception, SystemExit) as error:
            reply = pickle.dumps(as_failure(error))
        connection.send_bytes(reply)
        del reply
