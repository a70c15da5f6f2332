"""In a worker: make sure that a build which was given a checkout takes its code from there."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

from benchbook._core.errors import Failure
from benchbook._measure.imports import source_file, top_package


def require_import_from(folder: str, new_modules: set[str]) -> None:
    """Refuse a build that would time an installed copy of the code that is in the folder."""
    for package in {top_package(name) for name in new_modules}:
        if _was_overlooked_in_src(package, folder):
            raise Failure(
                "failed",
                f"its build imported an installed {package}, and not the one in {folder}; name "
                "the checkout's folder src",
            )
    if not any(_came_from(folder, name) for name in new_modules):
        raise Failure(
            "failed",
            f"its build imported nothing from {folder}; name the folder that holds your package, "
            "such as the checkout's src, and import the package within the build",
        )


def _was_overlooked_in_src(package: str, folder: str) -> bool:
    """Whether the folder's ``src`` has this package, though another copy was imported."""
    spec = PathFinder.find_spec(package, [str(Path(folder, "src"))])
    if spec is None or spec.origin is None:
        return False
    return spec.origin != source_file(sys.modules.get(package))


def _came_from(folder: str, module_name: str) -> bool:
    """Whether a module's package lies directly in the folder, and not in an environment there."""
    file = source_file(sys.modules.get(module_name))
    if file is None or not Path(file).is_relative_to(folder):
        return False
    entry_in_folder = Path(file).relative_to(folder).parts[0]
    name_without_suffix = entry_in_folder.partition(".")[0]
    return name_without_suffix == top_package(module_name)
