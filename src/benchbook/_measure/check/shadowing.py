"""In a worker: refuse a build that would time another copy of a module than the one it chose.

Python imports a module once. If it was imported before a build put another copy on ``sys.path``,
the build gets the first copy, and two candidates can time the same code under two names.
"""

import builtins
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any

from benchbook._core.errors import Failure
from benchbook._measure.imports import INSTALLED, source_file, top_package


@contextmanager
def refusing_shadowed_imports(own_module: str) -> Iterator[None]:
    """Run a build within this. ``own_module`` defines it, and may well lie in every copy."""
    watcher = _PathWatcher()
    with watcher.watching():
        yield
    folders = watcher.added_folders()
    if not folders:
        return

    exempt = {"__main__", "benchbook", *sys.stdlib_module_names}
    own_package = top_package(own_module)
    asked_for_another_copy = own_package in watcher.imported_packages
    if not asked_for_another_copy:
        exempt.add(own_package)
    for name in list(sys.modules):
        if top_package(name) not in exempt:
            _require_chosen_copy(name, folders)


class _PathWatcher:
    """Notes what a build adds to ``sys.path``, and what it imports while the path is changed."""

    def __init__(self) -> None:
        self.imported_packages: set[str] = set()
        self._original_path = list(sys.path)
        self._added_paths: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Look at the path at every import, since a build may restore it before it returns."""
        original_import = builtins.__import__

        def noting_import(name: str, *arguments: Any, **options: Any) -> Any:
            if sys.path != self._original_path:
                self._note_added_paths()
                self.imported_packages.add(top_package(name))
            return original_import(name, *arguments, **options)

        builtins.__import__ = noting_import
        try:
            yield
        finally:
            if builtins.__import__ is noting_import:  # The build may have set a hook of its own.
                builtins.__import__ = original_import
        self._note_added_paths()

    def added_folders(self) -> list[str]:
        """The folders that the build chose, in the order that they were seen."""
        folders = [os.path.abspath(path) for path in self._added_paths]
        # Installed libraries add folders of their own, for the copies that they bundle.
        return [folder for folder in folders if not folder.startswith(INSTALLED)]

    def _note_added_paths(self) -> None:
        # Counted, because a folder that was there already may be put first again.
        for path in Counter(sys.path) - Counter(self._original_path):
            if path not in self._added_paths:
                self._added_paths.append(path)


def _require_chosen_copy(name: str, folders: list[str]) -> None:
    loaded_file = source_file(sys.modules.get(name))
    if loaded_file is None:
        return
    copies = _copies_in(folders, name)
    if copies and os.path.realpath(loaded_file) not in copies:
        raise Failure(
            "failed",
            f"its build put {copies[0]} on the path, but {name} was already imported from "
            f"{loaded_file}, which would be timed in its place; import it only within the build, "
            "after putting its folder first on sys.path",
        )


def _copies_in(folders: list[str], name: str) -> list[str]:
    """The file that each of the folders has for the module of this dotted name."""
    *packages, module = name.split(".")
    copies = []
    for folder in folders:
        spec = PathFinder.find_spec(module, [os.path.join(folder, *packages)])
        if spec and spec.origin:
            copies.append(os.path.realpath(spec.origin))
    return copies
