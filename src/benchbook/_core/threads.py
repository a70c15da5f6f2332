"""How many threads an engine may have, how it gets them, and how many it really has."""

import gc
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

THREADS_VARIABLE = "BENCHBOOK_THREADS"
_ORT_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"

# The files of the thread pools that benchbook loaded for its own use, and no candidate did.
_ignored_pools: set[str] = set()


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    count = os.cpu_count() or 1
    if sys.platform == "linux":
        import proclimits

        count = min(count, len(os.sched_getaffinity(0)))
        quota = proclimits.get_cpu_limit()  # Of this control group and those above it, v1 or v2.
        if quota:
            count = min(count, math.ceil(quota))
    elif sys.platform == "win32":
        import psutil

        count = min(count, len(psutil.Process().cpu_affinity()))
    return count


def default_threads() -> int:
    """The thread count given to this worker process, or else one for each usable CPU."""
    return int(os.environ.get(THREADS_VARIABLE) or usable_cpus())


def environment(threads: int) -> dict[str, str | None]:
    """The variables that give a new process's engines this count. None removes a variable."""
    count = str(threads)
    return {
        THREADS_VARIABLE: count,
        _ORT_VARIABLE: count,
        "OMP_NUM_THREADS": count,
        "MKL_NUM_THREADS": count,
        "OPENBLAS_NUM_THREADS": count,
        "VECLIB_MAXIMUM_THREADS": count,
        # Or MKL would hold itself, and PyTorch with it, to the physical cores.
        "MKL_DYNAMIC": "FALSE",
        "OMP_DYNAMIC": "FALSE",
        "OMP_THREAD_LIMIT": None,
        "MKL_DOMAIN_NUM_THREADS": None,
    }


def lift_blas_cap() -> None:
    """Give NumPy's BLAS this worker's thread count, even if that is more than the CPUs.

    OpenBLAS cuts its variable down to the number of CPUs, but obeys a call.
    """
    import numpy  # noqa: F401
    import threadpoolctl

    threadpoolctl.threadpool_limits(default_threads(), "blas")


def in_use(sessions: Iterable[int], alone: bool) -> int | None:
    """A candidate's thread count in a worker, as its engine reports it, or None if unknown.

    ``sessions`` has the count of each ``ort_session`` that the candidate ran. Without those, any
    engine in the process may be the candidate's, so they all have to agree. ``alone`` says that no
    other candidate shares the process.
    """
    if not _is_worker():
        return None
    session_counts = list(sessions)
    if session_counts:
        return max(session_counts)

    counts = _onnxruntime_counts() | _torch_counts() | _paddle_counts()
    # NumPy is in every process, so a candidate that is alone with a framework is taken to use that.
    if not counts or not alone:
        counts |= _blas_counts()
    if not counts:
        return default_threads()
    return counts.pop() if len(counts) == 1 else None


def session_threads(session: Any) -> int:
    """ONNX Runtime's count for a session. With none in its options, it reads its variable."""
    chosen = session.get_session_options().intra_op_num_threads
    return int(chosen or os.environ.get(_ORT_VARIABLE) or default_threads())


@contextmanager
def ignoring_new_pools() -> Iterator[None]:
    """Keep the thread pools that are loaded within this out of every candidate's count."""
    if not _is_worker():  # Only a worker reads its counts back.
        yield
        return
    files_before = {pool["filepath"] for pool in _pools()}
    yield
    files_after = {pool["filepath"] for pool in _pools()}
    _ignored_pools.update(files_after - files_before)


def _is_worker() -> bool:
    return THREADS_VARIABLE in os.environ


def _onnxruntime_counts() -> set[int]:
    """The largest count among the live sessions, if there are any."""
    onnxruntime = sys.modules.get("onnxruntime")
    if not onnxruntime:
        return set()
    counts = []
    for value in gc.get_objects():
        # isinstance would read __class__, which a proxy object can answer with any code.
        is_session = issubclass(type(value), onnxruntime.InferenceSession)
        if is_session and getattr(value, "_sess", None):  # One that failed to start has none.
            counts.append(session_threads(value))
    return {max(counts)} if counts else set()


def _torch_counts() -> set[int]:
    torch = sys.modules.get("torch")
    get_num_threads = getattr(torch, "get_num_threads", None)
    return {get_num_threads()} if get_num_threads else set()


def _paddle_counts() -> set[int]:
    """Paddle has no call that gives its count, so these are from the pools in its folder."""
    paddle = sys.modules.get("paddle")
    file = getattr(paddle, "__file__", None)
    if not file:
        return set()
    folder = os.path.realpath(os.path.dirname(file))
    return {pool["num_threads"] for pool in _pools() if pool["filepath"].startswith(folder)}


def _blas_counts() -> set[int]:
    return {pool["num_threads"] for pool in _pools() if pool["user_api"] == "blas"}


def _pools() -> list[dict[str, Any]]:
    import threadpoolctl

    pools = threadpoolctl.threadpool_info()
    return [pool for pool in pools if pool["filepath"] not in _ignored_pools]
