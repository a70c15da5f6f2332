"""The package's log, and the stages that long work is divided into.

A stage logs its start at the level INFO. Its duration, and all detail, is at DEBUG.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("benchbook")

#: Set in a worker whose parent logs at DEBUG, so that the worker logs too.
WORKER_VARIABLE = "BENCHBOOK_WORKER_LOG"

_running_stages: list[str] = []


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Name the work within this, in words that can follow "still": ``exporting the model``."""
    logger.info("%s", description)
    started = time.monotonic()
    _running_stages.append(description)
    try:
        yield
    finally:
        _running_stages.remove(description)
        logger.debug("%s took %.1f s", description, time.monotonic() - started)


def current_stage() -> str:
    """The innermost stage that is running."""
    stages = ["working", *_running_stages]
    return stages[-1]


def is_verbose() -> bool:
    return logger.isEnabledFor(logging.DEBUG)


@contextmanager
def logging_to_stderr(formatter: logging.Formatter) -> Iterator[None]:
    """Write the whole log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    earlier_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(earlier_level)
        logger.removeHandler(handler)
