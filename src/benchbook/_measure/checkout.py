"""In a worker: make sure that a build which was given a checkout takes its code from there."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

from benchbook._core.errors import Failure
from benchbook._measure.imports import source_file, top_package


def require_import_from(folder: str, new_modules: set[str]) -> None:
    """Refuse a build that would time an installed copy of the code that is in the folder."""
    for package in {top_package(name) for name in new_modules}:
        in_src = PathFinder.find_spec(package, [str(Path(folder, "src"))])
        if in_src and in_src.origin not in (None, source_file(sys.modules.get(package))):
            raise Failure(
                "failed",
                f"its build imported an installed {package}, and not the one in {folder}; name "
                "the checkout's folder src",
            )
    for name in new_modules:
        file = source_file(sys.modules.get(name))
        if file and Path(file).is_relative_to(folder):
            # A virtual environment or another checkout may lie within the folder too.
            first_part = Path(file).relative_to(folder).parts[0]
            if first_part.partition(".")[0] == top_package(name):
                return
    raise Failure(
        "failed",
        f"its build imported nothing from {folder}; name the folder that holds your package, "
        "such as the checkout's src, and import the package within the build",
    )
