"""Remove temporary folders and stop child commands, however this process ends."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NoReturn

from benchbook._process import system

#: In a worker, the temporary folder that its parent will remove.
SCRATCH_VARIABLE = "BENCHBOOK_SCRATCH"
# A watchdog process, which removes a folder if its owner dies. Its input names the folder, and
# closes at that death. It tries several times, since the workers may take a moment longer to end.
_WATCHDOG = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
folder = os.fsdecode(sys.stdin.buffer.read())
import shutil, time
for _ in range(5):
    shutil.rmtree(folder, ignore_errors=True)
    time.sleep(0.5)
"""
_GRACE_S = 2


@contextlib.contextmanager
def scratch(parent: os.PathLike[str] | None = None) -> Iterator[str]:
    """A temporary folder, which is removed even if this process is killed."""
    workers_folder = os.environ.get(SCRATCH_VARIABLE)
    if workers_folder and not parent:
        # The worker's parent removes all in that folder, so this one needs no watchdog.
        with _temporary_folder("bb-", workers_folder) as folder:
            yield folder
        return

    prefix = ".bb-" if parent else "bb-"  # Hidden, where it is among the user's files.
    with _watchdog() as watchdog_input, _temporary_folder(prefix, parent) as folder:
        with contextlib.suppress(OSError):  # The watchdog is gone, which need not stop the work.
            watchdog_input.write(os.fsencode(folder))
        yield folder


def temporary_files_in(folder: str) -> dict[str, str]:
    """The environment that keeps all of a child's temporary files in a folder."""
    return dict.fromkeys((SCRATCH_VARIABLE, "TMPDIR", "TEMP", "TMP"), folder)


@contextlib.contextmanager
def orderly_exit() -> Iterator[None]:
    """Within this, a signal to stop unwinds the stack, as Ctrl+C does.

    The watchdogs are not enough, since the end of a container kills them too.
    """
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in system.STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands.
                    signal.signal(number, _exit_on_signal)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def run_interruptibly(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, and return its exit status.

    If this process is told to stop, the command is interrupted, and gets a moment to tidy up.
    """
    with contextlib.closing(system.ProcessTree(command, environment)) as tree:
        try:
            return tree.wait()
        except (KeyboardInterrupt, SystemExit):
            tree.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                tree.process.wait(_GRACE_S)
            raise


def raise_on_interrupt() -> None:
    """In a command of ``run_to_its_end``, raise its interrupt as ``KeyboardInterrupt``."""
    signal.signal(system.INTERRUPT, signal.default_int_handler)


def _temporary_folder(
    prefix: str, parent: str | os.PathLike[str] | None
) -> contextlib.AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)


@contextlib.contextmanager
def _watchdog() -> Iterator[IO[bytes]]:
    """Start a watchdog, and give its input. At an orderly end it is killed before it can act."""
    with system.detached([sys.executable, "-ISc", _WATCHDOG]) as process:
        assert process.stdin
        try:
            yield process.stdin
        finally:
            process.kill()


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)  # The status that a shell gives a process that a signal killed.
