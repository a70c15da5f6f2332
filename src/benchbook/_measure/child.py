"""The worker process's main loop: run what the parent sends, and send back the outcome."""

import os
import pickle
from multiprocessing.connection import Connection

from benchbook._core.errors import as_failure


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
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
