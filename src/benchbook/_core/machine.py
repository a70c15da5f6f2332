"""Describe the machine that a measurement runs on, without loading a framework."""

import hashlib
import importlib
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from benchbook._core import nvidia_smi
from benchbook._core.programs import output_of
from benchbook._core.threads import usable_cpus

_LIBRARIES = re.compile(
    r"benchbook|numpy|onnx|onnxruntime.*|openvino|paddlepaddle.*|torch|transformers"
)
# The instruction sets that change how fast, or how exactly, numerical kernels run.
_FEATURES = re.compile(
    r"sse4_2|avx|avx2|fma|f16c|avx_vnni|avx512(f|_vnni|_bf16|_fp16)|amx_(int8|bf16)"
    r"|asimd(hp|dp)?|sve2?|i8mm|bf16"
)
# Linux's names for the features that NumPy spells in another way.
_LINUX_NAMES = {
    "SSE42": "sse4_2",
    "FMA3": "fma",
    "AVX512VNNI": "avx512_vnni",
    "AVX512BF16": "avx512_bf16",
    "AVX512FP16": "avx512_fp16",
}
# A distribution's name and version lie within this many characters of its metadata's start.
_METADATA_HEAD = 2048


@dataclass(frozen=True)
class Machine:
    """A machine and its software. ``str()`` gives a one-line summary."""

    #: The label in ``BENCHBOOK_MACHINE``, or else a short code that identifies the machine.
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
        cpu = self.cpu
        if self.features:
            cpu += f" ({', '.join(self.features)})"
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        memory = f"{self.memory_bytes / 2**30:.0f} GiB"
        cards = ", ".join(self.gpus) or "no NVIDIA GPU"
        software = [f"Python {self.python}"]
        software += [f"{name} {version}" for name, version in self.libraries.items()]
        return f"{cpu}, {cores}, {memory}; {cards}; {self.system}; {', '.join(software)}"


def machine() -> Machine:
    """Describe this machine. ``str()`` of the result gives one line.

    Its fields are ``name``, ``system``, ``cpu``, ``features``, ``cores``, ``memory_bytes``,
    ``gpus``, ``compiler``, ``python`` and ``libraries``. The name is a short code, or the label in
    ``BENCHBOOK_MACHINE``, and never the host name.
    """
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


def libraries() -> dict[str, str]:
    """The versions of the installed numerical libraries, in the order of their names."""
    versions = installed()
    return {name: versions[name] for name in sorted(versions) if _LIBRARIES.fullmatch(name)}


def installed() -> dict[str, str]:
    """Every installed distribution's version.

    Read from the headers, because importlib.metadata also parses each long description.
    """
    versions = {}
    for folder in reversed(sys.path):  # The first on the path is the one that gets imported.
        eggs = sorted(Path(folder).glob("*.egg-info/PKG-INFO"))
        wheels = sorted(Path(folder).glob("*.dist-info/METADATA"))
        for path in eggs + wheels:
            head = _read(path, _METADATA_HEAD)
            name = re.search(r"^Name: (\S+)", head, re.MULTILINE)
            version = re.search(r"^Version: (\S+)", head, re.MULTILINE)
            if name and version:
                normalized_name = name[1].lower().replace("_", "-")
                versions[normalized_name] = version[1]
    return versions


def architecture() -> str:
    """The CPU's architecture: ``x86_64`` on every system, or else the system's own name for it."""
    return platform.machine().lower().replace("amd64", "x86_64")


def cpu_features() -> tuple[str, ...]:
    """The CPU's instruction sets that matter to numerical code, by Linux's names."""
    flags = re.search(r"^(?:flags|Features)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    names = flags[1].split() if flags else _features_from_numpy()
    return tuple(sorted(name for name in names if _FEATURES.fullmatch(name)))


def gpus() -> tuple[str, ...]:
    """The cards that CUDA may see, whether or not any library can use them."""
    return tuple(nvidia_smi.visible_devices())


def compiler() -> str | None:
    """The version line of the C++ compiler that Inductor looks for, if it is installed."""
    default = "cl" if sys.platform == "win32" else "g++"
    program = os.environ.get("CXX", default)
    if Path(program).stem == "cl":  # It has no option that prints its version.
        return "Microsoft Visual C++" if shutil.which(program) else None
    first_line = output_of(program, "--version").partition("\n")[0]
    return first_line or None


def _label() -> str:
    """The machine's name in results. A host name often names its owner, so it is hashed."""
    label = os.environ.get("BENCHBOOK_MACHINE")
    if label:
        return label
    identity = f"{platform.node()} {_read('/etc/machine-id')}"
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return f"machine-{digest[:6]}"


def _features_from_numpy() -> list[str]:
    """The CPU's features on a system without /proc/cpuinfo. NumPy knows most of them."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    present = [name for name, is_present in features.items() if is_present]
    return [_LINUX_NAMES.get(name, name.lower()) for name in present]


def _cpu_name() -> str:
    if sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                name, _ = winreg.QueryValueEx(key, "ProcessorNameString")
        except OSError:
            return ""
        return str(name).strip()

    names: list[str] = re.findall(r"^model name\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    if names:
        return names[-1]
    return output_of("sysctl", "-n", "machdep.cpu.brand_string")  # On macOS.


def _read(path: str | Path, size: int = -1) -> str:
    """The file's text, or an empty one if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""
