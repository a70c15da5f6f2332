"""The sweep store: a file for each finished point, found by all that its result depends on."""

import dataclasses
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from benchbook._core import files
from benchbook._core.errors import BadInput, ResultWarning
from benchbook._core.log import logger
from benchbook._core.machine import Machine
from benchbook._core.privacy import without_home
from benchbook._core.records import PointRecord
from benchbook._measure.sweep.point import Environment, Outcome

# A reused point must give back its paths, so this mark is turned into the home folder again.
_HOME_MARK = "<home>"


def read_point(path: Path) -> Outcome:
    """Read one file of a store."""
    home = os.path.expanduser("~").rstrip("/\\")
    return files.read(path, {"point": Outcome}, restore=lambda text: text.replace(_HOME_MARK, home))


class Store:
    """A folder of finished points, each under its key and the environment that it ran in.

    ``digests`` hashes source files on a machine that has the given environment.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        digests: Callable[[Environment, Iterable[str]], dict[str, str]],
    ) -> None:
        self._folder = Path(folder).absolute()
        self._digests = digests
        # Each environment's sources are hashed once a sweep.
        self._digests_by_identity: dict[str, dict[str, str]] = {}
        try:  # Find out now, not after the first point has been measured.
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise BadInput(f"the store {folder} must be a writable folder: {error}") from None

    def get(self, key: str, environments: Iterable[Environment]) -> PointRecord | None:
        """A result from any of the environments, if it wholly succeeded and is up to date."""
        for environment in environments:
            path = self._path(key, environment)
            stored = _read_or_set_aside(path)
            if stored is None or not _is_whole_success(stored.record):
                continue
            if self._are_unchanged(stored.sources, environment):
                logger.debug("store hit: %s, measured at %s", path, stored.record.measured_at)
                return _as_reused(stored.record, environment.machine)
        return None

    def put(self, key: str, environment: Environment, outcome: Outcome) -> None:
        """Save a finished point. If that fails it only warns, so that the sweep goes on."""
        path = self._path(key, environment)
        with files.warn_if_not_written(path):
            files.write(path, "point", outcome, hide=lambda text: without_home(text, _HOME_MARK))

    def _are_unchanged(self, stored_digests: dict[str, str], environment: Environment) -> bool:
        current = self._digests_by_identity.setdefault(environment.identity, {})
        not_yet_hashed = stored_digests.keys() - current.keys()
        if not_yet_hashed:
            current.update(self._digests(environment, not_yet_hashed))
        return all(current[source] == digest for source, digest in stored_digests.items())

    def _path(self, key: str, environment: Environment) -> Path:
        digest = hashlib.sha256(f"{key} {environment.identity}".encode()).hexdigest()
        return self._folder / f"{digest[:32]}.json"


def _read_or_set_aside(path: Path) -> Outcome | None:
    """The stored point, or None if the file is missing or damaged."""
    try:
        return read_point(path)
    except FileNotFoundError:
        return None
    except files.NewerFormat:
        raise
    except ValueError as error:
        path.replace(path.with_suffix(".damaged"))
        message = f"{error}. It is kept as .damaged, and its point runs again"
        warnings.warn(message, ResultWarning, stacklevel=3)
        return None


def _is_whole_success(record: PointRecord) -> bool:
    if record.status != "ok" or record.surprises():
        return False
    candidates = record.comparison.candidates if record.comparison else []
    return all(candidate.status != "unavailable" for candidate in candidates)


def _as_reused(record: PointRecord, machine: Machine) -> PointRecord:
    """The point marked as reused, and under the label that its machine has now."""
    comparison = record.comparison
    if comparison:
        comparison = dataclasses.replace(comparison, machine=machine)
    return dataclasses.replace(record, machine=machine, comparison=comparison, reused=True)
