"""``dashboard``: one self-contained page for a funnel report."""

import json
import os
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._models.funnel import changes
from benchbook._models.funnel.reader import Report, read_report
from benchbook._report.document import document

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("figures.js", "drawing.js", "charts.js", "lists.js", "dashboard.js")


def dashboard(
    report: str | os.PathLike[str],
    html: str | os.PathLike[str] | None = None,
    *,
    previous: str | os.PathLike[str] | None = None,
    baseline: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    """Write a report's page to ``html``, and return what ``benchbook dashboard --json`` prints.

    A report that cannot be read raises ValueError, with the row and column where there is one.
    """
    if html is not None:
        require_writable(html, report, previous)
    current = read_report(report, encoding, sheet)
    earlier = None if previous is None else read_report(previous, encoding, sheet)
    baseline = current.baseline(baseline)
    summary = current.summary(baseline)
    data = vars(current) | {"devices": current.devices(), "baseline": baseline, "previous": None}
    data["estimated"] = list(current.estimated)
    if earlier:
        models = changes.models(current, earlier)
        summary["changed"] = [
            {"model_name": model.name, "change": text} for model in models for text in model.changes
        ]
        kept = {name: getattr(earlier, name) for name in ("name", "text", "params", "stages")}
        data["previous"] = kept | {"models": models, "share": changes.SHARE}
    if html is not None:
        del data["intervals"]
        files.replace(html, _page(current, data).encode())
    return summary


def _page(report: Report, data: dict[str, Any]) -> str:
    # With no "<", nothing in a cell can end the script element or open a comment.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    body = (_ASSETS / "dashboard.html").read_text(encoding="utf-8")
    body += f'<script type="application/json" id="data">{encoded}</script>'
    return document(f"Export funnel: {report.name}", f"{body}<script>{script}</script>")
