"""Read the user's texts, or find their images, before any model is loaded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.inputs import text_table
from benchbook._models.inputs.arrays import MAX_SAMPLES, holds_arrays
from benchbook._models.inputs.image_files import IMAGE_SUFFIXES, find_images
from benchbook._models.inputs.processor import Samples
from benchbook._models.inputs.table_columns import choose_text_columns
from benchbook._models.inputs.text_table import Table

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
#: The suffixes of the files whose texts lie in columns or fields.
TABLE_SUFFIXES = (*_JSON_SUFFIXES, *_DELIMITED_SUFFIXES, ".xlsx")


def read_samples(
    inputs: str | os.PathLike[str] | None,
    column: str | Sequence[str] | None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Samples | None:
    """The texts or images that ``inputs`` holds. None for arrays, which a worker reads."""
    columns = [column] if isinstance(column, str) else list(column or ())
    text_options = {"--column": columns, "--encoding": encoding, "--sheet": sheet}
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    if inputs is None or holds_arrays(Path(inputs)):
        _refuse_any(text_options)
        return None

    path = Path(inputs)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        _refuse_any(text_options)
        return find_images(path)

    if len(columns) > 2:
        raise BadInput("--column takes one name, or two for a pair of texts")
    requested = [sheets.name_of(name) for name in columns]
    table = _read_table(path, requested, encoding, sheet)
    return _texts_in(path, table, requested)


def _refuse_any(text_options: Mapping[str, object]) -> None:
    given = [option for option, value in text_options.items() if value]
    if given:
        raise BadInput(f"{given[0]} needs --inputs to be a file of texts")


def _read_table(
    path: Path, requested: Sequence[str], encoding: str | None, sheet: str | None
) -> Table:
    content = sheets.content_of(path)
    if sheets.is_workbook(content):
        return text_table.from_workbook(path, content, sheet, requested)

    sheets.refuse_sheet(path, sheet)
    text = sheets.decoded(path, content, encoding)
    suffix = path.suffix.lower()
    if suffix in _JSON_SUFFIXES:
        return text_table.from_json(path, text)
    # Spreadsheets save tab-separated tables as .txt.
    if suffix in _DELIMITED_SUFFIXES or text_table.is_tab_separated(text):
        return text_table.from_delimited(path, text, requested)
    return text_table.from_lines(text)


def _texts_in(path: Path, table: Table, requested: Sequence[str]) -> Samples:
    """A sample from each row that has its text, or both texts of a pair."""
    if not table.rows:
        raise BadInput(f"{path} holds no samples")
    if len(table.rows) > MAX_SAMPLES:
        raise BadInput(f"{path} holds more than the limit of {MAX_SAMPLES:,} samples; keep a part")
    columns = table.columns()
    chosen = choose_text_columns(path, columns, requested)

    items = []
    places = []
    for row in table.rows:
        cells = [row.cells.get(name) for name in chosen]
        if any(isinstance(cell, dict | list) for cell in cells):
            raise BadInput(f"{path}, {row.place}: {' or '.join(chosen)} is not text")
        item = tuple(_as_text(cell) for cell in cells)
        if all(item):
            items.append(item)
            places.append(row.place)
    if not items:
        raise BadInput(f"{path} holds no samples")

    notes = list(table.notes)
    if len(columns) > 1:
        notes.append(_describe_choice(chosen))
    empty_count = len(table.rows) - len(items)
    if empty_count:
        notes.append(f"Rows of {path.name} with no text are left out: {empty_count}.")
    return Samples("text", items, places, notes)


def _describe_choice(chosen: Sequence[str]) -> str:
    noun = "columns" if len(chosen) > 1 else "column"
    listed = " and ".join(name if name.isdecimal() else repr(name) for name in chosen)
    return f"The texts are from {noun} {listed}."


def _as_text(cell: object) -> str:
    if cell is None:
        return ""
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    text = text.replace("\r\n", "\n").strip()
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    return text.encode(errors="replace").decode()
