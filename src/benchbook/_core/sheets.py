"""Read a table as programs and spreadsheets save it, and refuse to guess what is ambiguous."""

import csv
import io
import itertools
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from benchbook._core import decimals
from benchbook._core.errors import BadInput

MAX_BYTES = 2**26
MAX_ROWS = 200_000
_MAX_UNPACKED_BYTES = 4 * MAX_BYTES
# A title may stand above the header, which is looked for in this many rows.
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURE = b"PK\x03\x04"

_MISSING = {"", "-", "–", "—"}
_NO_VALUE = _MISSING | {"n/a", "#n/a", "na", "nan", "null", "none"}
# Spreadsheets write booleans in the user's language.
_TRUE = ("true", "1", "1.0", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "0", "0.0", "no", "n", "falsch", "faux", "falso", "onwaar")
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# Programs put an apostrophe before text that a spreadsheet would take for a formula.
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@])")

Cell = str | float
#: A table's rows, each with its number in the file, from 1.
Rows = Iterator[tuple[int, list[Cell]]]
_Table = TypeVar("_Table")


class Sheet:
    """A table's cells by column. Names are in lower case, with underscores for spaces.

    ``usual_mark`` is the decimal mark to assume where no number in the table settles it, if any.
    A method's ``row`` counts the rows that hold something, from 0.
    """

    def __init__(
        self,
        path: object,
        names: list[str],
        rows: Iterable[tuple[int, list[Cell]]],
        usual_mark: str,
    ) -> None:
        self.names = [name for name in names if name]
        self._path = path
        self._header = names
        self._usual_mark = usual_mark
        self._marks: dict[str, str | None] = {}
        self._rows: list[list[Cell]] = []
        self._row_numbers: list[int] = []
        for number, row in rows:
            self._add_row(number, row)

    def __len__(self) -> int:
        return len(self._rows)

    def text(self, name: str) -> list[str | None]:
        """A column as texts, with None for a missing value."""
        return [_as_text(cell) for cell in self._column(name)]

    def flags(self, name: str, unset: Sequence[str] = ()) -> list[bool | None]:
        """A column as booleans, with None for a missing value or a word in ``unset``."""
        words = [text.lower() if text else "" for text in self.text(name)]
        for row, word in enumerate(words):
            if word not in _FLAGS and word not in _NO_VALUE and word not in unset:
                raise self.fault(row, name, "is neither TRUE nor FALSE")
        return [_FLAGS.get(word) for word in words]

    def numbers(self, name: str, whole: bool = False) -> list[float | None]:
        """A column as numbers, 0 or more. ``whole`` says that it holds counts."""
        column = self._column(name)
        # A spreadsheet that expects the other mark turns 1.234567 into 1.234.567.
        first_rows = decimals.marks_shown(column)
        if len(first_rows) > 1:
            first, second = sorted(first_rows.values())
            problem = f"has another decimal mark than row {self._row_numbers[first]}"
            raise self.fault(second, name, problem)
        return [self._as_number(cell, row, name, whole) for row, cell in enumerate(column)]

    def keep(self, wanted: Callable[[int], bool]) -> None:
        """Drop the rows that are not wanted."""
        kept = [row for row in range(len(self)) if wanted(row)]
        self._rows = [self._rows[row] for row in kept]
        self._row_numbers = [self._row_numbers[row] for row in kept]

    def filled(self, row: int) -> int:
        """How many of the row's cells hold something."""
        return sum(cell != "" for cell in self._rows[row])

    def fault(self, row: int, name: str, problem: str) -> BadInput:
        """The error for a problem with one cell, which it locates and quotes."""
        cell = str(self._column(name)[row])[:40]
        number = self._row_numbers[row]
        return BadInput(f"{self._path}, row {number}, column {name}: {cell!r} {problem}")

    def _add_row(self, number: int, row: list[Cell]) -> None:
        width = len(self._header)
        if any(cell != "" for cell in row[width:]):
            raise BadInput(
                f"{self._path}, row {number}: {len(row)} cells under {width} columns; "
                "a cell that holds the separator needs quotes"
            )
        is_blank = all(cell == "" for cell in row)
        # Files that were joined into one repeat their header.
        is_header = [name_of(cell) for cell in row[:3]] == self._header[:3]
        if is_blank or is_header:
            return
        if len(self._rows) == MAX_ROWS:
            raise BadInput(f"{self._path} has more than the limit of {MAX_ROWS:,} rows")
        self._rows.append(row)
        self._row_numbers.append(number)

    def _column(self, name: str) -> list[Cell]:
        """A column's cells. All are empty if the table has no such column."""
        if name not in self.names:
            return ["" for _ in self._rows]
        if self.names.count(name) > 1:
            raise BadInput(f"{self._path} has two columns named {name}; remove one")
        index = self._header.index(name)
        return [row[index] if index < len(row) else "" for row in self._rows]

    def _as_number(self, cell: Cell, row: int, name: str, whole: bool) -> float | None:
        if isinstance(cell, str) and cell.lower().lstrip("'") in _NO_VALUE:
            return None
        readings = decimals.readings(cell) if isinstance(cell, str) else {".": cell}
        values = sorted(set(readings.values()))
        if not values or not all(0 <= value < math.inf for value in values):
            raise self.fault(row, name, "is not a number, 0 or more")
        if len(values) == 1:
            return values[0]

        whole_values = [value for value in values if value.is_integer()]
        if whole and len(whole_values) == 1:
            return whole_values[0]
        mark = self._decimal_mark(name)
        if mark:
            return readings[mark]
        if self._usual_mark and self._usual_mark in str(cell):
            return readings[self._usual_mark]
        low, high = values
        raise self.fault(row, name, f"may be {low:g} or {high:g}; save it with one more decimal")

    def _decimal_mark(self, name: str) -> str | None:
        """The decimal mark that a column's other numbers show, or else the whole table's."""
        if name not in self._marks:
            all_cells = itertools.chain.from_iterable(self._rows)
            mark = decimals.only_mark(self._column(name)) or decimals.only_mark(all_cells)
            self._marks[name] = mark
        return self._marks[name]


