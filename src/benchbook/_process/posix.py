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

STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
INTERRUPT = signal.SIGINT

# A suspended child cannot notice that its parent has died, so a watchdog shell does. It reads the
# child's process group, and waits for a second line or for the parent's end of the pipe to close.
# It then kills that group and, on Linux, any descendant that left the group, which it knows by the
# tag in its environment.
_WATCHDOG = """
trap '' HUP INT TERM
read -r group; read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
    pid=${file#/proc/}; kill -s KILL "${pid%/*}"
done
"""
_TAG_PREFIX = "BENCHBOOK_WORKER_"
# Not the temporary folder of the environment: every process on a machine must agree on it.
_LOCK = "/tmp/benchbook-timing.lock"

# The inputs of detached processes, each of which takes the end of its input for this one's death.
_detached_inputs: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


class ProcessTree:
    """A child in a process group of its own, with a watchdog that kills all its descendants."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        handles: Sequence[int] = (),
        **streams: Any,
    ) -> None:
        tag = f"{_TAG_PREFIX}{os.urandom(8).hex()}"
        with contextlib.ExitStack() as undo:
            watchdog = detached(["/bin/sh", "-c", _WATCHDOG, "benchbook-guard", tag])
            undo.enter_context(watchdog)
            undo.callback(_send_line, watchdog, "")  # A fork in C code could keep the pipe open.
            self.process = subprocess.Popen(
                command,
                env={**environment, tag: "1"},
                pass_fds=handles,
                start_new_session=True,
                **streams,
            )
            undo.callback(self.process.wait)
            undo.callback(self._signal, signal.SIGKILL)
            _send_line(watchdog, str(self.process.pid))
            self._undo = undo.pop_all()

    def wait(self) -> int:
        return self.process.wait()

    def interrupt(self) -> None:
        self._signal(INTERRUPT)

    def suspend(self) -> None:
        if self.process.returncode is not None:
            return
        self._signal(signal.SIGSTOP)
        if sys.platform == "linux":
            # Wait until it has stopped or ended, and leave its status for Popen to collect.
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
    # Without a process tree's tag, a watchdog within that tree survives to do its own work.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_TAG_PREFIX)
    }
    environment["PATH"] = os.defpath
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        env=environment,
        bufsize=0,
    )
    assert process.stdin
    _detached_inputs.add(process.stdin)
    return process


def cause_of_death(status: int) -> str | None:
    if status >= 0:
        return None
    number = -status
    if number == signal.SIGKILL:
        return "SIGKILL, as when the system runs out of memory"
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def peak_memory() -> int:
    # On Linux, getrusage would include the parent's memory from before the exec.
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_bytes()
        kibibytes = re.search(rb"VmHWM:\s*(\d+)", status)
        if kibibytes:
            return int(kibibytes[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def restart_peak_memory() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Linux's code for resetting the peak.
    except OSError:
        return False
    return True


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


def _send_line(watchdog: subprocess.Popen[bytes], line: str) -> None:
    assert watchdog.stdin
    with contextlib.suppress(BrokenPipeError, ValueError):  # It is gone, or this is a fork.
        watchdog.stdin.write(f"{line}\n".encode())


def _close_detached_inputs() -> None:
    """Close a fork's copies of the pipes, which would otherwise hide its parent's death."""
    for pipe in list(_detached_inputs):
        pipe.close()


os.register_at_fork(after_in_child=_close_detached_inputs)
