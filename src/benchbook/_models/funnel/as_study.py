"""Turn a funnel's report into a study, which ``benchbook show`` can set beside others."""

import os

from benchbook._core.records import Row
from benchbook._core.site_records import StudyRecord, TableRecord
from benchbook._models.funnel.reader import Report, read_report

_MS_PER_S = 1000


def read_as_study(
    path: str | os.PathLike[str], encoding: str | None, sheet: str | None
) -> StudyRecord:
    """Read a report as a study with one table, which has a row for each model."""
    report = read_report(path, encoding, sheet)
    model_count = len(report.text["model_name"])
    rows = [_model_row(report, index) for index in range(model_count)]
    table = TableRecord(rows, keys=["model_name"], notes=_notes(report))
    return StudyRecord(
        name="",
        title="",
        finding=_finding(report, model_count),
        machines=[],
        measured_at=None,
        tables=[table],
    )


def _model_row(report: Report, index: int) -> Row:
    passed = [stage for stage, column in report.stages.items() if column[index]]
    row: Row = {
        "model_name": report.text["model_name"][index],
        "last_stage_passed": passed[-1] if passed else None,
    }
    for device in report.latencies:
        columns = (f"{device}_s", f"{device}_low_s", f"{device}_high_s")
        # The report may lack the interval, or the latency too.
        latency_ms = report.latency(device, "total", index)
        for column, milliseconds in zip(columns, latency_ms, strict=False):
            row[column] = milliseconds / _MS_PER_S
    error = report.cell("compiler_error", index) or ""
    first_line = error.partition("\n")[0]
    row["message"] = first_line or None
    return row


def _finding(report: Report, model_count: int) -> str:
    if not report.stages:
        return ""
    counts = [f"{column.count(True):,} pass {stage}" for stage, column in report.stages.items()]
    return f"Of {model_count:,} models, {', '.join(counts)}."


def _notes(report: Report) -> list[str]:
    notes = []
    machines = {name for name in report.text.get("machine", []) if name}
    if machines:
        notes.append(f"Measured on {', '.join(sorted(machines))}.")
    for device in report.estimated:
        notes.append(f"The times on {device} are estimates.")
    return notes
