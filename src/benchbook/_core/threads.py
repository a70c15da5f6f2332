"""How many threads an engine may have, how it gets them, and how many it really has."""

import gc
import math
import os
import sys
from collections.abc import Iterable
from typing import Any

THREADS_VARIABLE = "BENCHBOOK_THREADS"
_RUNTIME_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    import dask.system

    count = dask.system.cpu_count()
    if sys.platform == "linux":  # Dask reads one control group, but those above it count too.
        import proclimits

        count = min(count, math.ceil(proclimits.get_cpu_limit() or count))
    return count


def default_threads() -> int:
    """The thread count given to this worker process, or else one for each usable CPU."""
    return int(os.environ.get(THREADS_VARIABLE) or usable_cpus())


def environment(threads: int) -> dict[str, str | None]:
    """The variables that give a new process's engines this count. None removes one."""
    counts = (
        THREADS_VARIABLE,
        _RUNTIME_VARIABLE,
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
    )
    return {
        **dict.fromkeys(counts, str(threads)),
        # Or MKL would hold itself, and PyTorch with it, to the physical cores.
        **dict.fromkeys(("MKL_DYNAMIC", "OMP_DYNAMIC"), "FALSE"),
        **dict.fromkeys(("OMP_THREAD_LIMIT", "MKL_DOMAIN_NUM_THREADS")),
    }


def lift_blas_cap() -> None:
    """OpenBLAS cuts its variable down to the number of CPUs, but obeys a call."""
    import numpy  # noqa: F401
    import threadpoolctl

    threadpoolctl.threadpool_limits(default_threads(), "blas")


def in_use(sessions: Iterable[int], alone: bool) -> int | None:
    """A candidate's thread count in a worker, as its engine reports it.

    ``sessions`` has the counts of the ``ort_session`` s that it ran. Without those, any engine in
    the process may be its own, so they all have to agree.
    """
    if THREADS_VARIABLE not in os.environ:
        return None
    if counts := list(sessions):
        return max(counts)
    # NumPy is in every process, so a candidate that is alone with a framework is taken to use that.
    counts = _frameworks()
    if not counts or not alone:
        counts += [pool["num_threads"] for pool in _pools() if pool["user_api"] == "blas"]
    counts = counts or [default_threads()]
    return counts[0] if len(set(counts)) == 1 else None


def of_session(session: Any) -> int:
    """ONNX Runtime's count for a session. With none in its options, it reads its variable."""
    chosen = session.get_session_options().intra_op_num_threads
    return int(chosen or os.environ.get(_RUNTIME_VARIABLE) or default_threads())


def _frameworks() -> list[int]:
    counts = []
    if runtime := sys.modules.get("onnxruntime"):
        live = (x for x in gc.get_objects() if issubclass(type(x), runtime.InferenceSession))
        counts += sorted(of_session(s) for s in live if getattr(s, "_sess", None))[-1:]
    if ask := getattr(sys.modules.get("torch"), "get_num_threads", None):
        counts.append(ask())
    if file := getattr(sys.modules.get("paddle"), "__file__", None):
        home = os.path.realpath(os.path.dirname(file))  # It has no call to ask, but its pools do.
        counts += [pool["num_threads"] for pool in _pools() if pool["filepath"].startswith(home)]
    return counts


def _pools() -> list[dict[str, Any]]:
    import threadpoolctl

    return list(threadpoolctl.threadpool_info())
