"""Linux's and macOS's side of ``system``: process groups and signals."""

import sys

assert sys.platform != "win32"

import contextlib
import fcntl
import os
import re
import resource
import signal
import subprocess
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

STOP_SIGNALS, INTERRUPT = (signal.SIGTERM, signal.SIGHUP), signal.SIGINT

# A suspended child cannot notice that its parent has died, so a shell waits for a second line,
# or for the parent's end of the pipe to close. It then kills the child's process group and, on
# Linux, any descendant that left the group, which it knows by the tag in its environment.
_GUARD = """
trap '' HUP INT TERM
read -r group; read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
    pid=${file#/proc/}; kill -s KILL "${pid%/*}"
done
"""
# Not the temporary folder of the environment: every process on a machine must agree on it.
_LOCK = "/tmp/benchbook-timing.lock"

_lifelines: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


class Family:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        handles: Sequence[int] = (),
        **streams: Any,
    ) -> None:
        tag = f"BENCHBOOK_WORKER_{os.urandom(8).hex()}"
        with contextlib.ExitStack() as undo:
            guard = undo.enter_context(detached(["/bin/sh", "-c", _GUARD, "benchbook-guard", tag]))
            undo.callback(_tell, guard, "")  # A fork in C code could keep the pipe open.
            self.process = subprocess.Popen(
                command,
                env={**environment, tag: "1"},
                pass_fds=handles,
                start_new_session=True,
                **streams,
            )
            undo.callback(self.process.wait)
            undo.callback(self._signal, signal.SIGKILL)
            _tell(guard, str(self.process.pid))
            self._undo = undo.pop_all()

    def wait(self) -> int:
        return self.process.wait()

    def interrupt(self) -> None:
        self._signal(INTERRUPT)

    def suspend(self) -> None:
        if self.process.returncode is None:
            self._signal(signal.SIGSTOP)
            if sys.platform == "linux":
                os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        self._undo.close()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


def handle_of(connection: Any) -> int:
    return int(connection.fileno())


def connect(handle: int) -> Any:
    os.set_inheritable(handle, False)
    return Connection(handle)


def detached(command: Sequence[str]) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # A family's tag stays out, so that a guard within it is spared to do its work.
        env={n: v for n, v in os.environ.items() if not n.startswith("BENCHBOOK_WORKER_")}
        | {"PATH": os.defpath},
        bufsize=0,
    )
    assert process.stdin
    _lifelines.add(process.stdin)
    return process


def cause_of_death(status: int) -> str | None:
    if status >= 0:
        return None
    name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
    return f"{name}, as when the system runs out of memory" if -status == signal.SIGKILL else name


def peak_memory() -> int:
    # On Linux, getrusage would include the parent's memory from before the exec.
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def restart_peak_memory() -> bool:
    try:
        return bool(Path("/proc/self/clear_refs").write_text("5"))
    except OSError:
        return False


def lock_machine() -> int:
    try:  # Linux refuses O_CREAT on another user's file in /tmp.
        lock = os.open(_LOCK, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        lock = os.open(_LOCK, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT, 0o444)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _tell(guard: subprocess.Popen[bytes], line: str) -> None:
    assert guard.stdin
    with contextlib.suppress(BrokenPipeError, ValueError):  # It is gone, or this is a fork.
        guard.stdin.write(f"{line}\n".encode())


def _drop_lifelines() -> None:
    """A fork, such as a process pool's, must not stand in for its parent once that has died."""
    for pipe in list(_lifelines):
        pipe.close()


os.register_at_fork(after_in_child=_drop_lifelines)