def read_sheet(
    path: str | os.PathLike[str],
    required: Sequence[str],
    expected: str,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    """Read the CSV or xlsx table whose header has the ``required`` columns.

    If there is none, the error says what was ``expected``.
    """
    content = content_of(path)
    search = _HeaderSearch(required)
    if is_workbook(content):
        table = _table_in_workbook(path, workbook(path, content, sheet), search)
    else:
        refuse_sheet(path, sheet)
        table = _table_in_text(path, decoded(path, content, encoding), search)
    if table is None:
        contents = ", ".join(search.first_cells) or "no table"
        raise BadInput(f"{Path(path)}: {expected}, but it has {contents}")
    return table


def content_of(path: str | os.PathLike[str]) -> bytes:
    """The file's bytes, unless there are too many, or they are in Excel's old format."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if content.startswith(_XLS_SIGNATURE):
        raise BadInput(f"{path} is an old or encrypted Excel file; save it as .xlsx or .csv")
    return content


def is_workbook(content: bytes) -> bool:
    return content.startswith(_ZIP_SIGNATURE)


def decoded(path: object, content: bytes, encoding: str | None) -> str:
    """The file's text, without a byte order mark. It is UTF-8 unless the user names another."""
    encoding = encoding or "UTF-8"
    fix = "save it as UTF-8, or name its encoding, as with --encoding cp1252 or --encoding utf-16"
    try:
        text = content.decode(encoding)
    except LookupError:
        raise BadInput(f"there is no text encoding {encoding!r}; try cp1252 or utf-16") from None
    except UnicodeDecodeError as error:
        line = _line_count(content[: error.start].decode(encoding, "replace"))
        raise BadInput(f"{path}, line {line} is not {encoding} text; {fix}") from None
    except UnicodeError:  # Codecs that are not meant for files, such as idna, give no place.
        raise BadInput(f"{path} is not {encoding} text; {fix}") from None
    if "\0" in text:
        line = _line_count(text.partition("\0")[0])
        raise BadInput(f"{path}, line {line} is not text, as it has a zero byte; if it is, {fix}")
    return text.removeprefix("\ufeff")


def cells(path: object, text: str, separator: str, **dialect: Any) -> Rows:
    """The rows of a CSV text. After the last, it refuses a file that seems to be cut off."""
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect)
    widest = 0
    last_row: list[str] = []
    try:
        for number, row in enumerate(reader, 1):
            widest = max(widest, len(row))
            last_row = row
            yield number, [cell.strip() for cell in row]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}") from None

    if not last_row:
        return
    if 1 < len(last_row) < widest and not text.endswith(("\n", "\r")):
        raise BadInput(f"{path} is cut off in row {number}: {len(last_row)} of {widest} cells")
    has_unpaired_quote = text.count('"') % 2 == 1
    if has_unpaired_quote and last_row[-1].endswith("\n"):
        raise BadInput(f"{path}, row {number}: a quote is never closed")


