"""Files that a command could not write. It goes on, and ends with these as its errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchbook._core.errors import NotWritten, ResultWarning

_lost: list[NotWritten] = []


@contextmanager
def collecting() -> Iterator[list[NotWritten]]:
    """Collect the warnings of unwritten files, and hide those of rows, which the table shows."""
    show_warning = warnings.showwarning

    def collect_or_show(warning: Warning | str, *details: Any) -> None:
        if isinstance(warning, NotWritten):
            _lost.append(warning)
        else:
            show_warning(warning, *details)

    _lost.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResultWarning)
        warnings.simplefilter("always", NotWritten)
        warnings.showwarning = collect_or_show  # type: ignore[assignment]
        yield _lost


def includes(path: str) -> bool:
    return any(lost.path == path for lost in _lost)
