"""An isolated candidate, as its own process holds it."""

import pickle
from collections.abc import Callable
from typing import Any

from benchbook._measure import imports
from benchbook._measure.timing import Stopwatch

_stopwatch: Stopwatch


def build(packed: bytes) -> None:
    global _stopwatch
    function, kwargs = pickle.loads(packed)
    _stopwatch = Stopwatch(function(**kwargs))


def ask(method: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    return method(_stopwatch, *arguments)


def report_imports(_: Stopwatch) -> set[str]:
    """The user's source files that this process has loaded."""
    return imports.loaded()
