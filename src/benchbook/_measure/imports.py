"""Track the source files that a study loads, so that a stored result expires with them.

A *source* is a file's path, or ``import NAME`` for the place where that import leads.
"""

import hashlib
import os
import site
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder

_IMPORT_PREFIX = "import "
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

#: The folders of installed code, which is covered by its version. Each ends with a separator.
INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (_STANDARD_LIBRARY, site.getusersitepackages(), *site.getsitepackages())
)

#: The sources that this process's own workers have loaded.
from_workers: set[str] = set()


def loaded() -> set[str]:
    """The sources of every loaded module that no installer manages, here or in a worker."""
    sources = set(from_workers)
    for name, module in list(sys.modules.items()):
        file = source_file(module)
        if file and not file.startswith(INSTALLED) and os.path.isfile(file):
            sources.add(os.path.abspath(file))
            # With another ``sys.path``, the same import could bring another file.
            sources.add(_IMPORT_PREFIX + top_package(name))
    return sources


def digests(sources: Iterable[str], unchanged_since_ns: int | None = None) -> dict[str, str]:
    """A text for each source that changes whenever the source does."""
    by_source = {}
    for source in sources:
        if source.startswith(_IMPORT_PREFIX):
            by_source[source] = _location(source.removeprefix(_IMPORT_PREFIX))
        else:
            by_source[source] = _file_digest(source, unchanged_since_ns)
    return by_source


def source_file(module: object) -> str | None:
    """A module's ``__file__``, read without waking a module that loads its attributes lazily."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def top_package(module_name: str) -> str:
    """The first part of a dotted name: ``torch`` for ``torch.nn``."""
    return module_name.partition(".")[0]


def _location(package: str) -> str:
    """The file that importing the package would load, or a namespace package's folders."""
    spec = PathFinder.find_spec(package)
    if spec is None:
        return "None"
    return spec.origin or str(list(spec.submodule_search_locations or ()))


def _file_digest(path: str, unchanged_since_ns: int | None) -> str:
    """The file's SHA-256, or a mark if it is gone or was edited after the given time."""
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            modified_ns = os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return "missing"
    if unchanged_since_ns and modified_ns > unchanged_since_ns:
        return "edited during the run"
    return digest
