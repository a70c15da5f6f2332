"""What a model command does with its result: warn of failed rows, and write its page."""

import os
import warnings
from collections.abc import Iterable

from benchbook._core import files
from benchbook._core.errors import ResultWarning


def warn_of(surprises: Iterable[str | None]) -> None:
    """Give each text as a warning, at the line that called the command."""
    for surprise in filter(None, surprises):
        warnings.warn(surprise, ResultWarning, stacklevel=3)


def write_page(path: str | os.PathLike[str], page: str) -> None:
    """Write a page. If that fails it only warns, so that the result is not lost."""
    with files.warn_if_not_written(path):
        files.replace(path, page.encode())
