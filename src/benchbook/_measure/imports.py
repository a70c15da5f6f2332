"""Track the source files that a study loads, so that a stored result expires with them."""

import hashlib
import os
import site
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder

# Installed code is covered by its version instead.
INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.__file__),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)

#: The files that this process's own workers have loaded.
from_workers: set[str] = set()


def loaded() -> set[str]:
    """Every loaded module that no installer manages: its file, and ``import`` with its name."""
    found = set(from_workers)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith(INSTALLED) and os.path.isfile(file):
            found |= {os.path.abspath(file), f"import {name.partition('.')[0]}"}
    return found


def digests(paths: Iterable[str], unchanged_since_ns: int | None = None) -> dict[str, str]:
    """Each file's SHA-256. One that is gone, or was edited meanwhile, gets a mark instead.

    An import gets the place where it leads, since another path could bring another file.
    """
    found = {}
    for path in paths:
        if path.startswith("import "):
            spec = PathFinder.find_spec(path.removeprefix("import "))
            found[path] = str(spec and (spec.origin or list(spec.submodule_search_locations or ())))
            continue
        try:
            with open(path, "rb") as file:
                found[path] = hashlib.file_digest(file, "sha256").hexdigest()
                modified = os.fstat(file.fileno()).st_mtime_ns
            if unchanged_since_ns and modified > unchanged_since_ns:
                found[path] = "edited during the run"
        except OSError:
            found[path] = "missing"
    return found
