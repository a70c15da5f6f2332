"""Measure the most that this CPU can compute, and read from memory, in a second."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchbook._core.threads import default_threads
from benchbook._process.worker import call_once

_SECONDS, _ARRAY_BYTES = 1.5, 2**29
# Twelve independent chains fill two pipelined units, and still fit in sixteen registers.
_FMA = """
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float vector __attribute__((vector_size(4 * LANES)));
#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#define START(i) vector v##i = b + (float)i;
#define STEP(i) v##i = v##i * a + b;
#define ADD(i) sum += v##i;
volatile float factor = 0.999f, term = 0.001f;
volatile vector sink;
extern "C" long long spin(long long steps) {
    vector sum = {0}, a = sum + factor, b = sum + term;
    EACH(START)
    for (long long step = 0; step < steps; step++) { EACH(STEP) }
    EACH(ADD)
    sink = sum;
    return steps * 12 * LANES * 2;
}
"""


@dataclass(frozen=True)
class Limits:
    """A CPU's measured limits. ``str()`` gives both, with their methods."""

    #: Float32 operations a second. A multiplication and an addition are two.
    operations: float
    #: Bytes a second, from main memory.
    bandwidth: float
    method: str

    def __str__(self) -> str:
        return (
            f"Measured limits: {self.operations / 1e9:,.0f} GFLOP/s in float32, and "
            f"{self.bandwidth / 1e9:,.1f} GB/s from memory. {self.method}"
        )


def limits() -> Limits:
    """Measure this CPU's attainable float32 rate and memory bandwidth, in a few seconds.

    The rate is that of a loop of multiply-adds or, with no C++ compiler, of NumPy's best product.
    """
    found: Limits = call_once(_measure, timeout=120)
    return found


def bandwidth() -> float:
    """Bytes a second, on the threads that this process was given."""
    threads = default_threads()
    with ThreadPoolExecutor(threads) as pool:  # NumPy releases the GIL.
        parts = [np.ones(_ARRAY_BYTES // 4 // threads, np.uint32) for _ in range(threads)]
        size = sum(part.nbytes for part in parts)
        return _best(lambda: size * all(list(pool.map(np.max, parts))))


def _measure() -> Limits:
    threads, read = default_threads(), bandwidth()
    with ThreadPoolExecutor(threads) as pool:  # So does ctypes.
        if spin := _compiled(tempfile.gettempdir()):
            how = "a loop of fused multiply-adds on registers"
            rate = _best(lambda: sum(pool.map(spin, [10**7] * threads)))
        else:
            how = "NumPy's product of 2,048 × 2,048 matrices, as there is no C++ compiler"
            a, b, out = np.ones((3, 2048, 2048), np.float32)
            rate = _best(lambda: 2 * np.matmul(a, b, out=out).size * len(a))
    method = (
        f"Each is the best trial in {_SECONDS:g} s on {threads} "
        f"{'thread' if threads == 1 else 'threads'}: {how}, "
        f"and one read of {_ARRAY_BYTES >> 20} MiB."
    )
    return Limits(rate, read, method)


def _best(work: Callable[[], float]) -> float:
    """The highest rate of a call that returns how much it did."""
    best, end = 0.0, time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end:
        best = max(best, work() / (time.perf_counter() - start))
    return best


def _compiled(folder: str) -> Callable[[int], int] | None:
    source, library = Path(folder, "fma.cpp"), Path(folder, "fma.so")
    source.write_text(_FMA)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o"]
    try:
        subprocess.run([os.environ.get("CXX", "g++"), *flags, library, source], check=True)
        spin = ctypes.CDLL(str(library)).spin
    except (OSError, AttributeError, subprocess.CalledProcessError):
        return None
    spin.argtypes, spin.restype = [ctypes.c_longlong], ctypes.c_longlong
    return spin
