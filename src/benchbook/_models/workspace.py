"""Where a model command keeps its files, and how it runs a step in a worker."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchbook._core.threads import default_threads
from benchbook._models.convert import cache as model_cache
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker

_T = TypeVar("_T")


@dataclass(frozen=True)
class Workspace:
    """A model is only ever loaded in a worker, so one that crashes costs no more than its row."""

    folder: Path
    threads: int
    #: Seconds for any one step.
    timeout: float
    cache: model_cache.Cache | None

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def worker(self, threads: int | None = None) -> Worker:
        return Worker(threads or self.threads, str(self.folder), self.timeout)

    def call(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Call a function in a fresh worker. Whatever goes wrong is raised as a ``Failure``."""
        with self.worker() as worker:
            result: _T = worker.call(function, *arguments)
        return result


@contextmanager
def temporary_workspace(timeout: float, threads: int | None = None) -> Iterator[Workspace]:
    """A workspace with the user's cache, whose folder is removed at the end."""
    cache = model_cache.configured()
    with scratch() as folder:
        yield Workspace(Path(folder), threads or default_threads(), timeout, cache)
