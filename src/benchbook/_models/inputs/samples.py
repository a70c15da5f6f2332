"""Read the user's texts, or find their images, before any model is loaded."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.inputs import text_table
from benchbook._models.inputs.arrays import MAX_SAMPLES, holds_arrays
from benchbook._models.inputs.image_files import IMAGE_SUFFIXES, find_images
from benchbook._models.inputs.image_labels import labels_of_images
from benchbook._models.inputs.processor import Samples
from benchbook._models.inputs.table_columns import choose_text_columns
from benchbook._models.inputs.text_table import Table


def read_samples(
    inputs: str | os.PathLike[str] | None,
    column: str | Sequence[str] | None,
    encoding: str | None = None,
    sheet: str | None = None,
    labels: str | None = None,
) -> Samples | None:
    """The texts or images that ``inputs`` holds. None for arrays, which a worker reads.

    ``labels`` names the column of their true labels.
    """
    columns = [column] if isinstance(column, str) else list(column or ())
    text_options = {"--column": columns, "--encoding": encoding, "--sheet": sheet}
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    if inputs is None or holds_arrays(Path(inputs)):
        _refuse_any(text_options)
        return None

    path = Path(inputs)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        if labels is None:
            _refuse_any(text_options)
            return find_images(path)
        _refuse_any({"--column": columns, "--sheet": sheet})
        images = find_images(path)
        return replace(images, labels=labels_of_images(path, images, labels, encoding))

    if len(columns) > 2:
        raise BadInput("--column takes one name, or two for a pair of texts")
    requested = [sheets.name_of(name) for name in columns]
    label_column = None if labels is None else sheets.name_of(labels)
    all_named = [*requested, label_column] if label_column else requested
    table = text_table.read(path, all_named, encoding, sheet)
    return _texts_in(path, table, requested, label_column)


def _refuse_any(text_options: Mapping[str, object]) -> None:
    given = [option for option, value in text_options.items() if value]
    if given:
        raise BadInput(f"{given[0]} needs --inputs to be a file of texts")


def _texts_in(
    path: Path, table: Table, requested: Sequence[str], label_column: str | None
) -> Samples:
    """A sample from each row that has its text, or both texts of a pair."""
    if not table.rows:
        raise BadInput(f"{path} holds no samples")
    if len(table.rows) > MAX_SAMPLES:
        raise BadInput(f"{path} holds more than the limit of {MAX_SAMPLES:,} samples; keep a part")
    columns = table.columns()
    chosen = choose_text_columns(path, columns, requested, label_column)

    items = []
    kept_rows = []
    for row in table.rows:
        cells = [row.cells.get(name) for name in chosen]
        if any(isinstance(cell, dict | list) for cell in cells):
            raise BadInput(f"{path}, {row.place}: {' or '.join(chosen)} is not text")
        item = tuple(_as_text(cell) for cell in cells)
        if all(item):
            items.append(item)
            kept_rows.append(row)
    if not items:
        raise BadInput(f"{path} holds no samples")

    notes = list(table.notes)
    if len(columns) > 1:
        notes.append(_describe_choice(chosen))
    empty_count = len(table.rows) - len(items)
    if empty_count:
        notes.append(f"Rows of {path.name} with no text are left out: {empty_count}.")
    places = [row.place for row in kept_rows]
    labels = [row.cells.get(label_column) for row in kept_rows] if label_column else None
    return Samples("text", items, places, notes, labels)


def _describe_choice(chosen: Sequence[str]) -> str:
    names = [f"column number {name}" if name.isdecimal() else f"column {name!r}" for name in chosen]
    return f"The texts were read from {' and '.join(names)}."


def _as_text(cell: object) -> str:
    if cell is None:
        return ""
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    text = text.replace("\r\n", "\n").strip()
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    return text.encode(errors="replace").decode()
