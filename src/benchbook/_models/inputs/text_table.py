"""Split a table of texts into rows, and tell its header from its samples."""

import contextlib
import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._core.sheets import Cell
from benchbook._models.inputs.arrays import MAX_SAMPLES

#: The columns that hold the texts unless the user names another.
TEXT_COLUMNS = ("text", "sentence")
#: The columns that are never taken for the texts.
LABEL_COLUMN = re.compile(
    r"(.*_)?(id|idx|index|label|class|category|sentiment|target|score|rating|date)s?"
)
#: Two names, with a space between them, of columns that make a pair of texts.
PAIR_OF_COLUMNS = re.compile(
    r"(query|question) (passage|document|doc|answer|context|text|sentence)"
    r"|premise hypothesis|text text_pair|(?P<x>.+)[1a] (?P=x)[2b]"
)
# A row with one of these names is a header.
_USUAL_NAME = re.compile(
    r"(text|sentence|review|comment|query|question|passage|premise|prompt|title|body|content"
    r"|message|label|category|sentiment|target|score|rating|id|idx|index)(s|_?[12ab])?|\w+_id"
)
_NAME = re.compile(r"(#|[^\W\d][\w.#()/:-]*( [\w#()/-]+){0,2})(?<![.])")
_NUMBER = re.compile(r"[+-]?[\d.,]*\d")
_TITLE_ROWS = 5
_ONE_COLUMN = "\0"

#: A row's number in its file, and its cells.
NumberedRow = tuple[int, list[Cell]]


class Table(NamedTuple):
    #: Each row's place in its file, and its cells by column.
    rows: list[tuple[str, dict[str, Any]]]
    #: How the file was read, where a user could have expected otherwise.
    notes: list[str]


def filled_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers. It stops well past the samples' limit."""
    numbered = enumerate(re.split("\r\n|\r|\n", text), 1)
    filled = ((number, line) for number, line in numbered if line.strip())
    return list(itertools.islice(filled, 2 * MAX_SAMPLES))


def from_workbook(path: Path, content: bytes, sheet: str | None, asked: Sequence[str]) -> Table:
    every = sheets.workbook(path, content, sheet)
    read = {title: _filled(rows) for title, rows in every.items()}
    tables = {title: rows for title, rows in read.items() if rows}
    return _named(path, sheets.only_sheet(path, tables) if tables else [], asked)


def from_delimited(path: Path, text: str, asked: Sequence[str]) -> Table:
    separator = _separator(path, text, asked)
    # Tab-separated and one-column files are often written with no quoting.
    may_be_unquoted = separator not in ",;|"
    unquoted: list[NumberedRow] = [
        (number, [cell.strip() for cell in line.split(separator)])
        for number, line in filled_lines(text)
    ]
    try:
        rows = _filled(sheets.cells(path, text, separator, strict=True))
    except BadInput:
        if not may_be_unquoted:
            raise
        return _named(path, unquoted, asked)

    spanning = [number for number, row in rows if re.search("[\r\n]", "".join(map(str, row)))]
    if not spanning:
        return _named(path, rows, asked)

    # Quotes have joined some lines. If each line is also a whole row, they may be part of texts.
    width = max(len(row) for _, row in rows)
    below_titles = itertools.dropwhile(lambda line: len(line[1]) < width, unquoted)
    whole_lines = width > 1 and all(len(row) == width for _, row in below_titles)
    if whole_lines and separator == "\t":
        return _named(path, unquoted, asked)
    one_column_tsv = width == 1 and path.suffix.lower() == ".tsv"
    if one_column_tsv or whole_lines:
        raise BadInput(
            f"{path}, row {spanning[0]}: a quote joins several lines, each of which could also be "
            "a row; save the file as .xlsx or .jsonl, or as .txt with a text on each line"
        )
    table = _named(path, rows, asked)
    table.notes.append(f"Rows of {path.name} that span several lines, in quotes: {len(spanning)}.")
    return table


def _filled(rows: sheets.Rows) -> list[NumberedRow]:
    filled = ((number, row) for number, row in rows if _values(row))
    return list(itertools.islice(filled, 2 * MAX_SAMPLES))


def _values(row: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in row if cell != ""]


def _separator(path: Path, text: str, asked: Sequence[str]) -> str:
    """The one that splits the most rows alike. A single column may hold any, with no quotes."""
    first_line = text.lstrip().partition("\n")[0].strip().strip('"')
    if sheets.name_of(first_line) in (*TEXT_COLUMNS, *asked):
        return _ONE_COLUMN
    # Whether it gives a header, and the share of the rows that it splits alike.
    scores = {_ONE_COLUMN: (False, 0.8)}
    for separator in "\t;,|":
        rows = []
        with contextlib.suppress(BadInput):  # Under the wrong one, a sound file can look damaged.
            for _, row in itertools.islice(sheets.cells(path, text, separator), 200):
                if any(row):
                    rows.append(row)
        split = [row for row in rows if len(row) > 1]
        if not split or (start := rows.index(split[0])) >= _TITLE_ROWS:
            continue
        if _is_named(split[0], asked) or not _is_punctuation(separator, text, split):
            usual_width = statistics.mode(map(len, split))
            alike = sum(len(row) == usual_width for row in split) / (len(rows) - start)
            scores[separator] = (_is_named(split[0], asked), alike)
    return max(scores, key=scores.__getitem__)


