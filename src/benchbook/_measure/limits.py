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

from benchbook._core.arguments import QUICK_BUDGET_S, quick
from benchbook._core.threads import default_threads
from benchbook._process.worker import call_once

_TRIALS_S = 1.5
# Far more than a cache holds.
_ARRAY_MIB = 512
_MATRIX_SIZE = 2048
_FMA_STEPS = 10**7
_COMPILER_FLAGS = ("-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC")
# A loop of fused multiply-adds, which returns its count of operations. Twelve independent chains
# fill two pipelined units, and still fit in sixteen registers.
_FMA_SOURCE = """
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
    #: A sentence on how both were measured.
    method: str

    def __str__(self) -> str:
        return (
            f"Measured limits: {self.operations / 1e9:,.0f} GFLOP/s in float32, and "
            f"{self.bandwidth / 1e9:,.1f} GB/s from memory. {self.method}"
        )


def limits() -> Limits:
    """Measure this CPU's attainable float32 rate and memory bandwidth, in a few seconds.

    The result has ``operations`` and ``bandwidth``, each per second, and a sentence on their
    ``method``. The rate is that of a loop of multiply-adds or, with no C++ compiler, of NumPy's
    matrix multiplication.
    """
    measured: Limits = call_once(_measure_here, timeout=120)
    return measured


def bandwidth() -> float:
    """The bytes a second that this process reads from memory, on the threads that it was given."""
    threads = default_threads()
    values_each = _ARRAY_MIB * 2**20 // np.dtype(np.uint32).itemsize // threads
    arrays = [np.ones(values_each, np.uint32) for _ in range(threads)]
    total_bytes = sum(array.nbytes for array in arrays)

    with ThreadPoolExecutor(threads) as pool:  # NumPy releases the GIL.

        def read_arrays() -> int:
            list(pool.map(np.max, arrays))
            return total_bytes

        return _best_rate(read_arrays)


def _measure_here() -> Limits:
    threads = default_threads()
    bytes_per_s = bandwidth()
    fma_loop = _compile_fma_loop()
    if fma_loop:
        operations_per_s = _fma_rate(fma_loop, threads)
        arithmetic = "a loop of fused multiply-adds on registers"
    else:
        operations_per_s = _matmul_rate()
        shape = f"{_MATRIX_SIZE:,} × {_MATRIX_SIZE:,}"
        arithmetic = f"NumPy's product of {shape} matrices, as there is no C++ compiler"

    thread_count = "1 thread" if threads == 1 else f"{threads} threads"
    method = (
        f"Each is the best trial in {_trials_s():g} s on {thread_count}: {arithmetic}, "
        f"and one read of {_ARRAY_MIB} MiB."
    )
    return Limits(operations_per_s, bytes_per_s, method)


def _fma_rate(fma_loop: Callable[[int], int], threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:  # ctypes releases the GIL.

        def run_on_every_thread() -> int:
            loops = [pool.submit(fma_loop, _FMA_STEPS) for _ in range(threads)]
            return sum(loop.result() for loop in loops)

        return _best_rate(run_on_every_thread)


def _matmul_rate() -> float:
    left, right, result = np.ones((3, _MATRIX_SIZE, _MATRIX_SIZE), np.float32)

    def multiply() -> int:
        np.matmul(left, right, out=result)
        return 2 * _MATRIX_SIZE**3

    return _best_rate(multiply)


def _trials_s() -> float:
    return QUICK_BUDGET_S if quick() else _TRIALS_S


def _best_rate(work: Callable[[], int]) -> float:
    """The highest rate, over many trials, of a call that returns how much it did."""
    best = 0.0
    end = time.perf_counter() + _trials_s()
    while time.perf_counter() < end:
        start = time.perf_counter()
        amount = work()
        best = max(best, amount / (time.perf_counter() - start))
    return best


def _compile_fma_loop() -> Callable[[int], int] | None:
    """The loop as a Python function, or None if it cannot be compiled here."""
    folder = Path(tempfile.gettempdir())  # A worker has its own, which is removed after it.
    source = folder / "fma.cpp"
    library = folder / "fma.so"
    source.write_text(_FMA_SOURCE)
    compiler = os.environ.get("CXX", "g++")
    try:
        subprocess.run([compiler, *_COMPILER_FLAGS, "-o", library, source], check=True)
        fma_loop = ctypes.CDLL(str(library)).spin
    except (OSError, AttributeError, subprocess.CalledProcessError):
        return None
    fma_loop.argtypes = [ctypes.c_longlong]
    fma_loop.restype = ctypes.c_longlong
    return fma_loop
