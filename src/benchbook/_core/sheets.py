"""Read a table as programs and spreadsheets save it, and refuse to guess what is ambiguous."""

import contextlib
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

from benchbook._core.errors import BadInput

MAX_BYTES, MAX_ROWS = 2**26, 200_000
_TITLE_ROWS = 50
_MISSING = {"", "-", "–", "—"}
_NO_VALUE = _MISSING | {"n/a", "#n/a", "na", "nan", "null", "none"}
# Spreadsheets write booleans in the user's language.
_TRUE = ("true", "1", "1.0", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "0", "0.0", "no", "n", "falsch", "faux", "falso", "onwaar")
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_FORMS = {
    ".": re.compile(r"[+-]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][+-]?\d+)?"),
}
_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}(\D|$))")  # noqa: RUF001

Cell = str | float
_T = TypeVar("_T")


class Sheet:
    """Cells by column. Names are in lower case, with underscores for spaces."""

    def __init__(
        self, path: object, names: list[str], rows: Iterable[tuple[int, list[Cell]]], usual: str
    ) -> None:
        self._path, self._usual = path, usual
        self.names = [name for name in names if name]
        self._marks: dict[str, str] = {}
        self._lines: list[int] = []
        self._rows: list[list[Cell]] = []
        self._places = {name: place for place, name in enumerate(names)}
        self._repeated = {name for name in self.names if names.count(name) > 1}
        for line, row in rows:
            if any(cell != "" for cell in row[len(names) :]):
                raise BadInput(
                    f"{path}, row {line}: {len(row)} cells under {len(names)} columns; "
                    "a cell that holds the separator needs quotes"
                )
            if any(cell != "" for cell in row) and list(map(name_of, row[:3])) != names[:3]:
                self._lines.append(line)
                self._rows.append(row)
            if len(self._rows) > MAX_ROWS:
                raise BadInput(f"{path} has more than the limit of {MAX_ROWS:,} rows")

    def __len__(self) -> int:
        return len(self._rows)

    def text(self, name: str) -> list[str | None]:
        texts = (f"{c:.15g}" if isinstance(c, float) else c for c in self._cells(name))
        # An apostrophe is how a writer keeps text from being taken for a formula.
        return [None if t in _MISSING else re.sub(r"^'(?=\s*[=+\-@])", "", t) for t in texts]

    def flags(self, name: str, unset: Sequence[str] = ()) -> list[bool | None]:
        words = [text.lower() if text else "" for text in self.text(name)]
        for row, word in enumerate(words):
            if word not in _FLAGS and word not in _NO_VALUE and word not in unset:
                raise self.fault(row, name, "is neither TRUE nor FALSE")
        return [_FLAGS.get(word) for word in words]

    def numbers(self, name: str, whole: bool = False) -> list[float | None]:
        # A spreadsheet that expects the other mark turns 1.234567 into 1.234.567.
        if len(examples := self._examples(self._cells(name))) > 1:
            first, second = sorted(examples.values())
            problem = f"has another decimal mark than row {self._lines[first]}"
            raise self.fault(second, name, problem)
        return [self._number(cell, row, name, whole) for row, cell in enumerate(self._cells(name))]

    def keep(self, wanted: Callable[[int], bool]) -> None:
        """Drop the rows whose numbers, from 0, are not wanted."""
        kept = [row for row in range(len(self)) if wanted(row)]
        self._rows, self._lines = [self._rows[n] for n in kept], [self._lines[n] for n in kept]

    def filled(self, row: int) -> int:
        return sum(cell != "" for cell in self._rows[row])

    def fault(self, row: int, name: str, problem: str) -> BadInput:
        cell = str(self._cells(name)[row])[:40]
        return BadInput(f"{self._path}, row {self._lines[row]}, column {name}: {cell!r} {problem}")

    def _cells(self, name: str) -> list[Cell]:
        if name in self._repeated:
            raise BadInput(f"{self._path} has two columns named {name}; remove one")
        place = self._places.get(name, math.inf)
        return [row[int(place)] if place < len(row) else "" for row in self._rows]

    def _number(self, cell: Cell, row: int, name: str, whole: bool) -> float | None:
        if isinstance(cell, str) and cell.lower().lstrip("'") in _NO_VALUE:
            return None
        readings = _readings(cell) if isinstance(cell, str) else {".": cell}
        if not readings or not all(0 <= value < math.inf for value in readings.values()):
            raise self.fault(row, name, "is not a number, 0 or more")
        if len(values := set(readings.values())) == 1:
            return values.pop()
        if whole and len(counts := [value for value in values if value.is_integer()]) == 1:
            return counts[0]
        if mark := self._mark(name) or self._mark("") or ("." in str(cell) and self._usual):
            return readings[mark]
        low, high = sorted(values)
        raise self.fault(row, name, f"may be {low:g} or {high:g}; save it with one more decimal")

    def _mark(self, name: str) -> str:
        """The decimal mark of a column, or of all, if the cells that have one reading agree."""
        if name not in self._marks:
            cells = self._cells(name) if name else [cell for row in self._rows for cell in row]
            marks = list(self._examples(cells))
            self._marks[name] = marks[0] if len(marks) == 1 else ""
        return self._marks[name]

    @staticmethod
    def _examples(cells: list[Cell]) -> dict[str, int]:
        """For each decimal mark, the first cell that can be read with that one only."""
        found: dict[str, int] = {}
        for place, cell in enumerate(cells):
            if isinstance(cell, str) and len(readings := _readings(cell)) == 1:
                found.setdefault(next(iter(readings)), place)
        return found


