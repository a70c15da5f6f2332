"""Render a table as text or HTML, with readable units and no missing-value markers."""

import html
import numbers
from collections.abc import Callable
from typing import Any

import pandas as pd

from benchbook._report import units

# Up to this many columns, a page has room for one of messages.
_NARROW = 5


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


def as_html(table: pd.DataFrame) -> str:
    """A row's message takes the place of the figures that it lacks, or goes under them."""
    columns = _columns(table)
    messages = [""] * len(table)
    if len(columns) > _NARROW and columns[-1][0] == "message":
        messages = [message for message, _ in columns.pop()[2]]
    head = "".join(f'<th class="{kind}">{html.escape(name)}</th>' for name, kind, _ in columns)
    rows = ""
    for row, message in enumerate(messages):
        cells = [(kind, *column[row]) for _, kind, column in columns]
        while message and cells and not cells[-1][1]:
            cells.pop()
        rows += "<tr>"
        for kind, main, extra in cells:
            small = f" <small>{html.escape(extra)}</small>" if extra else ""
            rows += f'<td class="{kind}">{html.escape(main)}{small}</td>'
        if message:
            if (room := len(columns) - len(cells)) < 3:
                rows, room = f'{rows}</tr><tr class="bb-under">', len(columns)
            rows += f'<td colspan="{room}">{html.escape(message)}</td>'
        rows += "</tr>"
    return (
        '<div class="bb-table tex2jax_ignore mathjax_ignore">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )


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
        write = _writer(name)
        ends = [table[end] for end in intervals.get(name, (name, name))]
        cells = []
        for value, low, high in zip(table[name], *ends, strict=True):
            spread = name in intervals and not _missing(low) and low != high
            cells.append(
                (_cell(value, write), f"({write(low)} to {write(high)})" if spread else "")
            )
        kind = "bb-number" if pd.api.types.is_numeric_dtype(table[name]) else "bb-text"
        columns.append((units.heading(name), kind, cells))
    return columns


def _writer(column: str) -> Callable[[Any], str]:
    if units.is_time(column):
        return units.duration
    if column.endswith("_bytes"):
        return units.memory
    if column.endswith("share"):
        return lambda value: f"{units.number(100 * value)}%"
    if column == "agreement":
        return units.percent
    if column.endswith("speedup"):
        return units.ratio
    return units.quantity


def _cell(value: Any, write: Callable[[Any], str]) -> str:
    if _missing(value):
        return ""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return write(value)
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return " ".join(text.split())


def _missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))
