"""In a worker: refuse a build that would time another copy of a module than the one it chose.

Python imports a module once. If it was imported before a build put another copy on ``sys.path``,
the build gets the first copy, and two candidates can time the same code under two names.
"""

import builtins
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any

from benchbook._core.errors import Failure
from benchbook._measure.imports import INSTALLED


@contextmanager
def refusing_shadowed_imports(own_module: str) -> Iterator[None]:
    """Run a build within this. ``own_module`` defines it, and may well lie in every copy."""
    original_path, original_import = list(sys.path), builtins.__import__
    added: list[str] = []
    imported: set[str] = set()

    def note_path() -> None:
        # A folder that was there already may be put first again.
        new = Counter(sys.path) - Counter(original_path)
        added.extend(entry for entry in new if entry not in added)

    def watching(name: str, *arguments: Any, **options: Any) -> Any:
        if sys.path != original_path:  # The build may restore the path before it returns.
            note_path()
            imported.add(name.partition(".")[0])
        return original_import(name, *arguments, **options)

    builtins.__import__ = watching
    try:
        yield
    finally:
        if builtins.__import__ is watching:
            builtins.__import__ = original_import
    note_path()
    # Installed libraries add folders of their own, for the copies that they bundle.
    folders = [os.path.abspath(entry) for entry in added]
    folders = [folder for folder in folders if not folder.startswith(INSTALLED)]
    exempt = {"__main__", "benchbook", *sys.stdlib_module_names}
    own_package = own_module.partition(".")[0]
    if own_package not in imported:  # Or the build has asked for the other copy of it.
        exempt.add(own_package)
    for name in list(sys.modules) if folders else ():
        if name.partition(".")[0] not in exempt:
            _require_chosen_copy(name, folders)


def _require_chosen_copy(name: str, folders: Iterable[str]) -> None:
    loaded = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(loaded, str):
        return
    *packages, last = name.split(".")
    specs = (PathFinder.find_spec(last, [os.path.join(folder, *packages)]) for folder in folders)
    copies = [os.path.realpath(spec.origin) for spec in specs if spec and spec.origin]
    if copies and os.path.realpath(loaded) not in copies:
        raise Failure(
            "failed",
            f"its build put {copies[0]} on the path, but {name} was already imported from "
            f"{loaded}, which would be timed in its place; import it only within the build, after "
            "putting its folder first on sys.path",
        )
