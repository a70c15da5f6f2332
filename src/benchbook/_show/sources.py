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
from benchbook._core.plain_values import plain
from benchbook._core.privacy import redacted
from benchbook._core.records import ComparisonRecord, Row, SweepRecord, joint_digest
from benchbook._core.site_records import SiteRecord, StudyRecord, TableRecord
from benchbook._measure.sweep.point import Outcome
from benchbook._measure.sweep.store import read_point
from benchbook._report import kinds, tables
from benchbook._report.result import _Result
from benchbook._report.results import Sweep

RESULTS = "results.json"
_USUAL_NAMES = (RESULTS, "result.json")  # A site has the first, and a folder from tune the second.
MAX_SOURCES = 26  # Each goes by a letter.
_SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_STORED_POINT_NAME = re.compile("[0-9a-f]{32}")
# The folders of an absolute path, on any system, at the start of a word.
_LOCAL_FOLDERS = re.compile(r"(?<![^\s])(/|\w:\\)\S*[/\\]")


@dataclass(frozen=True)
class ResultSource:
    """What one path on the command line holds."""

    name: str
    studies: list[StudyRecord]
    #: The whole result, with its samples, if the path holds just one.
    result: _Result | None = None


def read_all(
    paths: list[str], own: int = 0, encoding: str | None = None, sheet: str | None = None
) -> list[ResultSource]:
    """Read each path. ``own`` counts the sources that the caller will set beside these."""
    if len(paths) + own > MAX_SOURCES:
        raise BadInput(f"at most {MAX_SOURCES} sets of results can stand side by side")
    return [read(path, encoding, sheet) for path in paths]


def read(given: str, encoding: str | None = None, sheet: str | None = None) -> ResultSource:
    """Read a site or its results, a saved result, tune's folder, a sweep's store or a report."""
    path = Path(given)
    if not path.exists():
        hint = f"download its {RESULTS}" if "://" in given else "name a site or a results file"
        raise BadInput(f"there is no {given}; {hint}")
    name = _source_name(path)
    if path.is_dir():
        for file_name in _USUAL_NAMES:
            if (path / file_name).exists():
                return _read_json(name, path / file_name)
        return _source_of_result(name, _read_store(path))
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        read_report = kinds.imported(kinds.FUNNEL_REPORT_READER)
        return ResultSource(name, [read_report(path, encoding, sheet)])
    return _read_json(name, path)


def as_table_record(shown: _Result | pd.DataFrame) -> TableRecord:
    """The record of a result's table or of a DataFrame, as a site's ``results.json`` keeps it."""
    if isinstance(shown, pd.DataFrame):
        return TableRecord(_plain_rows(shown), _key_columns(shown))
    table = shown._shared()
    keys = _key_columns(table)
    if isinstance(shown, Sweep):
        keys = shown._parameters()
        if "candidate" in table and "candidate" not in keys:
            keys.append("candidate")
    comparisons = shown._comparisons()
    digests = dict.fromkeys(comparison.digest for comparison in comparisons)
    return TableRecord(
        _plain_rows(table),
        keys,
        model=_model_name(comparisons),
        notes=[*shown._busy(), *shown._notes(), shown._caption()],
        inputs=_common_inputs(comparisons),
        threads=_common_threads(comparisons),
        digest=joint_digest(digests),
    )


def origin(results: list[_Result]) -> tuple[list[Machine], str | None]:
    """The machines that the results were measured on, and the date of the latest measurement."""
    machines = {}
    dates = []
    for result in results:
        for machine, measured_at in result._origins():
            machines[machine.name, str(machine)] = machine
            dates.append(measured_at)
    return list(machines.values()), max(dates, default=None)


def _source_name(path: Path) -> str:
    """A name to show to others. A file with one of the usual names goes by its folder's too."""
    shareable = Path(redacted(os.path.abspath(path)))
    folder_name = shareable.parent.name
    if shareable.name in _USUAL_NAMES and folder_name and not path.is_dir():
        return f"{folder_name}/{shareable.name}"
    return shareable.name


def _read_json(name: str, path: Path) -> ResultSource:
    record_types = kinds.record_types() | {"site": SiteRecord, "point": Outcome}
    record: object = files.read(path, record_types)
    if isinstance(record, SiteRecord):
        return ResultSource(name, record.studies)
    if isinstance(record, Outcome):
        record = SweepRecord([record.record])
    return _source_of_result(name, kinds.as_result(record))


def _read_store(folder: Path) -> Sweep:
    paths = [path for path in folder.glob("*.json") if _STORED_POINT_NAME.fullmatch(path.stem)]
    if not paths:
        raise BadInput(
            f"{folder} has no {RESULTS} or result.json, and is no sweep's store; if it is a site, "
            "build it again with this version of benchbook"
        )
    points = [read_point(path).record for path in paths]
    points.sort(key=lambda point: (point.measured_at, str(point.point)))
    return Sweep(SweepRecord(points))


def _source_of_result(name: str, result: _Result) -> ResultSource:
    """A result that was saved alone becomes a study with no name."""
    table = as_table_record(result)
    machines, measured_at = origin([result])
    study = StudyRecord(
        name="",
        title=table.model or "",
        finding=result.summary() if hasattr(result, "summary") else "",
        machines=machines,
        measured_at=measured_at,
        tables=[table],
    )
    return ResultSource(name, [study], result)


def _key_columns(table: pd.DataFrame) -> list[str]:
    """The columns that name a row: all up to the candidate's, or else the first."""
    columns = [str(name) for name in table]
    if "candidate" not in columns:
        return columns[:1]
    return columns[: columns.index("candidate") + 1]


def _plain_rows(table: pd.DataFrame) -> list[Row]:
    columns = [str(name) for name in table]
    rows = []
    for values in table.itertuples(index=False, name=None):
        cells = [_plain_cell(value) for value in values]
        rows.append(dict(zip(columns, cells, strict=True)))
    return rows


def _plain_cell(value: Any) -> float | int | str | None:
    """A number that fits in 64 bits stays a number, and anything else becomes text or None."""
    if tables.is_missing(value):
        return None
    cell = plain(value)
    if isinstance(cell, float):
        return cell
    if isinstance(cell, int) and abs(cell) < 2**63:
        return cell
    return tables.words(cell) or None


def _model_name(comparisons: list[ComparisonRecord]) -> str | None:
    """The model's name without its local folders, which differ from machine to machine."""
    if not comparisons or comparisons[0].model is None:
        return None
    return _LOCAL_FOLDERS.sub("", comparisons[0].model)


def _common_inputs(comparisons: list[ComparisonRecord]) -> str | None:
    inputs = {comparison.inputs for comparison in comparisons}
    return inputs.pop() if len(inputs) == 1 else None


def _common_threads(comparisons: list[ComparisonRecord]) -> int | None:
    counts: set[int] = set()
    for comparison in comparisons:
        counts |= {candidate.threads for candidate in comparison.candidates if candidate.threads}
    return counts.pop() if len(counts) == 1 else None
