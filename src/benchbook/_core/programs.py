"""Ask an installed program about this machine, once for each question."""

import functools
import shutil
import subprocess

_TIMEOUT_S = 30


def output_of(program: str, *arguments: str) -> str:
    """What the program prints, or an empty text if it is missing, fails or hangs."""
    path = shutil.which(program)
    if not path:
        return ""
    return _run(path, *arguments)


@functools.cache
def _run(*command: str) -> str:
    try:
        finished = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if finished.returncode != 0:
        return ""
    return finished.stdout.strip()
