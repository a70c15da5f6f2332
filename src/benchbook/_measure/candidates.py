"""Where a candidate runs: in the caller's process, or suspended in one of its own."""

from collections.abc import Callable
from typing import Any

from benchbook._core.errors import as_failure
from benchbook._core.threads import lift_blas_cap, usable_cpus
from benchbook._measure import opening, shipping
from benchbook._measure.timing import Stopwatch
from benchbook._process.worker import Worker


class Isolated:
    """A candidate with a process of its own, which is suspended while others are timed.

    ``build(**kwargs)`` runs in that process and returns the zero-argument callable to time.
    Use it for any engine with a thread pool, and import the framework inside ``build``.
    """

    def __init__(self, build: Callable[..., Callable[[], object]], /, **kwargs: Any) -> None:
        if not callable(build):
            raise TypeError(f"Isolated needs a function to call, not {type(build).__name__}")
        self._build, self._kwargs = build, kwargs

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
    """Drives a stopwatch in a worker, which runs only while it is being asked."""

    def __init__(
        self,
        candidate: Isolated,
        threads: int,
        folder: str,
        timeout: float | None,
        python: str | None,
        started: Worker | None,
    ) -> None:
        try:
            self._packed = shipping.pack(candidate._build, candidate._kwargs)
        except TypeError as error:
            raise as_failure(error) from error
        self._oversubscribed = not python and threads > usable_cpus()
        self.worker = started or Worker(threads, folder, timeout, python=python)

    def begin(self, whole: bool) -> None:
        """Start the whole build, or its opening imports. ``wait`` must follow."""
        if self._oversubscribed:
            self.worker.call(lift_blas_cap)
        self.worker.begin(opening.whole if whole else opening.unpack, self._packed, verb="keep")
        self._packed, self._built = b"", whole

    def wait(self) -> None:
        try:
            self.worker.result()
        finally:
            self.worker.suspend()

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        if not self._built:
            self._built = True
            self.worker.begin(opening.finish, verb="remake")
            self.wait()
        try:
            return self.worker.ask(method, *arguments)
        finally:
            self.worker.suspend()

    def close(self) -> None:
        self.worker.close()
