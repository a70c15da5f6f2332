"""Keep exported and converted models from one run to the next.

An entry is one zip file, so it appears whole or not at all, its checksums show damage, and no
lock is needed. A run works on its own copy, which another run's eviction cannot touch.
"""

import hashlib
import json
import math
import os
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._core.log import logger
from benchbook._core.machine import architecture, cpu_features, installed

_DEFAULT_GB = 10
# The cache touches only files with these names, since its folder may hold other things too.
_CACHE_FILE = re.compile(r"[0-9a-f]{64}\.(zip|[0-9a-f]{16}\.partial)")
# A partial entry that has not grown for so long was left by a run that was killed.
_ABANDONED_AFTER_S = 600
_MANIFEST = "entry.json"
# More than a zip archive adds to each of its files.
_ZIP_OVERHEAD_BYTES = 1000


@dataclass(frozen=True)
class ModelFile:
    """A model in one format, as the engines of that format load it."""

    path: str
    #: Its bytes, with those of any weights beside it.
    size: int | None = None
    #: What the reader of a result should know about how it was made.
    notes: Sequence[str] = ()
    from_cache: bool = False


@dataclass(frozen=True)
class Cache:
    """A folder of entries. Past its limit, it drops those that were least recently used."""

    folder: Path
    limit_bytes: int

    def fetch(self, key: str, path: Path) -> list[str] | None:
        """Write the model at ``path``, with any files beside it. Return its notes, or None."""
        entry = self._entry(key)
        try:
            with zipfile.ZipFile(entry) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["key"] != key:
                    return None
                archive.extractall(path.parent, manifest["files"])
            notes = list(manifest["notes"])
        except Exception:  # It is absent, or damaged in any of the ways that a zip file can be.
            for file in files_of(path):
                file.unlink()
            return None
        with suppress(OSError):  # A cache that is read-only still serves.
            os.utime(entry)
            self._evict()
        return notes

    def store(self, key: str, path: Path, notes: Sequence[str]) -> str | None:
        """Keep the model at ``path``, with any files beside it. Return the reason if that fails."""
        files = files_of(path)
        manifest = json.dumps({"key": key, "files": [file.name for file in files], "notes": notes})
        size = len(manifest) + sum(file.stat().st_size + _ZIP_OVERHEAD_BYTES for file in files)
        if size > self.limit_bytes:
            return "it is larger than BENCHBOOK_CACHE_GB allows"

        partial = self.folder / f"{key}.{os.urandom(8).hex()}.partial"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._evict(reserved_bytes=size)
            with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
                archive.writestr(_MANIFEST, manifest)
                for file in files:
                    archive.write(file, file.name)
            partial.replace(self._entry(key))
            self._evict()  # Another run may have added an entry meanwhile.
        except OSError as error:
            return f"its folder cannot be written ({error.strerror}); BENCHBOOK_CACHE names another"
        finally:
            with suppress(OSError):
                partial.unlink()
        return None

    def _entry(self, key: str) -> Path:
        return self.folder / f"{key}.zip"

    def _evict(self, reserved_bytes: int = 0) -> None:
        """Keep the most recently used entries that fit, and drop what a killed run left."""
        used_bytes = reserved_bytes
        for file, stat in self._files_newest_first():
            if file.suffix == ".partial":
                keep = time.time() - stat.st_mtime <= _ABANDONED_AFTER_S
            else:
                keep = used_bytes + stat.st_size <= self.limit_bytes
            if keep:
                used_bytes += stat.st_size
            else:
                with suppress(OSError):  # Windows keeps a file that is open.
                    file.unlink()

    def _files_newest_first(self) -> list[tuple[Path, os.stat_result]]:
        stats = {}
        for file in self.folder.iterdir():
            if _CACHE_FILE.fullmatch(file.name):
                with suppress(OSError):  # Another run may have just removed it.
                    stats[file] = file.stat()
        newest_first = sorted(stats, key=lambda file: stats[file].st_mtime_ns, reverse=True)
        return [(file, stats[file]) for file in newest_first]


def configured() -> Cache | None:
    """The cache that the environment asks for, or None if it turns the cache off."""
    import platformdirs

    limit_bytes = _configured_limit_bytes()
    if limit_bytes == 0:
        return None
    default_folder = platformdirs.user_cache_dir("benchbook", appauthor=False)
    folder = Path(os.environ.get("BENCHBOOK_CACHE") or default_folder)
    return Cache(folder.expanduser().absolute(), limit_bytes)


def fetch_or_write(
    cache: Cache | None, origin: object, path: Path, write: Callable[[], list[str]]
) -> ModelFile:
    """Put a model at ``path``: from the cache, or else by ``write``, which returns its notes.

    ``origin`` is all that decides the file's content, apart from this machine and its libraries.
    """
    if cache is None:
        return _model_file(path, write(), from_cache=False)

    key = _key(origin)
    notes = cache.fetch(key, path)
    if notes is not None:
        logger.debug("cache hit for %s", path.name)
        return _model_file(path, notes, from_cache=True)

    logger.debug("cache miss for %s", path.name)
    notes = write()
    obstacle = cache.store(key, path, notes)
    if obstacle:
        notes.append(f"The cache did not keep the {path.stem} file, as {obstacle}.")
    return _model_file(path, notes, from_cache=False)


def files_of(path: Path) -> list[Path]:
    """A model that benchbook wrote, and the weights beside it."""
    return sorted(path.parent.glob(f"{path.stem}*"))


def _model_file(path: Path, notes: list[str], from_cache: bool) -> ModelFile:
    size = sum(file.stat().st_size for file in files_of(path))
    return ModelFile(str(path), size=size, notes=notes, from_cache=from_cache)


def _key(origin: object) -> str:
    # The package's version does not move with its code, so the code itself is hashed.
    models_folder = Path(__file__).parents[1]
    sources = [*models_folder.glob("loaders/*.py"), *models_folder.glob("convert/*.py")]
    code = [path.read_bytes() for path in sorted(sources)]
    this_machine = (architecture(), cpu_features(), sorted(installed().items()))
    return hashlib.sha256(repr((origin, code, this_machine)).encode()).hexdigest()


def _configured_limit_bytes() -> int:
    setting = os.environ.get("BENCHBOOK_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        limit_bytes = float(setting) * 1e9
        if 0 <= limit_bytes < math.inf:
            return int(limit_bytes)
    raise BadInput(f"BENCHBOOK_CACHE_GB must be a number, 0 or more, not {setting!r}")
