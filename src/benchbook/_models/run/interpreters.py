"""Find other Python interpreters, and say how their libraries differ.

Those interpreters import this module, so it must load with only Python 3.10 and NumPy.
"""

import os
import platform
import shutil
from collections.abc import Sequence

from benchbook._core.errors import BadInput, Failure
from benchbook._core.machine import libraries

#: One interpreter's version of each library, and of Python itself.
_Versions = dict[str, str]


def find(given: str | os.PathLike[str]) -> str:
    """An interpreter, by its name, its path or its environment's folder. ``.exe`` is optional."""
    path = os.path.expanduser(given)
    places = [
        os.path.join(path, "bin", "python"),
        os.path.join(path, "Scripts", "python"),
        os.path.join(path, "python"),
        path,
    ]
    for place in places:
        executable = shutil.which(place) or shutil.which(f"{place}.exe")
        if executable:
            return os.path.abspath(executable)
    raise BadInput(f"there is no interpreter {os.fspath(given)}")


def describe(pythons: Sequence[str]) -> tuple[list[str], list[str]]:
    """A suffix for each interpreter's rows, and notes on their versions."""
    installed = [_versions_in(python) for python in pythons]
    if len(pythons) == 1:
        listed = ", ".join(f"{library} {version}" for library, version in installed[0].items())
        return [""], [f"The engines ran in {pythons[0]}, with {listed}."]

    differing = _differing_libraries(installed)
    in_all = [name for name in differing if all(name in versions for versions in installed)]
    in_some = [name for name in differing if name not in in_all]
    changes = "; ".join(_change(library, installed) for library in in_all + in_some)
    numbered = ", ".join(f"#{number} is {python}" for number, python in enumerate(pythons, 1))
    notes = [f"Interpreters: {numbered}.", f"Versions that differ: {changes or 'none'}."]
    return _suffixes(installed, in_all), notes


def _differing_libraries(installed: list[_Versions]) -> list[str]:
    """The libraries whose versions differ, which includes those that an interpreter lacks."""
    names = dict.fromkeys(name for versions in installed for name in versions)
    return [name for name in names if len({versions.get(name) for versions in installed}) > 1]


def _change(library: str, installed: list[_Versions]) -> str:
    """A library's version in each interpreter: ``numpy 2.1 → 2.2``."""
    steps = [versions.get(library, "absent") for versions in installed]
    return f"{library} {' → '.join(steps)}"


def _suffixes(installed: list[_Versions], differing: list[str]) -> list[str]:
    """Each interpreter's number, with its version of a differing library, at best a runtime."""
    runtimes = [name for name in differing if name.startswith(("onnxruntime", "torch"))]
    library = next(iter(runtimes or differing), None)
    suffixes = []
    for number, versions in enumerate(installed, 1):
        suffix = f" #{number}"
        if library:
            suffix += f" ({library} {versions[library]})"
        suffixes.append(suffix)
    return suffixes


def _versions_in(python: str) -> _Versions:
    from benchbook._process.worker import call_once  # The other interpreter has no need of it.

    try:
        versions: _Versions = call_once(_own_versions, timeout=60, python=python)
    except (Failure, OSError) as error:
        cause = error.message if isinstance(error, Failure) else error.strerror
        raise BadInput(f"{python} must be Python 3.10 or later, with NumPy: {cause}") from None
    return versions


def _own_versions() -> _Versions:
    """The versions in the interpreter that runs this. It fails there if NumPy is missing."""
    import numpy  # noqa: F401

    versions = {name: version for name, version in libraries().items() if name != "benchbook"}
    versions["Python"] = platform.python_version()
    return versions
