"""Read the user's texts, or find their images, before any model is loaded."""

import contextlib
import itertools
import json
import os
import re
import statistics
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchbook._core.errors import BadInput
from benchbook._models.feeds import MAX_FEEDS, holds_arrays
from benchbook._models.processor import Samples
from benchbook._report import sheets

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
_TEXTS = ("text", "sentence")
_LABELS = re.compile(
    r"(.*_)?(id|idx|index|label|class|category|sentiment|target|score|rating|date)s?"
)
_SECONDS = "passage|document|doc|answer|context|text|sentence"
_PAIR = re.compile(
    rf"(query|question) ({_SECONDS})|premise hypothesis|text text_pair|(?P<x>.+)[1a] (?P=x)[2b]"
)

#: A row's place in its file, and its cells by column.
_Row = tuple[str, dict[str, Any]]


def read_samples(inputs: Any, column: str | Sequence[str] | None) -> Samples | None:
    """None where they are arrays, which the model's worker reads."""
    columns = [column] if isinstance(column, str) else list(column or ())
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    path = Path(inputs or "")
    pictures = path.is_dir() or path.suffix.lower() in _IMAGES
    if inputs is None or holds_arrays(path) or pictures:
        if columns:
            raise BadInput("--column needs --inputs to be a table or JSON Lines")
        return None if inputs is None or holds_arrays(path) else _images(path)
    if len(columns) > 2:
        raise BadInput("--column takes one name, or two for a pair of texts")
    rows = list(itertools.islice(_rows(path), MAX_FEEDS + 1))
    if len(rows) > MAX_FEEDS:
        raise BadInput(f"{path} holds more than the limit of {MAX_FEEDS:,} samples; keep a part")
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    chosen = _columns(path, rows, names, columns) if rows else []
    items, places = [], []
    for place, cells in rows:
        texts = [cells.get(name) for name in chosen]
        if any(isinstance(text, dict | list) for text in texts):
            raise BadInput(f"{path}, {place}: {' or '.join(chosen)} is not text")
        if all(item := tuple("" if text is None else _cleaned(text) for text in texts)):
            items.append(item)
            places.append(place)
    if not items:
        raise BadInput(f"{path} holds no samples")
    notes = [f"The texts are from {' and '.join(map(repr, chosen))}."] if names[1:] else []
    if left := len(rows) - len(items):
        notes.append(f"Rows of {path.name} with no text are left out: {left}.")
    return Samples("text", items, places, notes)


def _cleaned(text: object) -> str:
    """No tokenizer takes half of a character, which JSON can hold."""
    return str(text).replace("\r\n", "\n").strip().encode(errors="replace").decode()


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


def _rows(path: Path) -> Iterator[_Row]:
    content, suffix = sheets.content_of(path), path.suffix.lower()
    if sheets.is_workbook(content):
        yield from _table(path, next(sheets.workbook(path, content))[0])
        return
    if "\0" in (text := sheets.decoded(content)):
        raise BadInput(
            f"{path} is not text; give a .txt, .csv, .jsonl or .npz file, or a folder of images"
        )
    numbered = enumerate(re.split("\r\n|\r|\n", text), 1)
    lines = list(itertools.islice(((n, t) for n, t in numbered if t.strip()), 2 * MAX_FEEDS))
    if suffix in (".jsonl", ".ndjson", ".json"):
        yield from _json(path, text, lines)
    elif suffix in (".csv", ".tsv") or (lines[1:] and all("\t" in t.strip() for _, t in lines)):
        separator = _separator(path, text, lines)
        rows = (row for row in sheets.cells(path, text, separator, strict=True) if any(row[1]))
        try:
            parsed = list(itertools.islice(rows, 2 * MAX_FEEDS))
        except BadInput:
            if separator in ",;|":
                raise
            # Such files are often written with no quoting, so a quote is part of a text.
            parsed = [(n, [cell.strip() for cell in line.split(separator)]) for n, line in lines]
        yield from _table(path, iter(parsed))
    else:
        yield from ((f"line {number}", {"text": line}) for number, line in lines)


def _json(path: Path, text: str, lines: list[tuple[int, str]]) -> Iterator[_Row]:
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


