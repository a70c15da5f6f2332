"""``dashboard``: one self-contained page for a funnel report."""

import json
import os
from pathlib import Path
from typing import Any

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._models.funnel.changes import (
    CHANGE_WITHOUT_INTERVALS,
    ModelChanges,
    changes_by_model,
    changes_of_devices,
)
from benchbook._models.funnel.reader import Report, read_report
from benchbook._models.funnel.summary import choose_baseline, summarize
from benchbook._report.document import document

_ASSETS = Path(__file__).with_name("assets")
# They are joined into one script, in this order.
_SCRIPTS = (
    "figures.js",
    "drawing.js",
    "funnel.js",
    "model_charts.js",
    "speed_charts.js",
    "lists.js",
    "table.js",
    "dashboard.js",
)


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
    baseline = choose_baseline(current, baseline)

    summary = summarize(current, baseline)
    page_data = _page_data(current, baseline)
    if earlier:
        summary["changed"] = _changed(changes_by_model(current, earlier))
        summary["changed_devices"] = changes_of_devices(current, earlier)
        page_data["previous"] = _previous_page_data(current, earlier, summary["changed_devices"])
    if html is not None:
        page = _page(current.name, page_data)
        # The title has the file's name, whose bytes need not be UTF-8.
        files.replace(html, page.encode(errors="replace"))
    return summary


def _changed(models: list[ModelChanges]) -> list[dict[str, str | None]]:
    """The summary's list, with an item for each change."""
    changed = []
    for model in models:
        identity = {"model_name": model.name}
        if model.which:
            identity["which"] = model.which
        changed += [identity | {"change": change} for change in model.changes]
    return changed


def _page_data(report: Report, baseline: str | None) -> dict[str, Any]:
    """What the page's script knows as ``report``."""
    return {
        "text": report.text,
        "params": report.params,
        "chips": report.chips,
        "stages": report.stages,
        "latencies": report.latencies,
        "ratios": report.ratios,
        "estimated": list(report.estimated),
        "devices": report.devices(),
        "baseline": baseline,
        "previous": None,
    }


def _previous_page_data(
    report: Report, previous: Report, device_changes: dict[str, str]
) -> dict[str, Any]:
    """What the page's script knows as ``report.previous``."""
    # A device that came or went as a whole is said once, and not again for every model.
    models = changes_by_model(report, previous, ignored_devices=device_changes)
    return {
        "device_changes": list(device_changes.values()),
        "name": previous.name,
        "text": previous.text,
        "params": previous.params,
        "stages": previous.stages,
        "models": [model._asdict() for model in models],
        "change_without_intervals": CHANGE_WITHOUT_INTERVALS,
    }


def _page(report_name: str, page_data: dict[str, Any]) -> str:
    # With no "<", nothing in a cell can end the script element or open a comment.
    encoded = json.dumps(page_data, separators=(",", ":")).replace("<", "\\u003c")
    script = "".join(_asset(name) for name in _SCRIPTS)
    body = _asset("dashboard.html")
    body += f'<script type="application/json" id="data">{encoded}</script>'
    body += f"<script>{script}</script>"
    return document(f"Export funnel: {report_name}", body)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
