"""Temporary folders that go, and commands that tidy up, however this process ends."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from benchbook._process import system

SCRATCH_VARIABLE = "BENCHBOOK_SCRATCH"
# Its input names a folder, and closes if the owner dies. The workers may take a moment longer.
_JANITOR = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
folder = os.fsdecode(sys.stdin.buffer.read())
import shutil, time
for _ in range(5):
    shutil.rmtree(folder, ignore_errors=True)
    time.sleep(0.5)
"""


@contextlib.contextmanager
def scratch(parent: os.PathLike[str] | None = None) -> Iterator[str]:
    """A temporary folder. A worker's lie within its own, so they need no janitor."""
    within = None if parent else os.environ.get(SCRATCH_VARIABLE)
    with contextlib.ExitStack() as undo:
        if not within:
            janitor = undo.enter_context(system.detached([sys.executable, "-ISc", _JANITOR]))
            undo.callback(janitor.kill)
        made = tempfile.TemporaryDirectory(
            prefix=".bb-" if parent else "bb-", dir=parent or within, ignore_cleanup_errors=True
        )
        folder = undo.enter_context(made)
        if not within and janitor.stdin:
            with contextlib.suppress(OSError):  # It is gone, which need not stop the work.
                janitor.stdin.write(os.fsencode(folder))
        yield folder


def temporary_files_in(folder: str) -> dict[str, str]:
    """The environment that keeps all of a child's temporary files in a folder."""
    return dict.fromkeys((SCRATCH_VARIABLE, "TMPDIR", "TEMP", "TMP"), folder)


@contextlib.contextmanager
def orderly_exit() -> Iterator[None]:
    """A request to stop unwinds the stack, as Ctrl+C does. A container's end spares no janitor."""

    def stop(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in system.STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands.
                    restore.callback(signal.signal, number, signal.signal(number, stop))
        yield


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The command's status. If this process is told to stop, it gets a moment to tidy up."""
    with contextlib.closing(system.Family(command, environment)) as family:
        try:
            return family.wait()
        except (KeyboardInterrupt, SystemExit):
            family.interrupt()
            with contextlib.suppress(subprocess.TimeoutExpired):
                family.process.wait(2)
            raise


def heed_interrupt() -> None:
    """In such a command, make that a ``KeyboardInterrupt`` on every system."""
    signal.signal(system.INTERRUPT, signal.default_int_handler)