def read_sheet(
    path: str | os.PathLike[str],
    required: Sequence[str],
    expected: str,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    """Read the CSV or xlsx table whose header has the ``required`` columns."""
    content = content_of(path)
    if is_workbook(content):
        readings = workbook(path, content, sheet)
    else:
        refuse_sheet(path, sheet)
        text = decoded(path, content, encoding)
        readings = {separator: cells(path, text, separator) for separator in ",;\t|"}

    headers, seen = {}, list[str]()
    for key, rows in readings.items():
        # Under the wrong separator, a sound file can look damaged.
        with contextlib.suppress(*([] if is_workbook(content) else [BadInput])):
            for _, row in itertools.islice(rows, _TITLE_ROWS):
                names = list(map(name_of, row))
                if set(required) <= set(names):
                    headers[key] = names
                    break
                if not seen and len(names) > 1:
                    seen = [str(cell)[:30] for cell in row[:8]]
    if not headers:
        found = f"it has {', '.join(seen)}" if seen else "it has no table"
        raise BadInput(f"{Path(path)}: {expected}, but {found}")
    if is_workbook(content):
        return Sheet(path, *only_sheet(path, {k: (headers[k], readings[k]) for k in headers}), "")
    separator = next(iter(headers))
    usual_mark = "." if separator == "," else ""
    return Sheet(path, headers[separator], readings[separator], usual_mark)


Rows = Iterator[tuple[int, list[Cell]]]


def content_of(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{path} is an old or encrypted Excel file; save it as .xlsx or .csv")
    return content


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def decoded(path: object, content: bytes, encoding: str | None) -> str:
    """The file's text, without a byte order mark. It is UTF-8 unless the user names another."""
    encoding = encoding or "UTF-8"
    fix = "save it as UTF-8, or name its encoding, as with --encoding cp1252 or --encoding utf-16"
    try:
        text = content.decode(encoding)
    except LookupError:
        raise BadInput(f"there is no text encoding {encoding!r}; try cp1252 or utf-16") from None
    except UnicodeDecodeError as error:
        line = len(re.split("\r\n|\r|\n", content[: error.start].decode(encoding, "replace")))
        raise BadInput(f"{path}, line {line} is not {encoding} text; {fix}") from None
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise BadInput(f"{path}, line {line} is not text, as it has a zero byte; if it is, {fix}")
    return text.removeprefix("\ufeff")


def cells(path: object, text: str, separator: str, **dialect: Any) -> Rows:
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect)
    widest, row = 0, list[str]()
    try:
        for line, row in enumerate(reader, 1):
            widest = max(widest, len(row))
            yield line, [cell.strip() for cell in row]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}") from None
    if 1 < len(row) < widest and not text.endswith(("\n", "\r")):
        raise BadInput(f"{path} is cut off in row {line}: {len(row)} of {widest} cells")
    if "\n" in "".join(row[-1:]) and row[-1].endswith("\n") and text.count('"') % 2:
        raise BadInput(f"{path}, row {line}: a quote is never closed")


def workbook(path: object, content: bytes, wanted: str | None) -> dict[str, Rows]:
    """The rows of the sheet that is wanted, or else of every visible sheet, by its title."""
    import openpyxl

    def cell(value: object) -> Cell:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
        return "" if value is None else str(value).strip()

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some programs record too small a range, which would cut rows.
        try:
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                yield number, [cell(value) for value in row]
        except Exception as error:  # A damaged archive fails in many ways.
            raise BadInput(f"{path} is a damaged workbook: {error}") from None

    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > 4 * MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES // 2**18} MiB")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:
        raise BadInput(f"cannot read {path} as an xlsx workbook: {error}") from None
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is None:
        return {title: rows(s) for title, s in sheets.items() if s.sheet_state == "visible"}
    if wanted not in sheets:
        raise BadInput(f"{path} has no sheet {wanted!r}; choose from {', '.join(sheets)}")
    return {wanted: rows(sheets[wanted])}


def only_sheet(path: object, tables: dict[str, _T]) -> _T:
    """The table of the one sheet that has one. Among several, the user must choose."""
    if len(tables) > 1:
        titles = ", ".join(map(repr, tables))
        raise BadInput(f"{path} has the sheets {titles}; choose one with --sheet")
    return next(iter(tables.values()))


def refuse_sheet(path: object, sheet: str | None) -> None:
    if sheet is not None:
        raise BadInput(f"--sheet is for an xlsx workbook, and {path} is not one")


def name_of(cell: Cell) -> str:
    return re.sub(r"[\s-]+", "_", str(cell).strip().lower())


def _readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that fits it."""
    text = _GROUPING.sub("", text)
    return {
        mark: float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }
