"""Track the source files that a study loads, so that a stored result expires with them."""

import hashlib
import os
import site
import sys
from collections.abc import Iterable

# Installed code is covered by its version instead.
_INSTALLED = tuple(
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
    """The files behind every loaded module that no installer manages."""
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    files = (namespace.get("__file__") for namespace in modules)
    own = {os.path.abspath(f) for f in files if isinstance(f, str) and not f.startswith(_INSTALLED)}
    return from_workers | set(filter(os.path.isfile, own))


def digests(paths: Iterable[str], unchanged_since_ns: int | None = None) -> dict[str, str]:
    """Each file's SHA-256. One that is gone, or was edited meanwhile, gets a mark instead."""
    found = {}
    for path in paths:
        try:
            with open(path, "rb") as file:
                found[path] = hashlib.file_digest(file, "sha256").hexdigest()
                modified = os.fstat(file.fileno()).st_mtime_ns
            if unchanged_since_ns and modified > unchanged_since_ns:
                found[path] = "edited during the run"
        except OSError:
            found[path] = "missing"
    return found
