"""Other Python interpreters, and how their libraries differ."""

import os
import platform
import shutil
from collections.abc import Sequence

from benchbook._core.errors import BadInput, Failure
from benchbook._core.machine import libraries


def find(given: str | os.PathLike[str]) -> str:
    """An interpreter, by its name, its path or its environment's folder. ``.exe`` is optional."""
    path = os.path.expanduser(given)
    within = (os.path.join(path, *folder, "python") for folder in (["bin"], ["Scripts"], []))
    for place in (*within, path):
        if found := shutil.which(place) or shutil.which(f"{place}.exe"):
            return os.path.abspath(found)
    raise BadInput(f"there is no interpreter {os.fspath(given)}")


def describe(pythons: Sequence[str]) -> tuple[list[str], list[str]]:
    """A suffix for each interpreter's rows, and notes on their versions."""
    found = [_ask(python) for python in pythons]
    names = list(dict.fromkeys(name for versions in found for name in versions))
    if len(found) == 1:
        listed = ", ".join(f"{name} {version}" for name, version in found[0].items())
        return [""], [f"The engines ran in {pythons[0]}, with {listed}."]
    differing = [name for name in names if len({v.get(name) for v in found}) > 1]
    shared = [name for name in differing if all(name in versions for versions in found)]
    telling = [name for name in shared if name.startswith(("onnxruntime", "torch"))] or shared
    labels = [
        f" #{number}" + (f" ({telling[0]} {versions[telling[0]]})" if telling else "")
        for number, versions in enumerate(found, 1)
    ]
    changes = "; ".join(
        f"{name} {' → '.join(versions.get(name, 'absent') for versions in found)}"
        for name in [*shared, *(name for name in differing if name not in shared)]
    )
    where = ", ".join(f"#{number} is {python}" for number, python in enumerate(pythons, 1))
    return labels, [f"Interpreters: {where}.", f"Versions that differ: {changes or 'none'}."]


def _ask(python: str) -> dict[str, str]:
    from benchbook._process.worker import call_once  # The other side has no need of it.

    try:
        versions: dict[str, str] = call_once(_versions, timeout=60, python=python)
    except (Failure, OSError) as error:
        cause = error.message if isinstance(error, Failure) else error.strerror
        raise BadInput(f"{python} must be Python 3.10 or later, with NumPy: {cause}") from None
    return versions


def _versions() -> dict[str, str]:
    import numpy  # noqa: F401

    found = {name: version for name, version in libraries().items() if name != "benchbook"}
    return found | {"Python": platform.python_version()}
