"""The parent's side of a worker process: start it, call it, suspend it, and leave nothing."""

import contextlib
import math
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Pipe
from typing import IO, Any, Self

import benchbook
from benchbook._core import log
from benchbook._core import threads as thread_counts
from benchbook._core.errors import Failure
from benchbook._process import system
from benchbook._process.child import Verb
from benchbook._process.cleanup import SCRATCH_VARIABLE, scratch, temporary_files_in

# The programs that a worker starts with. The first argument is the handle of its connection.
# In this interpreter, the other arguments are the parent's import path.
_START = """
import sys
handle = int(sys.argv[1])
sys.path[:] = sys.argv[2:]
del sys.argv[1:]
from benchbook._process.child import serve
serve(handle)
"""
# Another interpreter gets this package's __init__.py, and imports it from there, with none of the
# libraries that are installed beside it. The working folder comes off its path first.
_START_IN_OTHER_PYTHON = """
import sys
handle = int(sys.argv[1])
del sys.path[0]
import importlib.util
spec = importlib.util.spec_from_file_location('benchbook', sys.argv[2])
package = importlib.util.module_from_spec(spec)
sys.modules['benchbook'] = package
spec.loader.exec_module(package)
del sys.argv[1:]
from benchbook._process.child import serve
serve(handle)
"""
_POLL_S = 0.5
_EXIT_WAIT_S = 2
_KEPT_OUTPUT_BYTES = 4000
_READ_BYTES = 2**16
_QUOTED_CHARACTERS = 200


class Worker:
    """A fresh interpreter with a set thread count, and its temporary files in ``folder``.

    ``timeout`` is for each request. Given ``changes`` to its environment, only its compilers'
    caches go in the folder. ``python`` names another interpreter, which borrows this package.
    """

    def __init__(
        self,
        threads: int,
        folder: str,
        timeout: float | None,
        changes: Mapping[str, str | None] | None = None,
        python: str | None = None,
    ) -> None:
        self.timeout = timeout
        environment = _environment(threads, folder, changes, python)
        with contextlib.ExitStack() as undo:
            self._connection, childs_end = Pipe()
            undo.enter_context(self._connection)
            with childs_end:
                handle = system.handle_of(childs_end)
                self._tree = system.ProcessTree(
                    _command(handle, python),
                    environment,
                    handles=[handle],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                )
            undo.callback(self._tree.close)
            self._process = self._tree.process
            self._output = _OutputReader(self._process)
            self._undo = undo.pop_all()

    def call(
        self,
        function: Callable[..., Any],
        *arguments: object,
        abandoned: Callable[[], bool] | None = None,
    ) -> Any:
        """Run an importable function in the worker. Any error is raised as a ``Failure``."""
        self.begin(function, *arguments)
        return self.result(abandoned)

    def keep(self, build: Callable[..., Any], *arguments: object) -> None:
        """Run an importable function in the worker, and keep the object that it returns there."""
        self.begin(build, *arguments, verb="keep")
        self.result()

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call a method of the object that the worker keeps."""
        self.begin(method, *arguments, verb="ask")
        return self.result()

    def begin(self, function: Callable[..., Any], *arguments: object, verb: Verb = "call") -> None:
        """Resume the worker and send it a request, without waiting for the result."""
        self._tree.resume()
        with contextlib.suppress(ConnectionError):  # The result will say how it died.
            self._connection.send((verb, function, arguments))

    def result(self, abandoned: Callable[[], bool] | None = None) -> Any:
        """Wait for the request's result, until the timeout or until ``abandoned()`` is true."""
        try:
            self._wait_for_reply(abandoned)
            reply = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise self._failure_from_exit() from None
        result = pickle.loads(reply)
        if isinstance(result, Failure):
            raise result
        return result

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def suspend(self) -> None:
        """Stop the worker and its children, so that idle thread pools cannot spin."""
        self._tree.suspend()

    def close(self) -> None:
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for_reply(self, abandoned: Callable[[], bool] | None) -> None:
        deadline = time.monotonic() + (self.timeout or math.inf)
        while True:
            left_s = max(deadline - time.monotonic(), 0)
            if self._connection.poll(min(left_s, _POLL_S)):
                return
            # A forked grandchild can hold the connection open after the worker's death.
            if self.ended and not self._connection.poll():
                raise EOFError
            if time.monotonic() >= deadline or (abandoned and abandoned()):
                self.close()
                raise Failure("timeout", f"no result after {self.timeout} s", self._output.tail())

    def _failure_from_exit(self) -> Failure:
        """Say how the worker died, from its exit status and its last output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        self.close()
        output = self._output.tail()
        status = self._process.returncode
        cause = system.cause_of_death(status)
        if cause:
            return Failure("killed", f"the process was killed by {cause}", output)

        message = f"the process exited with status {status}"
        last_line = output.rpartition("\n")[2]
        if last_line:
            message += f": {last_line[-_QUOTED_CHARACTERS:]}"
        return Failure("failed", message, output)


def call_once(
    function: Callable[..., Any], *arguments: object, timeout: float, python: str | None = None
) -> Any:
    """Run an importable function in a worker of its own, and return its result."""
    threads = thread_counts.default_threads()
    with scratch() as folder, Worker(threads, folder, timeout, python=python) as worker:
        return worker.call(function, *arguments)


class _OutputReader:
    """Reads all that a worker prints, so that it never blocks. It logs that, and keeps the end."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._pid = process.pid
        self._tail = b""
        # A thread, because Windows cannot wait on a plain pipe and a connection at once.
        self._thread = threading.Thread(target=self._read, args=[process.stdout], daemon=True)
        self._thread.start()

    def tail(self) -> str:
        """The end of the output of a worker that has been closed."""
        self._thread.join(timeout=1)
        return self._tail.decode(errors="replace").strip()

    def _read(self, pipe: IO[bytes]) -> None:
        unfinished_line = b""
        with pipe:
            while chunk := pipe.read(_READ_BYTES):
                self._tail = (self._tail + chunk)[-_KEPT_OUTPUT_BYTES:]
                if log.is_verbose():
                    *lines, unfinished_line = re.split(b"[\r\n]", unfinished_line + chunk)
                    for line in lines:
                        self._log(line)
        self._log(unfinished_line)

    def _log(self, line: bytes) -> None:
        if line:
            log.logger.debug("worker %d: %s", self._pid, line.decode(errors="replace"))


