"""Say on standard error which stage is running, so that long work is never silent."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchbook._core import log

_LONGEST_SILENCE_S = 12.0
# Someone who is watching also sees each new stage, but not a flood of quick ones.
_SHORTEST_GAP_S = 2.0
_POLL_S = 0.5

_is_reporting = threading.Event()


class _Lines(logging.Formatter):
    """Starts each line with the command's name and the time so far: ``tune 1:05 exporting``."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command
        self._started = time.monotonic()
        self._last_line_at = self._started

    @property
    def silence_s(self) -> float:
        return time.monotonic() - self._last_line_at

    def line(self, text: str) -> str:
        self._last_line_at = time.monotonic()
        minutes, seconds = divmod(int(self._last_line_at - self._started), 60)
        return f"{self._command} {minutes}:{seconds:02} {text}"

    def format(self, record: logging.LogRecord) -> str:
        return self.line(record.getMessage())


@contextmanager
def reporting(
    command: str, verbose: bool = False, longest_silence_s: float = _LONGEST_SILENCE_S
) -> Iterator[None]:
    """Report the progress of the work within this. With ``verbose``, write the whole log too."""
    lines = _Lines(command)
    finished = threading.Event()
    shows_new_stages = _is_watched() and not verbose
    reporter = threading.Thread(
        target=_report_stages,
        args=(lines, finished, shows_new_stages, longest_silence_s),
        daemon=True,
    )
    with ExitStack() as stack:
        if verbose:
            stack.enter_context(log.logging_to_stderr(lines))
        _is_reporting.set()
        reporter.start()
        try:
            yield
        finally:
            finished.set()
            reporter.join()
            _is_reporting.clear()


@contextmanager
def reporting_if_watched(function: str) -> Iterator[None]:
    """Report a Python function's progress. Unwatched, it would end up in a study's page."""
    with ExitStack() as stack:
        if is_wanted():
            stack.enter_context(reporting(function))
        yield


def is_wanted() -> bool:
    """Whether someone is watching, and nothing reports progress to them yet."""
    return _is_watched() and not _is_reporting.is_set()


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


def _report_stages(
    lines: _Lines, finished: threading.Event, shows_new_stages: bool, longest_silence_s: float
) -> None:
    last_stage = None
    while not finished.wait(_POLL_S):
        stage = log.current_stage()
        if shows_new_stages and stage != last_stage and lines.silence_s >= _SHORTEST_GAP_S:
            print(lines.line(stage), file=sys.stderr, flush=True)
            last_stage = stage
        elif lines.silence_s >= longest_silence_s:
            print(lines.line(f"still {stage}"), file=sys.stderr, flush=True)
