"""The parent's side of a worker process: start it, call it, suspend it, and leave nothing."""

import contextlib
import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

from benchbook._core.errors import Failure
from benchbook._core.machine import THREADS_VARIABLE

SCRATCH_VARIABLE = "BENCHBOOK_SCRATCH"
_THREAD_VARIABLES = (
    THREADS_VARIABLE,
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ORT_INTRA_OP_NUM_THREADS",
)
_START = (
    "import sys; fd = int(sys.argv[1]); sys.path[{replaced}] = sys.argv[2:]; del sys.argv[1:]; "
    "from benchbook._measure.child import serve; serve(fd)"
)
# A suspended worker cannot notice that its parent has died, so a shell waits for the
# parent's end of a pipe to close. It then kills the worker's process group, and any
# descendant that left the group, which it knows by the tag in its environment.
_GUARD = """
read -r group; read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
    pid=${file#/proc/}; kill -s KILL "${pid%/*}"
done
"""
_KEPT_OUTPUT = 4000


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder. A worker's lie within its own, so they go even if it is killed."""
    within = os.environ.get(SCRATCH_VARIABLE)
    return tempfile.TemporaryDirectory(prefix="bb-", dir=within, ignore_cleanup_errors=True)


def _lend_package(folder: str) -> str:
    """A place to import benchbook from that has none of the libraries installed beside it."""
    link = Path(folder, "lent", "benchbook")
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(Path(__file__).parents[1])
    return str(link.parent)


class Worker:
    """A fresh interpreter with a set thread count, and compiler caches in ``folder``.

    ``python`` names another interpreter, which keeps its own libraries and borrows this package.
    """

    def __init__(
        self,
        threads: int,
        folder: str,
        changes: Mapping[str, str | None],
        python: str | None = None,
    ) -> None:
        if os.name != "posix":
            raise OSError("worker processes need POSIX signals; on Windows, use WSL")
        tag = f"BENCHBOOK_WORKER_{os.urandom(8).hex()}"
        environment = {
            "ORT_DISABLE_TELEMETRY": "1",  # Its uploads would run beside the timed calls.
            "PYTHONFAULTHANDLER": "1",
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            SCRATCH_VARIABLE: folder,
            "TORCHINDUCTOR_CACHE_DIR": os.path.join(folder, "inductor"),
            "TRITON_CACHE_DIR": os.path.join(folder, "triton"),
            tag: "1",
            **changes,
        }
        start, path = _START.format(replaced=":"), list(map(str, sys.path))
        if python:
            start, path = _START.format(replaced=":1"), [_lend_package(folder)]
            environment |= {"PYTHONPATH": None, "PYTHONHOME": None}
        self._output = b""
        with contextlib.ExitStack() as undo:
            self._connection, theirs = Pipe()
            undo.enter_context(self._connection)
            guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "benchbook-guard", tag],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                env={"PATH": os.defpath},
                bufsize=0,
            )
            with theirs, contextlib.ExitStack() as unless_started:
                unless_started.enter_context(guard)
                self._process = subprocess.Popen(
                    [python or sys.executable, "-c", start, str(theirs.fileno()), *path],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    env={name: value for name, value in environment.items() if value is not None},
                )
                unless_started.pop_all()
            assert guard.stdin
            assert self._process.stdout
            undo.enter_context(self._process)
            undo.enter_context(guard)
            undo.callback(self._signal, signal.SIGKILL)
            guard.stdin.write(b"%d\n" % self._process.pid)
            self._log = self._process.stdout.fileno()
            self._selector = undo.enter_context(selectors.DefaultSelector())
            self._selector.register(self._log, selectors.EVENT_READ)
            self._selector.register(self._connection.fileno(), selectors.EVENT_READ)
            self._undo = undo.pop_all()

    def call(
        self,
        function: Callable[..., Any],
        *arguments: object,
        timeout: float | None,
        abandoned: Callable[[], bool] | None = None,
    ) -> Any:
        """Run an importable function there. Whatever goes wrong is raised as a ``Failure``."""
        deadline = time.monotonic() + (timeout or float("inf"))
        self._signal(signal.SIGCONT)
        try:
            self._connection.send((function, arguments))
            while not self._wait(min(deadline - time.monotonic(), 0.5)):
                # A forked grandchild can hold the connection open after the worker's death.
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError
                if time.monotonic() >= deadline or (abandoned and abandoned()):
                    self.close()
                    raise Failure("timeout", f"no result after {timeout} s", self._tail())
            reply = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise self._death() from None
        result = pickle.loads(reply)
        if isinstance(result, Failure):
            raise result
        return result

    def suspend(self) -> None:
        """Stop the worker and its children, so that idle thread pools cannot spin."""
        self._signal(signal.SIGSTOP)
        if sys.platform == "linux" and self._process.returncode is None:
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def close(self) -> None:
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, seconds: float) -> bool:
        """Drain the worker's output, so that it never blocks, and say if a reply has come."""
        ready = {key.fd for key, _ in self._selector.select(max(seconds, 0))}
        if self._log in ready:
            if chunk := os.read(self._log, 1 << 16):
                self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
            else:
                self._selector.unregister(self._log)
        return self._connection.fileno() in ready

    def _death(self) -> Failure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._wait(0)
        self.close()
        code, tail = self._process.returncode, self._tail()
        if code >= 0:
            last = tail.rpartition("\n")[2][-200:]
            cause = f"the process exited with status {code}"
            return Failure("failed", f"{cause}: {last}" if last else cause, tail)
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        hint = ", as when the system runs out of memory" if -code == signal.SIGKILL else ""
        return Failure("killed", f"the process was killed by {name}{hint}", tail)

    def _tail(self) -> str:
        return self._output.decode(errors="replace").strip()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
