"""Windows's side of ``system``: job objects and handles."""

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
import msvcrt
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from ctypes import c_size_t
from ctypes.wintypes import DWORD, HANDLE, LARGE_INTEGER
from multiprocessing.connection import PipeConnection
from typing import Any

STOP_SIGNALS, INTERRUPT = (signal.SIGTERM, signal.SIGBREAK), signal.SIGBREAK

_CREATE_SUSPENDED, _KILL_ON_JOB_CLOSE, _SET_QUOTA_AND_TERMINATE = 0x4, 0x2000, 0x101
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000409: "an abort",
}

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, as 64-bit Windows lays it out."""

    _fields_ = (("times", LARGE_INTEGER * 2), ("flags", DWORD), ("others", c_size_t * 15))


class _Members(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("ids", c_size_t * 4096))


class _Memory(ctypes.Structure):
    """PROCESS_MEMORY_COUNTERS."""

    _fields_ = (("size", DWORD), ("faults", DWORD), ("peak", c_size_t), ("others", c_size_t * 7))


class Family:
    """A job's processes are killed when its last handle closes, and only this process has one."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        handles: Sequence[int] = (),
        **streams: Any,
    ) -> None:
        import psutil  # Here, since another interpreter's worker imports this module without it.

        with contextlib.ExitStack() as undo:
            self._job = HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            undo.callback(_kernel.CloseHandle, self._job)
            limits = _pointer_and_size(_Limits(flags=_KILL_ON_JOB_CLOSE))
            _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, *limits))
            # It starts suspended, since a virtual environment's python.exe at once starts the
            # real one, which must be in the job too.
            self.process = _start(command, _CREATE_SUSPENDED, handles, env=environment, **streams)
            undo.callback(self._kill)
            opened = _kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, self.process.pid)
            undo.callback(_kernel.CloseHandle, handle := HANDLE(_checked(opened)))
            _checked(_kernel.AssignProcessToJobObject(self._job, handle))
            self._suspended = [psutil.Process(self.process.pid)]
            self.resume()
            self._undo = undo.pop_all()

    def wait(self) -> int:
        while (status := self.process.poll()) is None:
            time.sleep(0.1)  # Ctrl+C cannot interrupt a wait on a handle.
        return status

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):  # There is no console to carry it.
            self.process.send_signal(signal.CTRL_BREAK_EVENT)

    def suspend(self) -> None:
        import psutil

        # Suspensions add up, so each process gets only one.
        for member in self._members() - {process.pid for process in self._suspended}:
            with contextlib.suppress(psutil.Error, OSError):
                (process := psutil.Process(member)).suspend()
                self._suspended.append(process)

    def resume(self) -> None:
        import psutil

        while self._suspended:
            with contextlib.suppress(psutil.Error, OSError):
                self._suspended.pop().resume()

    def close(self) -> None:
        self._undo.close()
        self._job, self._suspended = HANDLE(), []

    def _members(self) -> set[int]:
        found = _Members()
        if self._job:  # No handle would mean this process's own job.
            listing = _pointer_and_size(found)
            _kernel.QueryInformationJobObject(self._job, _PROCESS_ID_LIST, *listing, None)
        return set(found.ids[: found.listed])

    def _kill(self) -> None:
        """Wait for them all to end, since a file that one holds open cannot be removed."""
        _kernel.TerminateJobObject(self._job, 1)
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + 10
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.005)


def handle_of(connection: Any) -> int:
    os.set_handle_inheritable(connection.fileno(), True)
    return int(connection.fileno())


def connect(handle: int) -> Any:
    os.set_handle_inheritable(handle, False)
    _kernel.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)  # No dialog.
    return PipeConnection(handle)


def detached(command: Sequence[str]) -> subprocess.Popen[bytes]:
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # With a console of its own, it survives the closing of the user's.
    return _start(command, subprocess.CREATE_NO_WINDOW, stdin=subprocess.PIPE, bufsize=0, **quiet)


def cause_of_death(status: int) -> str | None:
    if status >> 28 != 0xC:  # An NTSTATUS of an error.
        return None
    return f"{_CRASHES.get(status, 'an exception')} ({status:#x})"


def peak_memory() -> int:
    counters = _Memory()
    _checked(_kernel.K32GetProcessMemoryInfo(HANDLE(-1), *_pointer_and_size(counters)))
    return int(counters.peak)


def restart_peak_memory() -> bool:
    return False


def lock_machine() -> int:
    path = os.path.join(os.environ["PROGRAMDATA"], "benchbook-timing.lock")
    lock = os.open(path, os.O_RDONLY | os.O_CREAT)
    try:
        msvcrt.locking(lock, msvcrt.LK_NBLCK, 1)
    except OSError as error:
        os.close(lock)
        raise BlockingIOError from error
    return lock


def _start(
    command: Sequence[str], flags: int, handles: Sequence[int] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """In a group of its own, which Ctrl+C does not reach, and with no window."""
    startup = subprocess.STARTUPINFO(
        dwFlags=subprocess.STARTF_USESHOWWINDOW,
        wShowWindow=subprocess.SW_HIDE,
        lpAttributeList={"handle_list": list(handles)},
    )
    flags |= subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(command, creationflags=flags, startupinfo=startup, **options)


def _pointer_and_size(structure: ctypes.Structure) -> tuple[Any, int]:
    return ctypes.byref(structure), ctypes.sizeof(structure)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
