"""Tell a table's header from any titles above it, and from a first row that is a sample."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._core.sheets import Cell

#: A table starts within this many filled rows of its file. Those above it are titles.
MAX_TITLE_ROWS = 5

# A row with one of these names is a header.
_USUAL_NAME = re.compile(
    r"(text|sentence|review|comment|query|question|passage|premise|prompt|title|body|content"
    r"|message|label|category|sentiment|target|score|rating|id|idx|index)(s|_?[12ab])?|\w+_id"
)
# Up to three words with no full stop at the end could be a column's name. More are a sentence.
_POSSIBLE_NAME = re.compile(r"(#|[^\W\d][\w.#()/:-]*( [\w#()/-]+){0,2})(?<![.])")
_NUMBER = re.compile(r"[+-]?[\d.,]*\d")
# What programs and spreadsheets write in place of a number.
_MISSING_NUMBER = re.compile(r"-|#?n/?a|nan|null|none|[+-]?inf(inity)?|#\S+[!?]", re.IGNORECASE)
# The start of a line that a program puts above a table: a comment, or Excel's hint of a separator.
_PREAMBLE_STARTS = ("#", "sep=")


class NumberedRow(NamedTuple):
    #: The row's number in its file, from 1.
    number: int
    cells: list[Cell]


def find_header(path: Path, rows: Sequence[NumberedRow], requested: Sequence[str]) -> int | None:
    """The header's index among the rows, or None if the table starts with a sample.

    ``requested`` holds the names or numbers from ``--column``. They settle a first row that could
    be either, which is refused without them.
    """
    index = _skip_titles(rows, requested)
    top = rows[index].cells
    # Files that were joined repeat their header.
    below = [row.cells for row in rows[index + 1 :] if row.cells != top]
    if _is_requested_by_name(top, requested):
        return index

    names = filled_cells(top)
    columns = _columns_under(top, below)
    recurs_below = any(cell in cells_below for cell, cells_below in columns)
    usual_count = sum(_is_usual_name(name) for name in names)
    if usual_count == len(names) or (usual_count > 0 and not recurs_below):
        return index
    if any(_names_numbers(cell, cells_below) for cell, cells_below in columns):
        return index

    has_a_label = recurs_below and len(names) > 1
    has_a_sentence = not all(_POSSIBLE_NAME.fullmatch(str(name)) for name in names)
    if has_a_label or has_a_sentence or requested:
        return None
    shown = ", ".join(repr(str(name)[:30]) for name in names[:4])
    raise BadInput(
        f"cannot tell whether the first row of {path} ({shown}) is a header or a sample; give "
        "--column with the name of the texts' column if it is a header, or else with its number, "
        "as in --column 1"
    )


def has_known_name(cells: Sequence[Cell], requested: Sequence[str]) -> bool:
    """Whether a cell is a column's usual name, or a name that the user has asked for."""
    requested_names = [name for name in requested if not name.isdecimal()]
    return any(_is_usual_name(cell) or sheets.name_of(cell) in requested_names for cell in cells)


def filled_cells(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell != ""]


def are_numbers(cells: Sequence[Cell | None]) -> bool:
    """Whether a column holds numbers, and nothing else but empty cells."""
    filled = [cell for cell in cells if cell is not None and cell != ""]
    return bool(filled) and all(_is_number(cell) for cell in filled)


def _skip_titles(rows: Sequence[NumberedRow], requested: Sequence[str]) -> int:
    """The index of the first row that is no title.

    A title fills one cell. It stands above a wider row. In a table of one column it stands above a
    known name, and is told from a sample by a blank row after it or by a start such as ``#``.
    """
    first_rows = rows[:MAX_TITLE_ROWS]
    for index, row in enumerate(first_rows):
        if len(filled_cells(row.cells)) > 1:
            return index
    for index, row in enumerate(first_rows):
        may_start_table = index == 0 or _is_title_above(rows[index - 1], row)
        if may_start_table and has_known_name(row.cells, requested):
            return index
    return 0


def _is_title_above(upper: NumberedRow, lower: NumberedRow) -> bool:
    has_blank_row_between = lower.number > upper.number + 1
    return has_blank_row_between or str(upper.cells[0]).startswith(_PREAMBLE_STARTS)


def _is_requested_by_name(cells: Sequence[Cell], requested: Sequence[str]) -> bool:
    if all(name.isdecimal() for name in requested):
        return False
    return any(sheets.name_of(cell) in requested for cell in cells)


def _columns_under(
    top: list[Cell], below: list[list[Cell]]
) -> list[tuple[Cell, list[Cell | None]]]:
    """Each filled cell of the top row, with the cells below it."""
    columns = []
    for cell, *cells_below in itertools.zip_longest(top, *below):
        if cell is not None and cell != "":
            columns.append((cell, cells_below))
    return columns


def _names_numbers(cell: Cell, cells_below: Sequence[Cell | None]) -> bool:
    """Whether a cell is a name above a column of numbers, and not one of that column's values."""
    is_value = _is_number(cell) or _MISSING_NUMBER.fullmatch(str(cell))
    return not is_value and are_numbers(cells_below)


def _is_usual_name(cell: Cell) -> bool:
    return _USUAL_NAME.fullmatch(sheets.name_of(cell)) is not None


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, float) or _NUMBER.fullmatch(cell) is not None
