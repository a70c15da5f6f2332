"""Read numbers that are written with a decimal point or with a decimal comma."""

import re
from collections.abc import Iterable

# For each decimal mark, a number whose thousands may be grouped with the other mark.
_FORMATS = {
    ".": re.compile(r"[+-]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][+-]?\d+)?"),
}
_THOUSANDS_MARKS = {".": ",", ",": "."}
# A space or an apostrophe between thousands, which goes with either decimal mark.
_OTHER_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(\D|$))")


def readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that fits it. ``1,234`` has two."""
    text = _OTHER_GROUPING.sub("", text)
    values = {}
    for mark, pattern in _FORMATS.items():
        if pattern.fullmatch(text):
            ungrouped = text.replace(_THOUSANDS_MARKS[mark], "")
            values[mark] = float(ungrouped.replace(mark, "."))
    return values


def marks_shown(cells: Iterable[object]) -> dict[str, int]:
    """For each decimal mark, the index of the first cell that can be read with that mark only."""
    first_indices: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if not isinstance(cell, str):
            continue
        marks = list(readings(cell))
        if len(marks) == 1:
            first_indices.setdefault(marks[0], index)
    return first_indices


def only_mark(cells: Iterable[object]) -> str | None:
    """The cells' decimal mark, if some show it and none shows the other."""
    marks = list(marks_shown(cells))
    return marks[0] if len(marks) == 1 else None