def workbook(path: object, content: bytes, wanted: str | None) -> dict[str, Rows]:
    """The rows of the sheet that is wanted, or else of every visible sheet, by its title."""
    worksheets = {worksheet.title: worksheet for worksheet in _open_worksheets(path, content)}
    if wanted is None:
        titles = [title for title in worksheets if worksheets[title].sheet_state == "visible"]
    elif wanted in worksheets:
        titles = [wanted]
    else:
        raise BadInput(f"{path} has no sheet {wanted!r}; choose from {', '.join(worksheets)}")
    return {title: _worksheet_rows(path, worksheets[title]) for title in titles}


def only_sheet(path: object, tables: dict[str, _Table]) -> _Table:
    """The only table in a workbook. If several sheets have one, the user must choose."""
    if len(tables) > 1:
        titles = ", ".join(map(repr, tables))
        raise BadInput(f"{path} has the sheets {titles}; choose one with --sheet")
    return next(iter(tables.values()))


def refuse_sheet(path: object, sheet: str | None) -> None:
    """Refuse a sheet's name for a file that is not a workbook."""
    if sheet is not None:
        raise BadInput(f"--sheet is for an xlsx workbook, and {path} is not one")


def name_of(cell: Cell) -> str:
    """A header's cell as a column's name: ``Model Name`` is ``model_name``."""
    return re.sub(r"[\s-]+", "_", str(cell).strip().lower())


class _HeaderSearch:
    """Looks for a header with the required columns, and notes what it saw in its place."""

    def __init__(self, required: Sequence[str]) -> None:
        self._required = set(required)
        #: The start of the first row with several cells that was not the header.
        self.first_cells: list[str] = []

    def read_to_header(self, rows: Rows) -> list[str] | None:
        """The header's names, if there is one. The rows that are then left are those below it."""
        for _, row in itertools.islice(rows, _HEADER_SEARCH_ROWS):
            names = [name_of(cell) for cell in row]
            if self._required.issubset(names):
                return names
            if not self.first_cells and len(row) > 1:
                self.first_cells = [str(cell)[:30] for cell in row[:8]]
        return None


def _table_in_workbook(
    path: object, rows_by_title: dict[str, Rows], search: _HeaderSearch
) -> Sheet | None:
    tables = {}
    for title, rows in rows_by_title.items():
        names = search.read_to_header(rows)
        if names is not None:
            tables[title] = (names, rows)
    if not tables:
        return None
    names, rows = only_sheet(path, tables)
    return Sheet(path, names, rows, usual_mark="")


def _table_in_text(path: object, text: str, search: _HeaderSearch) -> Sheet | None:
    for separator in _SEPARATORS:
        rows = cells(path, text, separator)
        try:
            names = search.read_to_header(rows)
        except BadInput:
            continue  # Under the wrong separator, a sound file can look damaged.
        if names is not None:
            # Spreadsheets that write decimal commas do not separate with commas.
            usual_mark = "." if separator == "," else ""
            return Sheet(path, names, rows, usual_mark)
    return None


def _open_worksheets(path: object, content: bytes) -> list[Any]:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts) > _MAX_UNPACKED_BYTES:
            limit = f"{_MAX_UNPACKED_BYTES // 2**20} MiB"
            raise ValueError(f"it unpacks to more than the limit of {limit}")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:  # A damaged archive fails in many ways.
        raise BadInput(f"cannot read {path} as an xlsx workbook: {error}") from None
    return list(book.worksheets)


def _worksheet_rows(path: object, worksheet: Any) -> Rows:
    worksheet.reset_dimensions()  # Some programs record too small a range, which would cut rows.
    try:
        for number, row in enumerate(worksheet.iter_rows(values_only=True), 1):
            yield number, [_as_cell(value) for value in row]
    except Exception as error:  # A damaged archive fails in many ways.
        raise BadInput(f"{path} is a damaged workbook: {error}") from None


def _as_cell(value: object) -> Cell:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return str(value).strip()


def _as_text(cell: Cell) -> str | None:
    text = f"{cell:.15g}" if isinstance(cell, float) else cell
    if text in _MISSING:
        return None
    return _FORMULA_GUARD.sub("", text)


def _line_count(text: str) -> int:
    return len(re.split("\r\n|\r|\n", text))
