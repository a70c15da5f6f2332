"""The parent's side of a worker process: start it, call it, suspend it, and leave nothing."""

import contextlib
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
from benchbook._core import threads as pools
from benchbook._core.errors import Failure
from benchbook._process import system
from benchbook._process.cleanup import SCRATCH_VARIABLE, scratch, temporary_files_in

_START = (
    "import sys; handle = int(sys.argv[1]); {find}; del sys.argv[1:]; "
    "from benchbook._process.child import serve; serve(handle)"
)
_ON_OUR_PATH = "sys.path[:] = sys.argv[2:]"
# This package alone, with none of the libraries that are installed beside it.
_LENT = (
    "del sys.path[0]; import importlib.util as u; "
    "s = u.spec_from_file_location('benchbook', sys.argv[2]); "
    "s.loader.exec_module(sys.modules.setdefault(s.name, u.module_from_spec(s)))"
)
_KEPT_OUTPUT = 4000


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
        environment = {
            # Loading a model must ask the hub for its files, and for nothing else.
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "DISABLE_SAFETENSORS_CONVERSION": "1",
            "PYTHONFAULTHANDLER": "1",
            **os.environ,
            **pools.environment(threads),
            SCRATCH_VARIABLE: folder,
            "TORCHINDUCTOR_CACHE_DIR": os.path.join(folder, "inductor"),
            "TRITON_CACHE_DIR": os.path.join(folder, "triton"),
            **(temporary_files_in(folder) if changes is None else changes),
        }
        if log.is_verbose():
            environment |= {log.WORKER_VARIABLE: "1", "PYTHONUNBUFFERED": "1"}
        start, path = _START.format(find=_ON_OUR_PATH), list(map(str, sys.path))
        if python:
            start, path = _START.format(find=_LENT), [benchbook.__file__]
            environment |= {"PYTHONPATH": None, "PYTHONHOME": None}
        self._output, self.timeout = b"", timeout
        with contextlib.ExitStack() as undo:
            self._connection, theirs = Pipe()
            undo.enter_context(self._connection)
            with theirs:
                handle = system.handle_of(theirs)
                self._family = system.Family(
                    [python or sys.executable, "-c", start, str(handle), *path],
                    {name: value for name, value in environment.items() if value is not None},
                    [handle],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                )
            undo.callback(self._family.close)
            self._process = self._family.process
            # Windows cannot wait on a plain pipe and a connection at once.
            self._reader = threading.Thread(
                target=self._drain, args=[self._process.stdout], daemon=True
            )
            self._reader.start()
            self._undo = undo.pop_all()

    def call(
        self, function: Callable[..., Any], *arguments: object, abandoned: Callable[[], bool] = bool
    ) -> Any:
        """Run an importable function there. Whatever goes wrong is raised as a ``Failure``."""
        self.begin(function, *arguments)
        return self.result(abandoned)

    def keep(self, build: Callable[..., Any], *arguments: object) -> None:
        """Likewise, but what it returns stays there."""
        self.begin(build, *arguments, verb="keep")
        self.result()

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call a method of the object that is kept."""
        self.begin(method, *arguments, verb="ask")
        return self.result()

    def begin(self, function: Callable[..., Any], *arguments: object, verb: str = "call") -> None:
        """The verb names a method above, or is ``remake``: ask, and keep the answer instead."""
        self._family.resume()
        with contextlib.suppress(ConnectionError):  # The result will say how it died.
            self._connection.send((verb, function, arguments))

    def result(self, abandoned: Callable[[], bool] = bool) -> Any:
        deadline = time.monotonic() + (self.timeout or float("inf"))
        try:
            while not self._connection.poll(min(max(deadline - time.monotonic(), 0), 0.5)):
                # A forked grandchild can hold the connection open after the worker's death.
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError
                if time.monotonic() >= deadline or abandoned():
                    raise Failure(
                        "timeout", f"no result after {self.timeout} s", self._last_words()
                    )
            reply = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise self._death() from None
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
        self._family.suspend()

    def close(self) -> None:
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drain(self, output: IO[bytes]) -> None:
        """Log what the worker prints, and keep only the end of it, so that it never blocks."""
        unfinished_line = b""
        with output:
            while chunk := output.read(1 << 16):
                self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
                if log.is_verbose():
                    *lines, unfinished_line = re.split(b"[\r\n]", unfinished_line + chunk)
                    self._log(lines)
        self._log([unfinished_line])

    def _log(self, lines: list[bytes]) -> None:
        for line in filter(None, lines):
            log.logger.debug("worker %d: %s", self.pid, line.decode(errors="replace"))

    def _death(self) -> Failure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        tail, status = self._last_words(), self._process.returncode
        if cause := system.cause_of_death(status):
            return Failure("killed", f"the process was killed by {cause}", tail)
        last = tail.rpartition("\n")[2][-200:]
        cause = f"the process exited with status {status}"
        return Failure("failed", f"{cause}: {last}" if last else cause, tail)

    def _last_words(self) -> str:
        self.close()
        self._reader.join(1)
        return self._output.decode(errors="replace").strip()


def call_once(
    function: Callable[..., Any], *arguments: object, timeout: float, python: str | None = None
) -> Any:
    with scratch() as folder, Worker(pools.default_threads(), folder, timeout, None, python) as it:
        return it.call(function, *arguments)
