"""Read a workbook, a delimited file, JSON or plain lines as rows of named cells."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._core.sheets import Cell
from benchbook._models.inputs.arrays import MAX_SAMPLES
from benchbook._models.inputs.table_header import (
    MAX_TITLE_ROWS,
    NumberedRow,
    filled_cells,
    find_header,
)
from benchbook._models.inputs.table_separator import NO_SEPARATOR, find_separator

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
#: The suffixes of the files whose texts lie in columns or fields.
TABLE_SUFFIXES = (*_JSON_SUFFIXES, *_DELIMITED_SUFFIXES, ".xlsx")
# Reading stops here, well past the limit, since titles and headers are no samples.
_MAX_ROWS_READ = 2 * MAX_SAMPLES


class Row(NamedTuple):
    #: Where the user can find the row, such as "row 3" or "line 7".
    place: str
    #: Its cells, by the name of their column.
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    #: How the file was read, where a user could have expected otherwise.
    notes: list[str] = field(default_factory=list)

    def columns(self) -> dict[str, list[Any]]:
        """The cells of each column, by its name. In JSON, a row may lack some."""
        columns: dict[str, list[Any]] = {}
        for row in self.rows:
            for name, cell in row.cells.items():
                columns.setdefault(name, []).append(cell)
        return columns


def read(path: Path, requested: Sequence[str], encoding: str | None, sheet: str | None) -> Table:
    """A file of any of these kinds. ``requested`` has the columns that the user has named."""
    content = sheets.content_of(path)
    if sheets.is_workbook(content):
        return from_workbook(path, content, sheet, requested)

    sheets.refuse_sheet(path, sheet)
    text = sheets.decoded(path, content, encoding)
    suffix = path.suffix.lower()
    if suffix in _JSON_SUFFIXES:
        return from_json(path, text)
    # Spreadsheets save tab-separated tables as .txt.
    if suffix in _DELIMITED_SUFFIXES or is_tab_separated(text):
        return from_delimited(path, text, requested)
    return from_lines(text)


def from_lines(text: str) -> Table:
    """A text on each line."""
    return Table([Row(f"line {number}", {"text": line}) for number, line in _filled_lines(text)])


def from_json(path: Path, text: str) -> Table:
    """The items of one JSON list, or of JSON Lines."""
    rows = []
    for place, item in itertools.islice(_json_items(path, text), MAX_SAMPLES + 1):
        if isinstance(item, dict):
            cells = {sheets.name_of(name): cell for name, cell in item.items()}
        elif isinstance(item, list):
            cells = {f"text{number}": cell for number, cell in enumerate(item, 1)}
        else:
            cells = {"text": item}
        rows.append(Row(place, cells))
    return Table(rows)


def from_workbook(path: Path, content: bytes, sheet: str | None, requested: Sequence[str]) -> Table:
    """The ``sheet`` that is named, or else the only visible one with content."""
    rows_by_sheet = {}
    for title, all_rows in sheets.workbook(path, content, sheet).items():
        rows = _filled_rows(all_rows)
        if rows:
            rows_by_sheet[title] = rows
    if not rows_by_sheet:
        return Table([])
    return _name_cells(path, sheets.only_sheet(path, rows_by_sheet), requested)


def from_delimited(path: Path, text: str, requested: Sequence[str]) -> Table:
    """A table with commas, semicolons, tabs or bars, or one of a single column."""
    separator = find_separator(path, text, requested)
    try:
        rows = _filled_rows(sheets.cells(path, text, separator, strict=True))
    except BadInput:
        # Tab-separated and one-column files are often written with no quoting.
        if separator not in ("\t", NO_SEPARATOR):
            raise
        return _name_cells(path, _split_lines(text, separator), requested)

    multiline_rows = [row for row in rows if _spans_lines(row)]
    if not multiline_rows:
        return _name_cells(path, rows, requested)

    # Quotes have joined some lines. If each line is also a whole row, they may be part of texts.
    width = max(len(row.cells) for row in rows)
    lines = _split_lines(text, separator)
    lines_are_rows = width > 1 and _all_have_width(lines, width)
    if lines_are_rows and separator == "\t":
        return _name_cells(path, lines, requested)
    is_one_column_tsv = width == 1 and path.suffix.lower() == ".tsv"
    if lines_are_rows or is_one_column_tsv:
        raise BadInput(
            f"{path}, row {multiline_rows[0].number}: a quote joins several lines, each of which "
            "could also be a row; save the file as .xlsx or .jsonl, or as .txt with a text on "
            "each line"
        )
    table = _name_cells(path, rows, requested)
    note = f"Rows of {path.name} that span several lines, in quotes: {len(multiline_rows)}."
    return Table(table.rows, [*table.notes, note])


def is_tab_separated(text: str) -> bool:
    """Whether there are several lines, and each has a tab between two values."""
    lines = _filled_lines(text)
    return len(lines) > 1 and all("\t" in line.strip() for _, line in lines)


def _filled_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    # str.splitlines would also split at characters that may be inside a text, such as U+2028.
    numbered = enumerate(re.split("\r\n|\r|\n", text), 1)
    filled = ((number, line) for number, line in numbered if line.strip())
    return list(itertools.islice(filled, _MAX_ROWS_READ))


def _filled_rows(rows: sheets.Rows) -> list[NumberedRow]:
    filled = (NumberedRow(number, cells) for number, cells in rows if filled_cells(cells))
    return list(itertools.islice(filled, _MAX_ROWS_READ))


def _json_items(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield each item with its place."""
    lines = _filled_lines(text)
    if not lines:
        return
    first_line = lines[0][1].strip()
    has_a_list_on_each_line = len(lines) > 1 and first_line.endswith("]")
    if first_line.startswith("[") and not has_a_list_on_each_line:
        for number, item in enumerate(_parse_json(path, text, first_line_number=1), 1):
            yield f"item {number}", item
    else:
        for number, line in lines:
            yield f"line {number}", _parse_json(path, line, first_line_number=number)


