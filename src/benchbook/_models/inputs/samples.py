"""Read the user's texts, or find their images, before any model is loaded."""

import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.inputs import text_table
from benchbook._models.inputs.arrays import MAX_SAMPLES, holds_arrays
from benchbook._models.inputs.processor import Samples
from benchbook._models.inputs.text_table import LABEL_COLUMN, PAIR_OF_COLUMNS, TEXT_COLUMNS, Table

MAX_IMAGES = 2000
_IMAGES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_JSON, _DELIMITED = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
#: The files whose texts lie in columns or fields.
TABLES = (*_JSON, *_DELIMITED, ".xlsx")


def read_samples(
    inputs: Any,
    column: str | Sequence[str] | None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Samples | None:
    """The texts or images that ``inputs`` holds. None for arrays, which a worker reads."""
    columns = [column] if isinstance(column, str) else list(column or ())
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    path = Path(inputs or "")
    arrays = inputs is None or holds_arrays(path)
    if arrays or path.is_dir() or path.suffix.lower() in _IMAGES:
        for option, given in (("--column", columns), ("--encoding", encoding), ("--sheet", sheet)):
            if given:
                raise BadInput(f"{option} needs --inputs to be a file of texts")
        return None if arrays else _images(path)
    if len(columns) > 2:
        raise BadInput("--column takes one name, or two for a pair of texts")
    asked = [sheets.name_of(name) for name in columns]
    return _texts(path, _read_table(path, asked, encoding, sheet), asked)


def _texts(path: Path, table: Table, asked: list[str]) -> Samples:
    rows, notes = table
    if len(rows) > MAX_SAMPLES:
        raise BadInput(f"{path} holds more than the limit of {MAX_SAMPLES:,} samples; keep a part")
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    chosen = _columns(path, table, names, asked) if rows else []
    items, places = [], []
    for place, cells in rows:
        values = [cells.get(name) for name in chosen]
        if any(isinstance(value, dict | list) for value in values):
            raise BadInput(f"{path}, {place}: {' or '.join(chosen)} is not text")
        item = tuple(map(_as_text, values))
        if all(item):
            items.append(item)
            places.append(place)
    if not items:
        raise BadInput(f"{path} holds no samples")
    if len(names) > 1:
        listed = " and ".join(name if name.isdecimal() else repr(name) for name in chosen)
        notes.append(f"The texts are from {'columns' if chosen[1:] else 'column'} {listed}.")
    if empty := len(rows) - len(items):
        notes.append(f"Rows of {path.name} with no text are left out: {empty}.")
    return Samples("text", items, places, notes)


def _as_text(cell: object) -> str:
    if cell is None:
        return ""
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    # No tokenizer takes half of a character, which JSON can hold.
    return text.replace("\r\n", "\n").strip().encode(errors="replace").decode()


def _images(top: Path) -> Samples:
    from PIL import Image

    def walk() -> Iterator[Path]:
        for folder, below, files in os.walk(top):
            below[:] = [name for name in below if name[0] != "." and name != "__MACOSX"]
            yield from (Path(folder, name) for name in files if name[0] != ".")

    found = (path for path in walk() if path.suffix.lower() in _IMAGES) if top.is_dir() else [top]
    paths = sorted(itertools.islice(found, MAX_IMAGES + 1))
    if len(paths) > MAX_IMAGES:
        raise BadInput(f"{top} holds more than the limit of {MAX_IMAGES:,} images; keep a part")
    if not paths:
        raise BadInput(f"{top} holds no samples: no image, .npz or .npy file, and no input_0.pb")
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path):
                pass
        except Exception as error:
            cause = str(error).partition(" '")[0]
            raise BadInput(
                f"{path} cannot be read as an image ({cause}); remove or convert it"
            ) from None
    places = [str(path.relative_to(top)) if top.is_dir() else path.name for path in paths]
    return Samples("image", [(str(path.absolute()),) for path in paths], places, [])


def _read_table(path: Path, asked: list[str], encoding: str | None, sheet: str | None) -> Table:
    content, suffix = sheets.content_of(path), path.suffix.lower()
    if sheets.is_workbook(content):
        return text_table.from_workbook(path, content, sheet, asked)
    sheets.refuse_sheet(path, sheet)
    text = sheets.decoded(path, content, encoding)
    lines = text_table.filled_lines(text)
    if suffix in _JSON:
        return Table(list(itertools.islice(_json_rows(path, text, lines), MAX_SAMPLES + 1)), [])
    # Spreadsheets save tab-separated tables as .txt.
    tabbed = len(lines) > 1 and all("\t" in line.strip() for _, line in lines)
    if suffix in _DELIMITED or tabbed:
        return text_table.from_delimited(path, text, asked)
    return Table([(f"line {number}", {"text": line}) for number, line in lines], [])


def _json_rows(
    path: Path, text: str, lines: list[tuple[int, str]]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The items of one JSON list, or of JSON Lines."""
    first = lines[0][1].strip() if lines else ""
    whole = first.startswith("[") and not (lines[1:] and first.endswith("]"))
    for number, line in [(1, text)] if whole else lines:
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            where = number + getattr(error, "lineno", 1) - 1
            raise BadInput(
                f"{path}, line {where} is not JSON: {getattr(error, 'msg', error)}"
            ) from None
        for count, item in enumerate(value if whole else [value], 1):
            if isinstance(item, list):
                item = {f"text{n}": part for n, part in enumerate(item, 1)}
            cells = item if isinstance(item, dict) else {"text": item}
            place = f"item {count}" if whole else f"line {number}"
            yield place, {sheets.name_of(name): cell for name, cell in cells.items()}


def _columns(path: Path, table: Table, names: list[str], asked: list[str]) -> list[str]:
    """The column of texts, or the two of a pair."""
    if unknown := [name for name in asked if name not in names]:
        raise BadInput(f"{path} has no column {unknown[0]!r}; choose from {', '.join(names)}")
    if asked:
        return asked

    def share_matching(name: str, pattern: str) -> float:
        cells = [row[name] for _, row in table.rows if row.get(name) not in (None, "")]
        matching = [cell for cell in cells if isinstance(cell, str) and re.search(pattern, cell)]
        return len(matching) / (len(cells) or 1)

    unlabelled = [name for name in names if not LABEL_COLUMN.fullmatch(name)]
    worded = [name for name in unlabelled if share_matching(name, r"[^\W\d_]") > 0.5]
    # Several words, or a script that is written without spaces.
    prose = [name for name in worded if share_matching(name, r"\S\s+\S|[\u0e00-\ud7ff]") > 0.3]
    prose = prose or worded
    orders = itertools.permutations(worded, 2)
    pairs = [list(pair) for pair in orders if PAIR_OF_COLUMNS.fullmatch(" ".join(pair))]
    usual = [[name] for name in names if name in TEXT_COLUMNS]
    choices = pairs or usual or [[name] for name in prose]
    if not choices:
        raise BadInput(
            f"{path} has no column of text, only {', '.join(names[:12])}; "
            "name one with --column, or save numbers with numpy.savez"
        )
    if len(choices) > 1:
        raise BadInput(
            f"{path} has text in the columns {', '.join(prose)}; "
            f"choose with --column {prose[0]}, or give it twice for a pair"
        )
    return choices[0]
