"""``dashboard``: one self-contained page for a funnel report."""

import json
import os
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._funnel.reader import Report, read_report
from benchbook._report.document import document

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("figures.js", "drawing.js", "charts.js", "lists.js", "dashboard.js")


def dashboard(
    report: str | os.PathLike[str],
    html: str | os.PathLike[str] | None = None,
    *,
    previous: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
) -> dict[str, Any]:
    """Write a report's page to ``html``, and return what ``benchbook dashboard --json`` prints.

    A report that cannot be read raises ValueError, with the row and column where there is one.
    """
    if html is not None:
        require_writable(html, report, previous)
    current = read_report(report)
    earlier = None if previous is None else read_report(previous)
    baseline = current.baseline(baseline)
    if html is not None:
        files.replace(html, _page(current, earlier, baseline).encode())
    return current.summary(baseline)


def _page(report: Report, previous: Report | None, baseline: str | None) -> str:
    data = vars(report) | {"devices": report.devices(), "baseline": baseline, "previous": None}
    if previous:
        kept = {name: getattr(previous, name) for name in ("name", "text", "params", "stages")}
        data["previous"] = kept | {"match": _match(report, previous)}
    # With no "<", nothing in a cell can end the script element or open a comment.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    body = (_ASSETS / "dashboard.html").read_text(encoding="utf-8")
    body += f'<script type="application/json" id="data">{encoded}</script>'
    return document(f"Export funnel: {report.name}", f"{body}<script>{script}</script>")


def _match(report: Report, previous: Report) -> list[int | None]:
    """Each model's row in the previous report. A hash tells apart those that share a name."""
    found: list[int | None] = [None] * len(report.params)
    for wanted in (("model_name", "author", "hash"), ("model_name", "author"), ("model_name",)):
        names = [name for name in wanted if name in report.text and name in previous.text]
        taken, free = set(found), defaultdict[object, deque[int]](deque)
        for row, key in enumerate(zip(*(previous.text[name] for name in names), strict=True)):
            if row not in taken:
                free[key].append(row)
        for row, key in enumerate(zip(*(report.text[name] for name in names), strict=True)):
            if found[row] is None and free.get(key):
                found[row] = free[key].popleft()
    return found
