"""Choose the column of a table that holds its texts, or the two that hold a pair."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchbook._core.errors import BadInput

#: The columns that hold the texts unless the user names another.
TEXT_COLUMNS = ("text", "sentence")
# The columns that are never taken for the texts.
_LABEL_COLUMN = re.compile(
    r"(.*_)?(id|idx|index|label|class|category|sentiment|target|score|rating|date)s?"
)
# Two names, with a space between them, of columns that make a pair of texts.
_PAIR_OF_COLUMNS = re.compile(
    r"(query|question) (passage|document|doc|answer|context|text|sentence)"
    r"|premise hypothesis"
    r"|text text_pair"
    r"|(?P<stem>.+)[1a] (?P=stem)[2b]"
)
_LETTER = re.compile(r"[^\W\d_]")
# Several words, or a script that is written without spaces.
_PROSE = re.compile(r"\S\s+\S|[\u0e00-\ud7ff]")
_MIN_SHARE_WITH_LETTERS = 0.5
_MIN_SHARE_OF_PROSE = 0.3
_MAX_NAMES_LISTED = 12


def choose_text_columns(
    path: Path,
    columns: Mapping[str, Sequence[object]],
    requested: Sequence[str],
    label_column: str | None = None,
) -> list[str]:
    """The ``requested`` columns, else a known pair, else a usual name, else the only prose."""
    named = [*requested] if label_column is None else [*requested, label_column]
    unknown = [name for name in named if name not in columns]
    if unknown:
        raise BadInput(f"{path} has no column {unknown[0]!r}; choose from {', '.join(columns)}")
    if label_column in requested or list(columns) == [label_column]:
        raise BadInput(f"in {path}, the column {label_column!r} cannot hold both texts and labels")
    if requested:
        return list(requested)

    columns = {name: cells for name, cells in columns.items() if name != label_column}
    with_letters = [name for name, cells in columns.items() if _may_hold_texts(name, cells)]
    with_prose = [name for name in with_letters if _holds_prose(columns[name])] or with_letters
    usual = [name for name in columns if name in TEXT_COLUMNS]
    choices = _known_pairs(with_letters) or [[name] for name in usual or with_prose]
    if not choices:
        listed = ", ".join(list(columns)[:_MAX_NAMES_LISTED])
        raise BadInput(
            f"{path} has no column of text, only {listed}; "
            "name the one that holds the texts with --column"
        )
    if len(choices) > 1:
        suggested = with_prose if len(with_prose) > 1 else usual or with_letters
        raise BadInput(
            f"{path} has text in the columns {', '.join(suggested)}; "
            f"choose with --column {suggested[0]}, or give it twice for a pair"
        )
    return choices[0]


def _known_pairs(names: Sequence[str]) -> list[list[str]]:
    """The pairs such as query and passage, each in the order that a model takes them."""
    return [
        [first, second]
        for first, second in itertools.permutations(names, 2)
        if _PAIR_OF_COLUMNS.fullmatch(f"{first} {second}")
    ]


def _may_hold_texts(name: str, cells: Sequence[object]) -> bool:
    if _LABEL_COLUMN.fullmatch(name):
        return False
    return _share_matching(_LETTER, cells) > _MIN_SHARE_WITH_LETTERS


def _holds_prose(cells: Sequence[object]) -> bool:
    return _share_matching(_PROSE, cells) > _MIN_SHARE_OF_PROSE


def _share_matching(pattern: re.Pattern[str], cells: Sequence[object]) -> float:
    """The share of the filled cells that are strings in which the pattern occurs."""
    filled = [cell for cell in cells if cell not in (None, "")]
    matching = [cell for cell in filled if isinstance(cell, str) and pattern.search(cell)]
    return len(matching) / len(filled) if filled else 0.0