def _separator(path: Path, text: str, lines: list[tuple[int, str]]) -> str:
    """The one that splits the most rows alike. A single column may hold any, with no quotes."""
    scores = {"\0": (False, 0.8)}
    for separator in (
        "\t;,|" if lines and sheets.name_of(lines[0][1].strip('"')) not in _TEXTS else ""
    ):
        rows = []
        with contextlib.suppress(BadInput):  # Under the wrong one, a sound file can look damaged.
            for _, row in itertools.islice(sheets.cells(path, text, separator), 200):
                rows += [row] if any(row) else []
        if wide := [row for row in rows if len(row) > 1]:
            names = list(map(sheets.name_of, wide[0]))
            known = any(name in _TEXTS or _LABELS.fullmatch(name) for name in names)
            known |= bool(_PAIR.fullmatch(" ".join(names)))
            usual = statistics.mode(map(len, wide))
            alike = sum(len(row) == usual for row in wide) / (len(rows) - rows.index(wide[0]))
            if rows.index(wide[0]) < 5:
                scores[separator] = (known and _is_header(wide[0]), alike)
    return max(scores, key=scores.__getitem__)


def _is_header(row: Sequence[sheets.Cell]) -> bool:
    names = (str(cell) for cell in row if cell != "")
    return all(re.fullmatch(r"(#|[^\W\d][\w.#()/:-]*( [\w#()/-]+){0,2})(?<![.])", n) for n in names)


def _table(path: Path, numbered: Iterator[tuple[int, list[sheets.Cell]]]) -> Iterator[_Row]:
    rows = ((n, row) for n, row in numbered if any(cell != "" for cell in row))
    first = list(itertools.islice(rows, 50))
    filled = [sum(cell != "" for cell in row) for _, row in first]
    if not first:
        return
    # Titles above a header fill one cell each.
    start = next((n for n, count in enumerate(filled[:5]) if count > 1), 0)
    start = start if filled[start] > 1 and _is_header(first[start][1]) and filled[0] == 1 else 0
    header = first[start][1]
    names = [sheets.name_of(cell) or str(n) for n, cell in enumerate(header, 1)]
    below = (row for _, row in first[start + 1 :] if row != header)
    repeats = any(a == b != "" for row in below for a, b in zip(header, row, strict=False))
    if repeats or not _is_header(header) or (len(header) == 1 and " " in str(header[0])):
        names, start, header = [str(n) for n in range(1, len(header) + 1)], -1, []
    for name in (name for name in names if names.count(name) > 1):
        raise BadInput(f"{path} has two columns named {name}; remove one")
    for number, row in itertools.chain(first[start + 1 :], rows):
        if any(cell != "" for cell in row[len(names) :]):
            raise BadInput(
                f"{path}, row {number}: {len(row)} cells under {len(names)} columns; "
                "a cell that holds the separator needs quotes"
            )
        if row != header:
            yield f"row {number}", dict(zip(names, row, strict=False))


def _columns(path: Path, rows: list[_Row], names: list[str], asked: list[str]) -> list[str]:
    def share(name: str, pattern: str) -> float:
        cells = [cell for _, row in rows if (cell := row.get(name)) not in (None, "")]
        return sum(isinstance(c, str) and bool(re.search(pattern, c)) for c in cells) / (
            len(cells) or 1
        )

    for name in (name for name in asked if sheets.name_of(name) not in names):
        raise BadInput(f"{path} has no column {name!r}; choose from {', '.join(names)}")
    if asked:
        return list(map(sheets.name_of, asked))
    worded = [n for n in names if share(n, r"[^\W\d_]") > 0.5 and not _LABELS.fullmatch(n)]
    # Several words, or a script that is written without spaces.
    prose = [n for n in worded if share(n, r"\S\s+\S|[\u0e00-\ud7ff]") > 0.3] or worded
    pairs = [[a, b] for a, b in itertools.permutations(worded, 2) if _PAIR.fullmatch(f"{a} {b}")]
    for choices in (pairs, [[n] for n in names if n in _TEXTS], [[n] for n in prose]):
        if len(choices) == 1:
            return choices[0]
        if choices:
            break
    if not prose:
        raise BadInput(
            f"{path} has no column of text, only {', '.join(names[:12])}; "
            "name one with --column, or save numbers with numpy.savez"
        )
    raise BadInput(
        f"{path} has text in the columns {', '.join(prose)}; "
        f"choose with --column {prose[0]}, or give it twice for a pair"
    )
