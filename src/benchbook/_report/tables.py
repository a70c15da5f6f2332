"""Render a table as text, Markdown or HTML, with readable units and no missing-value markers."""

import html
import numbers
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from benchbook._core.privacy import redacted
from benchbook._report import units

# Up to this many columns, a page has room for one of messages.
_NARROW = 5


def cell(row: Mapping[str, Any], column: str) -> str:
    """A row's figure as a table writes it, with its interval: ``1.52× (1.48× to 1.57×)``."""
    if column not in row:
        raise ValueError(f"there is no column {column!r}; choose from {list(row)}")
    ends = (row.get(end) for end in units.interval_columns(column))
    return " ".join(_spread(column, row[column], *ends)).strip()


def as_text(table: pd.DataFrame) -> str:
    """A message goes under its row, where it has the room."""
    columns = [
        [heading, *(f"{main} {extra}".strip() for main, extra in cells)]
        for heading, _, cells in _columns(table)
    ]
    apart = len(columns) > 1 and columns[-1][0] == "message"
    messages = ["", *columns.pop()[1:]] if apart else [""] * (len(table) + 1)
    widths = [max(map(len, column)) for column in columns]
    lines = []
    for row, message in zip(zip(*columns, strict=True), messages, strict=False):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        lines += [f"    {message}"] if message else []
    return "\n".join(lines)


def as_markdown(table: pd.DataFrame) -> str:
    columns = [
        [
            markdown(heading),
            "--:" if kind == "bb-number" else "---",
            *(markdown(f"{main} {extra}") for main, extra in cells),
        ]
        for heading, kind, cells in _columns(table)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def markdown(text: str) -> str:
    """One line that makes no markup, link or mention."""
    line = " ".join(redacted(text).split())
    special = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]|:(?=//)|(?<=www)\.|(?<=\d)[.)](?= )"
    text = re.sub(special, r"\\\g<0>", html.escape(line, quote=False))
    return re.sub(r"[@#](?=\w)", "\\g<0>\u2060", text)


def as_html(table: pd.DataFrame) -> str:
    """A phone shows few columns, so only the row's name comes before the figures.

    Settings before the candidate become headings of groups, and a status goes under the name.
    A message takes the place of the figures that its row lacks, or goes under them.
    """
    columns = _columns(table)
    messages = groups = [""] * len(table)
    if len(columns) > _NARROW and columns[-1][0] == "message":
        messages = [message for message, _ in columns.pop()[2]]
    headings = [heading for heading, _, _ in columns]
    start = headings.index("candidate") if "candidate" in headings else None
    if start is not None and not any(map(_is_measured, columns[:start])):
        keys, columns = columns[:start], columns[start:]
        groups = [
            ", ".join(f"{name}: {cells[row][0]}" for name, _, cells in keys if cells[row][0])
            for row in range(len(table))
        ]
        if headings[start + 1 : start + 2] == ["status"] and columns[2:]:
            for row, (status, _) in enumerate(columns.pop(1)[2]):
                name, status = columns[0][2][row][0], status * (status != "ok")
                columns[0][2][row] = (name, status) if name else (status, "")
    head = "".join(f'<th class="{kind}">{html.escape(name)}</th>' for name, kind, _ in columns)
    rows = ""
    for row, (group, message) in enumerate(zip(groups, messages, strict=True)):
        if group and (not row or group != groups[row - 1]):
            rows += f'<tr class="bb-group">{_across(group, len(columns))}</tr>'
        cells = [(kind, *column[row]) for _, kind, column in columns]
        while message and cells and not any(cells[-1][1:]):
            cells.pop()
        rows += "<tr>"
        for kind, main, extra in cells:
            small = f" <small>{html.escape(extra)}</small>" if extra else ""
            rows += f'<td class="{kind}">{html.escape(main)}{small}</td>'
        if message:
            if len(cells) > 1:
                rows, cells = f'{rows}</tr><tr class="bb-under">', []
            rows += _across(message, len(columns) - len(cells))
        rows += "</tr>"
    return (
        '<div class="bb-table tex2jax_ignore mathjax_ignore">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )


def _is_measured(column: tuple[str, str, list[tuple[str, str]]]) -> bool:
    return column[0] in ("status", "message") or any(interval for _, interval in column[2])


def _across(text: str, columns: int) -> str:
    return f'<td colspan="{columns}"><span>{html.escape(text)}</span></td>'


def _columns(table: pd.DataFrame) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """Each column's heading, kind and cells. An interval joins its value's cell."""
    table = table.rename(columns=str)
    intervals = {
        name: units.interval_columns(name)
        for name in table.columns
        if set(units.interval_columns(name)) <= set(table.columns)
    }
    joined = {name for pair in intervals.values() for name in pair}
    columns = []
    for name in table.columns:
        if name in joined or table[name].isna().all():
            continue
        ends = [table[end] for end in intervals.get(name, (name, name))]
        cells = [_spread(name, *values) for values in zip(table[name], *ends, strict=True)]
        kind = "bb-number" if pd.api.types.is_numeric_dtype(table[name]) else "bb-text"
        columns.append((units.heading(name), kind, cells))
    return columns


def _spread(column: str, value: Any, *ends: Any) -> tuple[str, str]:
    """A cell's text, and that of its interval if it has one."""
    if all(map(_is_number, (value, *ends))):
        return units.write_interval(column, value, *ends)
    return words(value, column), ""


def words(value: Any, column: str = "") -> str:
    """A cell's text, in the unit that its column's name implies."""
    if is_missing(value):
        return ""
    if _is_number(value):
        return units.write(column, value)
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return " ".join(text.split())


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not is_missing(value)


def is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))
