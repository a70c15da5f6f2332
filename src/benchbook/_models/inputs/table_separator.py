"""Find the character that separates a table's cells.

``csv.Sniffer`` would not do: it takes the commas in a single column of sentences for separators.
"""

import itertools
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._core.sheets import Cell
from benchbook._models.inputs.table_columns import TEXT_COLUMNS
from benchbook._models.inputs.table_header import MAX_TITLE_ROWS, are_numbers, has_known_name

#: The separator of a table that has one column. No text holds this character.
NO_SEPARATOR = "\0"

_SEPARATORS = ("\t", ";", ",", "|")
_ROWS_TO_TRY = 200
_CHARACTERS_TO_TRY = 10_000


class _Evidence(NamedTuple):
    """How well a separator explains a file. A header counts for more than regular rows."""

    gives_header: bool
    #: The share of the rows that it splits into the same number of cells.
    regular_share: float


# A separator must do better than this, since the texts of a single column may hold any of them.
_SINGLE_COLUMN = _Evidence(gives_header=False, regular_share=0.8)


def find_separator(path: Path, text: str, requested: Sequence[str]) -> str:
    """The separator that explains the file best, or ``NO_SEPARATOR``."""
    first_line = text.lstrip().partition("\n")[0]
    whole_line_as_name = sheets.name_of(first_line.strip().strip('"'))
    if whole_line_as_name in (*TEXT_COLUMNS, *requested):
        return NO_SEPARATOR

    best_separator = NO_SEPARATOR
    best_evidence = _SINGLE_COLUMN
    for separator in _SEPARATORS:
        evidence = _evidence_for(separator, path, text, requested)
        if evidence is not None and evidence > best_evidence:
            best_separator = separator
            best_evidence = evidence
    return best_separator


def _evidence_for(
    separator: str, path: Path, text: str, requested: Sequence[str]
) -> _Evidence | None:
    """How well the separator does on the file's first rows, or None if it cannot be the one."""
    rows = _first_rows(path, text, separator)
    split_rows = [row for row in rows if len(row) > 1]
    if not split_rows:
        return None
    title_count = rows.index(split_rows[0])
    if title_count >= MAX_TITLE_ROWS:
        return None
    gives_header = has_known_name(split_rows[0], requested)
    if not gives_header and _is_punctuation(separator, text, split_rows):
        return None

    widths = [len(row) for row in split_rows]
    regular_count = widths.count(statistics.mode(widths))
    return _Evidence(gives_header, regular_count / (len(rows) - title_count))


def _first_rows(path: Path, text: str, separator: str) -> list[list[Cell]]:
    rows = []
    with suppress(BadInput):  # Under the wrong separator, a sound file can look damaged.
        for _, cells in itertools.islice(sheets.cells(path, text, separator), _ROWS_TO_TRY):
            is_excels_hint = cells == ["sep=", ""]  # The separator that it names has split it.
            if any(cells) and not is_excels_hint:
                rows.append(cells)
    return rows


def _is_punctuation(separator: str, text: str, rows: list[list[Cell]]) -> bool:
    """Whether a mark is only part of sentences: a space always follows, and it parts no labels."""
    is_ever_unspaced = re.search(rf"{re.escape(separator)}\S", text[:_CHARACTERS_TO_TRY])
    if separator == "\t" or is_ever_unspaced:
        return False
    columns = itertools.zip_longest(*rows[1:])
    return not any(_holds_labels(column) for column in columns)


def _holds_labels(column: Sequence[Cell | None]) -> bool:
    has_few_values = len(set(column)) <= len(column) / 2
    return has_few_values or are_numbers(column)
