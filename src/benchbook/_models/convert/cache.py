"""Keep exported and converted models from one run to the next.

An entry is one zip file, so it appears whole or not at all, its checksums show damage, and no
lock is needed. A run works on its own copy, which another run's eviction cannot touch.
"""

import contextlib
import hashlib
import json
import os
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._core.log import logger
from benchbook._core.machine import architecture, cpu_features, installed

_DEFAULT_GB = 10
# The folder may be one that holds other things too.
_OURS = re.compile(r"[0-9a-f]{64}\.(zip|[0-9a-f]{16}\.partial)")
_ABANDONED_S = 600
_ABOUT = "entry.json"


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
    folder: Path
    limit: int

    def entry(self, key: str) -> Path:
        return self.folder / f"{key}.zip"

    def fetch(self, key: str, path: Path) -> list[str] | None:
        """Write the model at ``path``, with any files beside it, and return its notes."""
        entry = self.entry(key)
        try:
            with zipfile.ZipFile(entry) as archive:
                about = json.loads(archive.read(_ABOUT))
                if about["key"] != key:
                    return None
                archive.extractall(path.parent, about["files"])
            notes = list(about["notes"])
        except Exception:  # It is absent, or damaged in any of the ways that a zip file can be.
            for file in files_of(path):
                file.unlink()
            return None
        with contextlib.suppress(OSError):  # A cache that is read-only still serves.
            os.utime(entry)
            self._trim(0)
        return notes

    def store(self, key: str, path: Path, notes: Sequence[str]) -> str | None:
        """Returns why it was not kept, if it was not."""
        files = files_of(path)
        about = json.dumps({"key": key, "files": [file.name for file in files], "notes": notes})
        if (size := sum(file.stat().st_size + 1000 for file in files) + len(about)) > self.limit:
            return "it is larger than BENCHBOOK_CACHE_GB allows"
        partial = self.folder / f"{key}.{os.urandom(8).hex()}.partial"
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._trim(size)
            with zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
                archive.writestr(_ABOUT, about)
                for file in files:
                    archive.write(file, file.name)
            partial.replace(self.entry(key))
            self._trim(0)  # Another run may have added one meanwhile.
        except OSError as error:
            return f"its folder cannot be written ({error.strerror}); BENCHBOOK_CACHE names another"
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
        return None

    def _trim(self, room: int) -> None:
        """Keep the most recently used that fit, and drop what a killed run left."""
        found = []
        for file in self.folder.iterdir():
            with contextlib.suppress(OSError):  # Another run may be doing the same.
                if _OURS.fullmatch(file.name):
                    found.append((file.stat(), file))
        for stat, file in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
            abandoned = time.time() - stat.st_mtime > _ABANDONED_S
            if abandoned if file.suffix == ".partial" else room + stat.st_size > self.limit:
                with contextlib.suppress(OSError):  # Windows keeps a file that is open.
                    file.unlink()
            else:
                room += stat.st_size


def fetch_or_write(
    cache: Cache | None, origin: object, path: Path, write: Callable[[], list[str]]
) -> ModelFile:
    """Put a model at ``path``: from the cache, or else by ``write``, which returns its notes.

    ``origin`` is all that decides the file's content, apart from this machine and its libraries.
    """
    key = _key(origin) if cache else ""
    notes = cache.fetch(key, path) if cache else None
    from_cache = notes is not None
    if cache:
        logger.debug("cache %s for %s", "hit" if from_cache else "miss", path.name)
    if notes is None:
        notes = write()
        cause = cache.store(key, path, notes) if cache else None
        if cause:
            notes.append(f"The cache did not keep the {path.stem} file, as {cause}.")
    size = sum(file.stat().st_size for file in files_of(path))
    return ModelFile(str(path), size, notes, from_cache)


def _key(origin: object) -> str:
    # The package's version does not move with its code, so the code itself is hashed.
    models = Path(__file__).parents[1]
    sources = [*models.glob("loaders/*.py"), *models.glob("convert/*.py")]
    code = [path.read_bytes() for path in sorted(sources)]
    this_machine = (architecture(), cpu_features(), sorted(installed().items()))
    return hashlib.sha256(repr((origin, code, this_machine)).encode()).hexdigest()


def configured() -> Cache | None:
    import platformdirs

    text = os.environ.get("BENCHBOOK_CACHE_GB") or _DEFAULT_GB
    try:
        if (limit := int(float(text) * 1e9)) < 0:
            raise ValueError
    except (ValueError, OverflowError):
        raise BadInput(f"BENCHBOOK_CACHE_GB must be a number, 0 or more, not {text!r}") from None
    folder = os.environ.get("BENCHBOOK_CACHE") or platformdirs.user_cache_dir("benchbook", False)
    return Cache(Path(folder).expanduser().absolute(), limit) if limit else None


def files_of(path: Path) -> list[Path]:
    """A model that benchbook wrote, and the weights beside it."""
    return sorted(path.parent.glob(f"{path.name}*"))
