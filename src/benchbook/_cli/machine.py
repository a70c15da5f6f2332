"""The options and the output of ``benchbook machine``."""

from argparse import ArgumentParser

import benchbook as bb
from benchbook._core.log import stage


def add_options(parser: ArgumentParser) -> None:
    """It has none of its own."""


def main() -> int:
    """Describe this machine, and measure its float32 rate and memory bandwidth."""
    here = bb.machine()
    facts = {
        "CPU": here.cpu,
        "Features": ", ".join(here.features) or "none of note",
        "Cores": here.cores,
        "Memory": f"{here.memory_bytes / 2**30:.0f} GiB",
        "GPU": "; ".join(here.gpus) or "no NVIDIA GPU",
        "System": here.system,
        "Compiler": here.compiler or "none",
        "Python": here.python,
        "Libraries": ", ".join(f"{name} {version}" for name, version in here.libraries.items()),
    }
    for name, value in facts.items():
        print(f"{name:<10} {value}")
    print(flush=True)
    with stage("measuring the CPU's limits"):
        limits = bb.limits()
    print(limits)
    return 0
