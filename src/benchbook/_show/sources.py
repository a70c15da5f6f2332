"""Read anything that benchbook saves, as studies with tables."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchbook._core import files
from benchbook._core.errors import BadInput
from benchbook._core.machine import Machine
from benchbook._core.privacy import redacted
from benchbook._core.records import SweepRecord, joint_digest, plain
from benchbook._core.site_records import SiteRecord, StudyRecord, TableRecord
from benchbook._measure.sweep.point import Outcome
from benchbook._measure.sweep.store import read_point
from benchbook._models.funnel.reader import Report, read_report
from benchbook._report import tables
from benchbook._report.result import _Result
from benchbook._report.results import Sweep, kinds, wrapped

RESULTS = "results.json"
_USUAL_NAMES = (RESULTS, "result.json")  # A site has the first, and a folder from tune the second.
MAX_SOURCES = 26  # Each goes by a letter.


@dataclass(frozen=True)
class Source:
    name: str
    studies: list[StudyRecord]
    #: If it is one result, with its samples.
    result: _Result | None = None


def read_all(
    paths: list[str], own: int = 0, encoding: str | None = None, sheet: str | None = None
) -> list[Source]:
    if len(paths) + own > MAX_SOURCES:
        raise BadInput(f"at most {MAX_SOURCES} sets of results can stand side by side")
    return [read(path, encoding, sheet) for path in paths]


def read(given: str, encoding: str | None = None, sheet: str | None = None) -> Source:
    """A site or its results, a saved result, tune's folder, a sweep's store or a report."""
    path = Path(given)
    shareable = Path(redacted(os.path.abspath(given)))
    name = shareable.name
    if not path.exists():
        hint = f"download its {RESULTS}" if "://" in given else "name a site or a results file"
        raise BadInput(f"there is no {given}; {hint}")
    if path.is_dir():
        within = [path / file for file in _USUAL_NAMES if (path / file).exists()]
        if not within:
            return _alone(name, _stored(path))
        path = within[0]
    elif path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        return Source(name, [_report(read_report(path, encoding, sheet))])
    elif name in _USUAL_NAMES and shareable.parent.name:
        name = f"{shareable.parent.name}/{name}"
    record: Any = files.read(path, kinds() | {"site": SiteRecord, "point": Outcome})
    if isinstance(record, SiteRecord):
        return Source(name, record.studies)
    return _alone(
        name, wrapped(SweepRecord([record.record]) if type(record) is Outcome else record)
    )


def tabulated(shown: _Result | pd.DataFrame) -> TableRecord:
    table = shown._shared() if isinstance(shown, _Result) else shown
    columns, rows = [*map(str, table)], table.itertuples(index=False, name=None)
    cells = [dict(zip(columns, map(_cell, row), strict=True)) for row in rows]
    keys = columns[: columns.index("candidate") + 1] if "candidate" in columns else columns[:1]
    if not isinstance(shown, _Result):
        return TableRecord(cells, keys)
    if isinstance(shown, Sweep):
        keys = [*dict.fromkeys([*shown._parameters(), *["candidate"] * ("candidate" in columns)])]
    model = next((record.model for record in shown._comparisons()), None)
    model = model and re.sub(r"(?<![^\s])(/|\w:\\)\S*[/\\]", "", model)  # No local folders.
    notes = [*shown._busy(), *shown._notes(), shown._caption()]
    threads = {c.threads for record in shown._comparisons() for c in record.candidates if c.threads}
    count = threads.pop() if len(threads) == 1 else None
    digest = joint_digest(dict.fromkeys(record.digest for record in shown._comparisons()))
    return TableRecord(cells, keys, model, notes, _inputs(shown), count, digest)


def _inputs(result: _Result) -> str | None:
    described = {record.inputs for record in result._comparisons()}
    return described.pop() if len(described) == 1 else None


def origin(results: list[_Result]) -> tuple[list[Machine], str | None]:
    """Their machines, and the latest date."""
    origins = [each for result in results for each in result._origins()]
    machines = {f"{machine.name} {machine}": machine for machine, _ in origins}
    return [*machines.values()], max((when for _, when in origins), default=None)


def _cell(value: Any) -> Any:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    value = plain(value)
    fits = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
    return value if fits else tables.words(value) or None


def _alone(name: str, result: _Result) -> Source:
    table, finding = tabulated(result), getattr(result, "summary", str)()
    study = StudyRecord("", table.model or "", finding, *origin([result]), [table])
    return Source(name, [study], result)


def _stored(folder: Path) -> Sweep:
    paths = [path for path in folder.glob("*.json") if re.fullmatch("[0-9a-f]{32}", path.stem)]
    if not paths:
        raise BadInput(
            f"{folder} has no {RESULTS} or result.json, and is no sweep's store; if it is a site, "
            "build it again "
            "with this version of benchbook"
        )
    points = [read_point(path).record for path in paths]
    return Sweep(SweepRecord(sorted(points, key=lambda p: (p.measured_at, str(p.point)))))


def _report(report: Report) -> StudyRecord:
    rows: list[dict[str, Any]] = []
    for number, name in enumerate(report.text["model_name"]):
        passed = [stage for stage, column in report.stages.items() if column[number]]
        rows.append({"model_name": name, "last_stage_passed": passed[-1] if passed else None})
        for device in report.latencies:
            times = report.latency(device, "total", number)
            for end, value in zip(("", "_low", "_high"), times, strict=False):
                rows[-1][f"{device}{end}_s"] = value / 1000
        errors = report.cell("compiler_error", number) or ""
        rows[-1]["message"] = errors.partition("\n")[0] or None
    counts = [f"{column.count(True):,} pass {stage}" for stage, column in report.stages.items()]
    finding = f"Of {len(rows):,} models, {', '.join(counts)}." if counts else ""
    names = ", ".join(sorted(filter(None, set(report.text.get("machine", ())))))
    notes = [f"Measured on {names}."] if names else []
    notes += [f"The times on {device} are estimates." for device in report.estimated]
    return StudyRecord("", "", finding, [], None, [TableRecord(rows, ["model_name"], None, notes)])
