"""The sweep store: a file for each finished point, found by all that its result depends on."""

import dataclasses
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from benchbook._core import files
from benchbook._core.errors import ResultWarning
from benchbook._core.machine import Machine
from benchbook._core.privacy import without_home
from benchbook._core.records import PointRecord
from benchbook._measure.sweep.point import Outcome, Setting

# A reused point must give back its paths, so this mark is turned into the home folder again.
_HOME = "<home>"


def read_point(path: Path) -> Outcome:
    home = os.path.expanduser("~").rstrip("/\\")
    return files.read(path, {"point": Outcome}, restore=lambda text: text.replace(_HOME, home))


class Store:
    """``digests`` hashes source files on the machine with the given setting."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        digests: Callable[[Setting, Iterable[str]], dict[str, str]],
    ) -> None:
        self._folder = Path(folder).absolute()
        self._digests = digests
        self._current: dict[str, dict[str, str]] = {}
        try:  # Find out now, not after the first point has been measured.
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise OSError(f"the store {folder} must be a writable folder: {error}") from None

    def get(self, key: str, setting: Setting) -> PointRecord | None:
        """The stored result, if it was a whole success and its source files are unchanged."""
        path = self._path(key, setting)
        try:
            stored = read_point(path)
        except FileNotFoundError:
            return None
        except files.NewerFormat:
            raise
        except ValueError as error:
            path.replace(path.with_suffix(".damaged"))
            text = f"{error}. It is kept as .damaged, and its point runs again"
            warnings.warn(text, ResultWarning, stacklevel=2)
            return None
        candidates = stored.record.comparison.candidates if stored.record.comparison else []
        lacking = any(candidate.status == "unavailable" for candidate in candidates)
        if stored.record.status != "ok" or stored.record.surprises() or lacking:
            return None
        current = self._current.setdefault(setting.identity, {})
        if unseen := stored.sources.keys() - current.keys():
            current |= self._digests(setting, unseen)
        if stored.sources.items() <= current.items():
            return _on(setting.machine, dataclasses.replace(stored.record, reused=True))
        return None

    def put(self, key: str, setting: Setting, outcome: Outcome) -> None:
        with files.sparing_results(path := self._path(key, setting)):
            files.write(path, "point", outcome, hide=lambda text: without_home(text, _HOME))

    def _path(self, key: str, setting: Setting) -> Path:
        name = hashlib.sha256(f"{key} {setting.identity}".encode()).hexdigest()[:32]
        return self._folder / f"{name}.json"


def _on(machine: Machine, record: PointRecord) -> PointRecord:
    """The point under the label that its machine has now."""
    comparison = record.comparison and dataclasses.replace(record.comparison, machine=machine)
    return dataclasses.replace(record, machine=machine, comparison=comparison)
