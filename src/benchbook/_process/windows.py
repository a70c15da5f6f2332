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

STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
INTERRUPT = signal.SIGBREAK

# Windows's constants, by their names in its headers.
_CREATE_SUSPENDED = 0x4
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_JOB_OBJECT_BASIC_PROCESS_ID_LIST = 3
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_PROCESS_TERMINATE = 0x1
_PROCESS_SET_QUOTA = 0x100

_CURRENT_PROCESS = HANDLE(-1)
_KILL_TIMEOUT_S = 10
# By the NTSTATUS that the process exits with.
_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000409: "an abort",
}

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = HANDLE
_kernel.OpenProcess.restype = HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, as 64-bit Windows lays it out."""

    _fields_ = (("times", LARGE_INTEGER * 2), ("flags", DWORD), ("others", c_size_t * 15))


class _Members(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("ids", c_size_t * 4096))


class _Memory(ctypes.Structure):
    """PROCESS_MEMORY_COUNTERS."""

    _fields_ = (("size", DWORD), ("faults", DWORD), ("peak", c_size_t), ("others", c_size_t * 7))


class ProcessTree:
    """A child in a job object, which its descendants join.

    A job's processes are killed when its last handle closes, and only this process has one.
    """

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
            _kill_on_close(self._job)
            # It starts suspended, since a virtual environment's python.exe at once starts the
            # real one, which must be in the job too.
            self.process = _start(command, _CREATE_SUSPENDED, handles, env=environment, **streams)
            undo.callback(self._kill)
            _assign_to_job(self._job, self.process.pid)
            self._suspended = [psutil.Process(self.process.pid)]
            self.resume()
            self._undo = undo.pop_all()

    def wait(self) -> int:
        while self.process.poll() is None:
            time.sleep(0.1)  # Ctrl+C cannot interrupt a wait on a handle.
        return self.process.returncode

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):  # There is no console to carry it.
            self.process.send_signal(signal.CTRL_BREAK_EVENT)

    def suspend(self) -> None:
        import psutil

        # Suspensions add up, so each process gets only one.
        already_suspended = {process.pid for process in self._suspended}
        for pid in self._member_pids() - already_suspended:
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                process.suspend()
                self._suspended.append(process)

    def resume(self) -> None:
        import psutil

        while self._suspended:
            with contextlib.suppress(psutil.Error, OSError):
                self._suspended.pop().resume()

    def close(self) -> None:
        self._undo.close()
        self._job = HANDLE()
        self._suspended = []

    def _member_pids(self) -> set[int]:
        if not self._job:  # To Windows, no handle would mean this process's own job.
            return set()
        members = _Members()
        _kernel.QueryInformationJobObject(
            self._job,
            _JOB_OBJECT_BASIC_PROCESS_ID_LIST,
            ctypes.byref(members),
            ctypes.sizeof(members),
            None,
        )
        return set(members.ids[: members.listed])

    def _kill(self) -> None:
        """Kill the job's processes and wait, since a file that one holds open cannot be removed."""
        _kernel.TerminateJobObject(self._job, 1)
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while self._member_pids() and time.monotonic() < deadline:
            time.sleep(0.005)


def handle_of(connection: Any) -> int:
    os.set_handle_inheritable(connection.fileno(), True)
    return int(connection.fileno())


def connect(handle: int) -> Any:
    os.set_handle_inheritable(handle, False)
    # A crash must end the worker, and not wait for someone to close a dialog.
    _kernel.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    return PipeConnection(handle)


def detached(command: Sequence[str]) -> subprocess.Popen[bytes]:
    return _start(
        command,
        subprocess.CREATE_NO_WINDOW,  # With a console of its own, it outlives the user's.
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    )


def cause_of_death(status: int) -> str | None:
    is_error_ntstatus = status >> 28 == 0xC
    if not is_error_ntstatus:
        return None
    cause = _CRASHES.get(status, "an exception")
    return f"{cause} ({status:#x})"


def peak_memory() -> int:
    counters = _Memory()
    size = ctypes.sizeof(counters)
    _checked(_kernel.K32GetProcessMemoryInfo(_CURRENT_PROCESS, ctypes.byref(counters), size))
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
    """Start a process with no window, in a group of its own that Ctrl+C does not reach."""
    startup = subprocess.STARTUPINFO(
        dwFlags=subprocess.STARTF_USESHOWWINDOW,
        wShowWindow=subprocess.SW_HIDE,
        lpAttributeList={"handle_list": list(handles)},
    )
    flags |= subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(command, creationflags=flags, startupinfo=startup, **options)


def _kill_on_close(job: HANDLE) -> None:
    """Have Windows kill the job's processes when its last handle closes."""
    limits = _Limits(flags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
    succeeded = _kernel.SetInformationJobObject(
        job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
    )
    _checked(succeeded)


def _assign_to_job(job: HANDLE, pid: int) -> None:
    rights = _PROCESS_SET_QUOTA | _PROCESS_TERMINATE
    process = HANDLE(_checked(_kernel.OpenProcess(rights, False, pid)))
    try:
        _checked(_kernel.AssignProcessToJobObject(job, process))
    finally:
        _kernel.CloseHandle(process)


def _checked(result: int | None) -> int:
    """The result of a call to Windows. A zero or a null handle raises that call's error."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
