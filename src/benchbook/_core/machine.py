"""Describe the machine that a measurement runs on, without loading a framework."""

import contextlib
import functools
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

THREADS_VARIABLE = "BENCHBOOK_THREADS"

_LIBRARIES = re.compile(r"benchbook|numpy|onnx|onnxruntime.*|paddlepaddle.*|torch|transformers")
# The instruction sets that change how fast, or how exactly, numerical kernels run.
_FEATURES = re.compile(
    r"sse4_2|avx|avx2|fma|f16c|avx_vnni|avx512(f|_vnni|_bf16|_fp16)|amx_(int8|bf16)"
    r"|asimd(hp|dp)?|sve2?|i8mm|bf16"
)


@dataclass(frozen=True)
class Machine:
    """A machine and its software. ``str()`` gives a one-line summary."""

    name: str
    system: str
    cpu: str
    #: The CPU's instruction sets that matter to numerical code.
    features: tuple[str, ...]
    #: How many CPUs this process may use.
    cores: int
    memory_bytes: int
    #: Each NVIDIA GPU, with its compute capability and driver.
    gpus: tuple[str, ...]
    #: The C++ compiler's version line, if there is one.
    compiler: str | None
    python: str
    #: Versions of the installed numerical libraries, by name.
    libraries: dict[str, str]

    def __str__(self) -> str:
        features = f" ({', '.join(self.features)})" if self.features else ""
        libraries = "".join(f", {name} {version}" for name, version in self.libraries.items())
        return (
            f"{self.cpu}{features}, {self.cores} {'core' if self.cores == 1 else 'cores'}, "
            f"{self.memory_bytes / 2**30:.0f} GiB; {', '.join(self.gpus) or 'no NVIDIA GPU'}; "
            f"{self.system}; Python {self.python}{libraries}"
        )


def machine() -> Machine:
    """Describe this machine: CPU, features, cores, GPUs, Python and library versions."""
    import psutil  # Here, since another interpreter's worker imports this module without it.

    cpuinfo = dict(re.findall(r"^(.+?)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE))
    cpu = cpuinfo.get("model name") or _output("sysctl", "-n", "machdep.cpu.brand_string")
    compiler = _output(os.environ.get("CXX", "g++"), "--version")
    return Machine(
        name=platform.node(),
        system=f"{platform.system()} {platform.machine()}",
        cpu=cpu or platform.machine(),
        features=cpu_features(),
        cores=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=_gpus(),
        compiler=compiler.partition("\n")[0] or None,
        python=platform.python_version(),
        libraries=libraries(),
    )


def libraries() -> dict[str, str]:
    return {n: v for n, v in sorted(installed().items()) if _LIBRARIES.fullmatch(n)}


def cpu_features() -> tuple[str, ...]:
    found = re.search(r"^(?:flags|Features)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return tuple(sorted(filter(_FEATURES.fullmatch, found[1].split()))) if found else ()


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(ValueError):  # No file, or "max": there is no quota.
        quota, period = map(int, _read("/sys/fs/cgroup/cpu.max").split())
        count = min(count, math.ceil(quota / period))
    return count


def default_threads() -> int:
    """The thread count given to this worker process, or else one for each usable CPU."""
    return int(os.environ.get(THREADS_VARIABLE) or usable_cpus())


def installed() -> dict[str, str]:
    """Every installed distribution's version.

    Read from the headers, because importlib.metadata also parses each long description.
    """
    versions = {}
    for folder in reversed(sys.path):  # The first on the path is the one that gets imported.
        for pattern in ("*.egg-info/PKG-INFO", "*.dist-info/METADATA"):
            for path in sorted(Path(folder).glob(pattern)):
                head = _read(path, 2048)
                name = re.search(r"^Name: (\S+)", head, re.MULTILINE)
                version = re.search(r"^Version: (\S+)", head, re.MULTILINE)
                if name and version:
                    versions[name[1].lower().replace("_", "-")] = version[1]
    return versions


def _gpus() -> tuple[str, ...]:
    query = "--query-gpu=index,uuid,name,compute_cap,driver_version"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = [entry.strip() for entry in (visible or "").split(",") if entry.strip()]
    found = []
    for line in _output("nvidia-smi", query, "--format=csv,noheader").splitlines():
        if len(fields := line.split(", ")) == 5:
            index, uuid, name, capability, driver = fields
            if visible is None or index in chosen or uuid.startswith(tuple(chosen)):
                found.append(f"{name} (capability {capability}, driver {driver})")
    return tuple(found)


def _output(program: str, *arguments: str) -> str:
    path = shutil.which(program)
    return _run(path, arguments) if path else ""


@functools.cache
def _run(path: str, arguments: tuple[str, ...]) -> str:
    try:
        done = subprocess.run([path, *arguments], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def _read(path: str | Path, size: int = -1) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""
