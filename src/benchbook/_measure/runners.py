"""Where a candidate runs: in the caller's process, or suspended in one of its own."""

import copy
import os
from collections.abc import Callable
from typing import Any, Self

from benchbook._core.errors import BadInput, as_failure
from benchbook._core.threads import lift_blas_cap, usable_cpus
from benchbook._measure import building, pickling
from benchbook._measure.stopwatch import Stopwatch
from benchbook._process.worker import Worker


class Isolated:
    """A candidate with a process of its own, which is suspended while others are timed.

    ``build(**kwargs)`` runs in that process and returns the zero-argument callable to time.
    Use it for any engine with a thread pool, and import the framework inside ``build``.
    """

    def __init__(self, build: Callable[..., Callable[[], object]], /, **kwargs: Any) -> None:
        if not callable(build):
            raise TypeError(f"Isolated needs a function to call, not {type(build).__name__}")
        self._build = build
        self._kwargs = kwargs
        self._checkout: str | None = None

    def in_checkout(self, folder: str | os.PathLike[str]) -> Self:
        """A copy whose build imports your code from this folder, and not from an installed copy.

        Name the folder that holds your package, and import the package within ``build``. The
        candidate fails if the build imports nothing from there.
        """
        if not os.path.isdir(folder):
            raise BadInput(f"there is no folder {os.fspath(folder)} to import from")
        candidate = copy.copy(self)
        candidate._checkout = os.path.realpath(folder)
        return candidate

    def __repr__(self) -> str:
        arguments = "".join(f", {name}={value!r}" for name, value in self._kwargs.items())
        return f"Isolated({getattr(self._build, '__name__', self._build)}{arguments})"


class LocalRunner:
    """Drives a stopwatch in this process."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._stopwatch = Stopwatch(function)

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            return method(self._stopwatch, *arguments)
        except (Exception, SystemExit) as error:
            raise as_failure(error) from error

    def close(self) -> None:
        pass


class IsolatedRunner:
    """Drives a stopwatch in a worker, which runs only while it is being asked.

    ``begin`` and ``wait`` are apart, so that several workers can start side by side.
    """

    def __init__(
        self,
        isolated: Isolated,
        threads: int,
        folder: str,
        timeout: float | None,
        python: str | None = None,
    ) -> None:
        try:
            self._pickled_build = pickling.pack(isolated._build, isolated._kwargs)
        except TypeError as error:
            raise as_failure(error) from error
        self._is_oversubscribed = not python and threads > usable_cpus()
        self._checkout = isolated._checkout
        self._is_built = False
        self.worker = Worker(threads, folder, timeout, python=python)

    def begin(self, and_build: bool) -> None:
        """Send the build to the worker. Unless it runs now, it runs before the first request."""
        if self._is_oversubscribed:
            self.worker.call(lift_blas_cap)
        first_step = building.unpickle_and_run if and_build else building.unpickle
        self.worker.begin(first_step, self._pickled_build, self._checkout, verb="keep")
        self._pickled_build = b""  # Its arguments may be large.
        self._is_built = and_build

    def wait(self) -> None:
        try:
            self.worker.result()
        finally:
            self.worker.suspend()

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        if not self._is_built:
            self._is_built = True
            self.worker.begin(building.run, verb="remake")
            self.wait()
        try:
            return self.worker.ask(method, *arguments)
        finally:
            self.worker.suspend()

    def close(self) -> None:
        self.worker.close()