def _parse_json(path: Path, text: str, first_line_number: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise BadInput(f"{path}, line {line_number} is not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:  # A number is too long, or nesting too deep.
        raise BadInput(f"{path}, line {first_line_number} is not JSON: {error}") from None


def _split_lines(text: str, separator: str) -> list[NumberedRow]:
    """A row for each line, with quotes taken as part of the texts."""
    rows = []
    for number, line in _filled_lines(text):
        cells: list[Cell] = [cell.strip() for cell in line.split(separator)]
        rows.append(NumberedRow(number, cells))
    return rows


def _spans_lines(row: NumberedRow) -> bool:
    return any(re.search("[\r\n]", str(cell)) for cell in row.cells)


def _all_have_width(rows: Sequence[NumberedRow], width: int) -> bool:
    """Whether every row below the titles has this many cells."""
    below_titles = itertools.dropwhile(lambda row: len(row.cells) < width, rows)
    return all(len(row.cells) == width for row in below_titles)


def _name_cells(path: Path, rows: list[NumberedRow], requested: Sequence[str]) -> Table:
    """Give each cell its column's name or, in a table with no header, its column's number."""
    if not rows:
        return Table([])
    notes = []
    header_index = find_header(path, rows, requested)
    if header_index is None:
        width = max(len(row.cells) for row in rows[:MAX_TITLE_ROWS])
        header: list[Cell] = ["" for _ in range(width)]
        body = rows
        notes.append(f"The first row of {path.name} is read as a sample, and not as a header.")
    else:
        header = rows[header_index].cells
        body = rows[header_index + 1 :]
        if header_index > 0:
            notes.append(f"Rows of {path.name} above its header are left out: {header_index}.")

    names = _column_names(path, header)
    named_rows = []
    for number, cells in body:
        if filled_cells(cells[len(names) :]):
            raise BadInput(
                f"{path}, row {number}: {len(cells)} cells under {len(names)} columns; "
                "a cell that holds the separator needs quotes, and a column needs a name"
            )
        # Files that were joined repeat their header. In a single column, that may be a text.
        repeats_header = len(header) > 1 and cells == header
        if not repeats_header:
            named_rows.append(Row(f"row {number}", dict(zip(names, cells, strict=False))))
    return Table(named_rows, notes)


def _column_names(path: Path, header: Sequence[Cell]) -> list[str]:
    names = [sheets.name_of(cell) or str(number) for number, cell in enumerate(header, 1)]
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise BadInput(f"{path} has two columns named {repeated[0]}; remove one")
    return names