def _is_punctuation(separator: str, text: str, rows: list[list[Cell]]) -> bool:
    """Whether a mark that splits every row alike is still only part of their sentences."""
    if separator == "\t" or re.search(rf"{re.escape(separator)}\S", text[:10_000]):
        return False
    columns = list(itertools.zip_longest(*rows[1:]))
    holds_labels = (_are_numbers(cells) or len(set(cells)) <= len(cells) / 2 for cells in columns)
    return not any(holds_labels)


def _named(path: Path, rows: list[NumberedRow], asked: Sequence[str]) -> Table:
    """Give each cell its column's name or, in a table with no header, its column's number."""
    if not rows:
        return Table([], [])
    place, notes = _header_place(path, rows, asked), []
    if place is None:
        header: list[Cell] = [""] * max(len(row) for _, row in rows[:_TITLE_ROWS])
        notes.append(f"The first row of {path.name} is read as a sample, and not as a header.")
    else:
        header, rows = rows[place][1], rows[place + 1 :]
    if place:
        notes.append(f"Rows of {path.name} above its header are left out: {place}.")

    names = [sheets.name_of(cell) or str(number) for number, cell in enumerate(header, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"{path} has two columns named {repeated[0]}; remove one")
    named = []
    for number, row in rows:
        if _values(row[len(names) :]):
            raise BadInput(
                f"{path}, row {number}: {len(row)} cells under {len(names)} columns; "
                "a cell that holds the separator needs quotes, and a column needs a name"
            )
        if row != header or len(header) == 1:  # Files that were joined repeat their header.
            named.append((f"row {number}", dict(zip(names, row, strict=False))))
    return Table(named, notes)


def _header_place(path: Path, rows: list[NumberedRow], asked: Sequence[str]) -> int | None:
    """Which of the rows is the header, if any is. Where that cannot be told, it refuses."""
    place = _after_titles(rows, asked)
    candidate, below = rows[place][1], [row for _, row in rows[place + 1 :]]
    names = list(map(sheets.name_of, candidate))
    if set(asked) & set(names) and not all(name.isdecimal() for name in asked):
        return place

    columns = list(itertools.zip_longest(candidate, *(r for r in below if r != candidate)))
    recurs = any(first != "" and first in rest for first, *rest in columns if first is not None)
    all_usual = all(_is_named([cell], ()) for cell in _values(candidate))
    if all_usual or (_is_named(candidate, ()) and not recurs):
        return place
    if any(first and not _are_numbers([first]) and _are_numbers(rest) for first, *rest in columns):
        return place
    if recurs and len(_values(candidate)) > 1:
        return None  # A label in the first row comes again below it.
    if asked or not all(_NAME.fullmatch(str(cell)) for cell in _values(candidate)):
        return None
    shown = ", ".join(repr(str(cell)[:30]) for cell in _values(candidate)[:4])
    raise BadInput(
        f"cannot tell whether the first row of {path} ({shown}) is a header or a sample; give "
        "--column with the name of the texts' column if it is a header, or else with its number, "
        "as in --column 1"
    )


def _after_titles(rows: list[NumberedRow], asked: Sequence[str]) -> int:
    """The first row that is no title. A title fills one cell, above a wider row or a blank one."""
    for place, (number, row) in enumerate(rows[:_TITLE_ROWS]):
        if len(_values(row)) > 1:
            return place
        after_blank = place == 0 or number > rows[place - 1][0] + 1
        one_column = all(len(_values(other)) == 1 for _, other in rows[:_TITLE_ROWS])
        if one_column and after_blank and _is_named(row, asked):
            return place
    return 0


def _is_named(row: Sequence[Cell], asked: Sequence[str]) -> bool:
    """Whether a cell is a column's usual name, or a name that the user has asked for."""
    names = [sheets.name_of(cell) for cell in row]
    if any(name in asked and not name.isdecimal() for name in names):
        return True
    return any(map(_USUAL_NAME.fullmatch, names))


def _are_numbers(cells: Sequence[Cell | None]) -> bool:
    given = [cell for cell in cells if cell not in (None, "")]
    return bool(given) and all(isinstance(c, float) or _NUMBER.fullmatch(str(c)) for c in given)