def _command(handle: int, python: str | None) -> list[str]:
    if python:
        return [python, "-c", _as_one_line(_START_IN_OTHER_PYTHON), str(handle), benchbook.__file__]
    import_path = [str(folder) for folder in sys.path]
    return [sys.executable, "-c", _as_one_line(_START), str(handle), *import_path]


def _as_one_line(program: str) -> str:
    """The program without line breaks, which a wrapper such as a batch file would cut it at."""
    return "; ".join(program.strip().splitlines())


def _environment(
    threads: int, folder: str, changes: Mapping[str, str | None] | None, python: str | None
) -> dict[str, str]:
    """A worker's environment variables. In ``changes``, None removes a variable."""
    # The user's own values replace these.
    variables: dict[str, str | None] = {
        # Loading a model must ask the hub for its files, and for nothing else.
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DISABLE_SAFETENSORS_CONVERSION": "1",
        "PYTHONFAULTHANDLER": "1",
    }
    variables.update(os.environ)
    variables.update(thread_counts.environment(threads))
    variables[SCRATCH_VARIABLE] = folder
    variables["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(folder, "inductor")
    variables["TRITON_CACHE_DIR"] = os.path.join(folder, "triton")
    if changes is None:
        variables.update(temporary_files_in(folder))
    else:
        variables.update(changes)
    if log.is_verbose():
        variables[log.WORKER_VARIABLE] = "1"
        variables["PYTHONUNBUFFERED"] = "1"
    if python:
        variables["PYTHONPATH"] = None
        variables["PYTHONHOME"] = None
    return {name: value for name, value in variables.items() if value is not None}
