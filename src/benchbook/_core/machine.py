"""Describe the machine that a measurement runs on, without loading a framework."""

import contextlib
import functools
import hashlib
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.threads import usable_cpus

_LIBRARIES = re.compile(
    r"benchbook|numpy|onnx|onnxruntime.*|openvino|paddlepaddle.*|torch|transformers"
)
# The instruction sets that change how fast, or how exactly, numerical kernels run.
_FEATURES = re.compile(
    r"sse4_2|avx|avx2|fma|f16c|avx_vnni|avx512(f|_vnni|_bf16|_fp16)|amx_(int8|bf16)"
    r"|asimd(hp|dp)?|sve2?|i8mm|bf16"
)
_LINUX_NAMES = {"SSE42": "sse4_2", "FMA3": "fma"}
_LINUX_NAMES |= {f"AVX512{name}": f"avx512_{name.lower()}" for name in ("VNNI", "BF16", "FP16")}


@dataclass(frozen=True)
class Machine:
    """A machine and its software. ``str()`` gives a one-line summary."""

    #: The label in ``BENCHBOOK_MACHINE``, or else a short code that is its own.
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

    return Machine(
        name=_label(),
        system=f"{platform.system()} {architecture()}",
        cpu=_cpu_name() or platform.processor() or architecture(),
        features=cpu_features(),
        cores=usable_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=gpus(),
        compiler=compiler(),
        python=platform.python_version(),
        libraries=libraries(),
    )


def _label() -> str:
    """A host name often names its owner, so results carry only a short hash of it."""
    if label := os.environ.get("BENCHBOOK_MACHINE"):
        return label
    origin = f"{platform.node()} {_read('/etc/machine-id')}"
    return f"machine-{hashlib.sha256(origin.encode()).hexdigest()[:6]}"


def libraries() -> dict[str, str]:
    return {n: v for n, v in sorted(installed().items()) if _LIBRARIES.fullmatch(n)}


def architecture() -> str:
    """``x86_64`` on every system, and otherwise the system's own name for it."""
    return platform.machine().lower().replace("amd64", "x86_64")


def cpu_features() -> tuple[str, ...]:
    if found := re.search(r"^(?:flags|Features)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE):
        names = found[1].split()
    else:  # Off Linux, NumPy knows most of them.
        known = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        names = [_LINUX_NAMES.get(name, name.lower()) for name, here in known.items() if here]
    return tuple(sorted(filter(_FEATURES.fullmatch, names)))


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


def gpus() -> tuple[str, ...]:
    """The cards that CUDA may see, whether or not any library can use them."""
    listing = _cards("compute_cap") or _cards("driver_version")  # Before 510, drivers lack it.
    cards = {}
    for index, uuid, name, capability, driver in listing:
        known = "" if capability == driver else f"capability {capability}, "
        cards[index, uuid] = f"{name} ({known}driver {driver})"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(cards.values())
    found = []
    for entry in filter(None, map(str.strip, visible.split(","))):
        whole, part = _mig_device(entry) if entry.startswith("MIG-") else (entry, "")
        matches = [c for (i, uuid), c in cards.items() if whole == i or uuid.startswith(whole)]
        if not matches:
            break  # CUDA ignores all from an entry that it does not know.
        found.append(part + matches[0])
    return tuple(found)


def _cards(fourth: str) -> list[list[str]]:
    query = f"--query-gpu=index,uuid,name,{fourth},driver_version"
    lines = _output("nvidia-smi", query, "--format=csv,noheader").splitlines()
    return [fields for line in lines if len(fields := line.split(", ")) == 5]


def _mig_device(entry: str) -> tuple[str, str]:
    """The UUID of the card that it is a part of, and words for that part."""
    if entry.startswith("MIG-GPU-"):  # The older form: the card's UUID, and two numbers.
        return entry.removeprefix("MIG-").partition("/")[0], "A MIG device of "
    card, listing = "", _output("nvidia-smi", "-L")
    for words, uuid in re.findall(r"^\s*(.*)\(UUID: ([^)]+)\)", listing, re.MULTILINE):
        if uuid.startswith("GPU-"):
            card = uuid
        elif uuid.startswith(entry):
            return card, f"{' '.join(words.split()[:2])} of "
    # Listing the parts takes a right that a container may lack.
    return entry if "UUID: MIG-" in listing else "GPU-", "A MIG device of "


def _cpu_name() -> str:
    if sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    named = re.findall(r"^model name\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return named[-1] if named else _output("sysctl", "-n", "machdep.cpu.brand_string")


def compiler() -> str | None:
    """The one that Inductor looks for."""
    program = os.environ.get("CXX", "cl" if sys.platform == "win32" else "g++")
    if Path(program).stem == "cl":  # It has no option that prints its version.
        return shutil.which(program) and "Microsoft Visual C++"
    return _output(program, "--version").partition("\n")[0] or None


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
