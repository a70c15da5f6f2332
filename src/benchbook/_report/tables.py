"""Write a table as text, Markdown or HTML, with readable units and no missing-value markers."""

import html
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from benchbook._core.privacy import redacted
from benchbook._report import units

# Up to this many columns, a page has room for one of messages.
_MOST_COLUMNS_WITH_MESSAGES = 5
_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*\[\]|~$]                   # Markup wherever it stands.
    | (?<![^\W_])_ | _(?![^\W_])      # An underscore, unless it is inside a word.
    | ^[-+=\#]                        # The start of a list or a heading.
    | (?<=\d)[.)](?=[ ])              # The start of a numbered list.
    | :(?=//) | (?<=www)\.            # An address, which would become a link.
    """,
    re.VERBOSE,
)
_MENTION_SIGN = re.compile(r"[@#](?=\w)")
#: An invisible character. After ``@`` or ``#``, it keeps GitHub from making a mention.
WORD_JOINER = "\u2060"


class _Cell(NamedTuple):
    text: str
    #: What HTML shows in small letters, such as the value's interval.
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(frozen=True)
class _Column:
    heading: str
    is_numeric: bool
    cells: list[_Cell]

    @property
    def css_class(self) -> str:
        return "bb-number" if self.is_numeric else "bb-text"


def cell(row: Mapping[str, Any], column: str) -> str:
    """A row's figure as a table writes it, with its interval: ``1.52× (1.48× to 1.57×)``."""
    if column not in row:
        raise ValueError(f"there is no column {column!r}; choose from {list(row)}")
    low, high = units.interval_columns(column)
    return str(_written_cell(column, row[column], row.get(low), row.get(high)))


def words(value: Any, column: str = "") -> str:
    """A cell's text, in the unit that its column's name implies."""
    if is_missing(value):
        return ""
    if _is_number(value):
        return units.write(column, value)
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return " ".join(text.split())


def is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def as_text(table: pd.DataFrame) -> str:
    """The table in aligned columns. A message goes under its row, where it has the room."""
    columns = _written_columns(table)
    if not columns:
        return ""
    columns, messages = _split_off_messages(columns, len(table), most_columns=1)
    widths = []
    for column in columns:
        texts = [column.heading, *map(str, column.cells)]
        widths.append(max(len(text) for text in texts))

    lines = [_aligned_line([column.heading for column in columns], widths)]
    for row, message in enumerate(messages):
        lines.append(_aligned_line([str(column.cells[row]) for column in columns], widths))
        if message:
            lines.append(f"    {message}")
    return "\n".join(lines)


def as_markdown(table: pd.DataFrame) -> str:
    columns = _written_columns(table)
    if not columns:
        return ""
    headings = [markdown(column.heading) for column in columns]
    alignments = ["--:" if column.is_numeric else "---" for column in columns]
    lines = [headings, alignments]
    for row in range(len(table)):
        lines.append([markdown(str(column.cells[row])) for column in columns])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(text: str) -> str:
    """The text as one line of Markdown that makes no markup, link or mention."""
    line = " ".join(redacted(text).split())
    line = html.escape(line, quote=False)
    line = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", line)
    return _MENTION_SIGN.sub(rf"\g<0>{WORD_JOINER}", line)


def as_html(table: pd.DataFrame) -> str:
    """The table as HTML. A phone shows few columns, so only a row's name precedes its figures.

    Settings before the candidate become headings of groups, and a status goes under the name.
    A message takes the place of the figures that its row lacks, or goes under them.
    """
    row_count = len(table)
    columns = _written_columns(table)
    columns, messages = _split_off_messages(columns, row_count, _MOST_COLUMNS_WITH_MESSAGES)
    columns, groups = _split_off_settings(columns, row_count)
    columns = _with_status_under_name(columns)

    head = "".join(
        f'<th class="{column.css_class}">{html.escape(column.heading)}</th>' for column in columns
    )
    body = ""
    previous_group = ""
    for row, group in enumerate(groups):
        if group and group != previous_group:
            body += f'<tr class="bb-group">{_html_across(group, len(columns))}</tr>'
        previous_group = group
        body += _html_row(columns, row, messages[row])
    return (
        '<div class="bb-table tex2jax_ignore mathjax_ignore">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _written_columns(table: pd.DataFrame) -> list[_Column]:
    """The columns that have any value. An interval joins its value's cell."""
    table = table.rename(columns=str)
    intervals = {}
    for name in table.columns:
        low, high = units.interval_columns(name)
        if low in table and high in table:
            intervals[name] = (low, high)
    interval_ends = {end for ends in intervals.values() for end in ends}

    columns = []
    for name in table.columns:
        if name in interval_ends or table[name].isna().all():
            continue
        low, high = intervals.get(name, (name, name))
        figures = zip(table[name], table[low], table[high], strict=True)
        cells = [_written_cell(name, *figure) for figure in figures]
        is_numeric = pd.api.types.is_numeric_dtype(table[name])
        columns.append(_Column(units.heading(name), is_numeric, cells))
    return columns


def _written_cell(column: str, value: Any, low: Any, high: Any) -> _Cell:
    if _is_number(value) and _is_number(low) and _is_number(high):
        text, interval = units.write_interval(column, value, low, high)
        return _Cell(text, interval)
    return _Cell(words(value, column))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not is_missing(value)


def _split_off_messages(
    columns: list[_Column], row_count: int, most_columns: int
) -> tuple[list[_Column], list[str]]:
    """The other columns and each row's message, if the table has more than ``most_columns``."""
    if len(columns) > most_columns and columns[-1].heading == "message":
        return columns[:-1], [str(message) for message in columns[-1].cells]
    return columns, [""] * row_count


def _split_off_settings(columns: list[_Column], row_count: int) -> tuple[list[_Column], list[str]]:
    """The columns from the candidate's on, and each row's settings as its group's heading."""
    headings = [column.heading for column in columns]
    start = headings.index("candidate") if "candidate" in headings else 0
    if any(_is_measured(column) for column in columns[:start]):
        start = 0
    settings = columns[:start]
    groups = []
    for row in range(row_count):
        given = [column for column in settings if column.cells[row].text]
        groups.append(", ".join(f"{column.heading}: {column.cells[row]}" for column in given))
    return columns[start:], groups


def _is_measured(column: _Column) -> bool:
    has_intervals = any(written.detail for written in column.cells)
    return has_intervals or column.heading in ("status", "message")


def _with_status_under_name(columns: list[_Column]) -> list[_Column]:
    """Merge the columns of the candidate and its status, if they come first and others follow."""
    first_headings = [column.heading for column in columns[:2]]
    if first_headings != ["candidate", "status"] or len(columns) == 2:
        return columns
    names, statuses, *others = columns
    cells = []
    for name, status in zip(names.cells, statuses.cells, strict=True):
        problem = "" if status.text == "ok" else status.text
        cells.append(_Cell(name.text, problem) if name.text else _Cell(problem))
    return [replace(names, cells=cells), *others]


def _aligned_line(texts: list[str], widths: list[int]) -> str:
    padded = [text.ljust(width) for text, width in zip(texts, widths, strict=True)]
    return "  ".join(padded).rstrip()


def _html_row(columns: list[_Column], row: int, message: str) -> str:
    cells = [_html_cell(column, row) for column in columns]
    if not message:
        return f"<tr>{''.join(cells)}</tr>"
    filled = len(columns)
    while filled > 0 and not str(columns[filled - 1].cells[row]):
        filled -= 1
    start = "".join(cells[:filled])
    has_figures = filled > 1
    if has_figures:
        return f'<tr>{start}</tr><tr class="bb-under">{_html_across(message, len(columns))}</tr>'
    return f"<tr>{start}{_html_across(message, len(columns) - filled)}</tr>"


def _html_cell(column: _Column, row: int) -> str:
    text, detail = column.cells[row]
    small = f" <small>{html.escape(detail)}</small>" if detail else ""
    return f'<td class="{column.css_class}">{html.escape(text)}{small}</td>'


def _html_across(text: str, column_count: int) -> str:
    return f'<td colspan="{column_count}"><span>{html.escape(text)}</span></td>'
