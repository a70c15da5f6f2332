"""Read a funnel report, ours or MLAgility's in any of its layouts."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from benchbook._core.errors import BadInput
from benchbook._core.sheets import Sheet, read_sheet
from benchbook._models.funnel.columns import NOT_REACHED, REPORT_VERSION, STAGES

#: A column of positive figures, with None for each model that lacks one.
Numbers = list[float | None]

_EXPECTED = (
    "a funnel report has the column model_name, with stages such as onnx_exported and assembles, "
    "or latencies such as x86_latency"
)
_TEXT_COLUMNS = (
    "model_name",
    "author",
    "task",
    "hash",
    "compiler_error",
    "timing_error",
    "target",
    "machine",
)
# What MLAgility's older layouts call some of the stages, and what their devices are called now.
_OLD_STAGES = {
    "onnx_exported": "base_onnx",
    "onnx_optimized": "optimized_onnx",
    "onnx_converted": "fp16_onnx",
}
_OLD_DEVICES = {"tsp": "groq", "gpu": "nvidia"}
_LATENCY = re.compile(
    r"(?P<device>.+?)(_estimated)?(?P<kind>_e2e|_compute)?(_estimated)?_latency(_\(ms\))?"
)
# Groq's speed-up over NVIDIA, which is all that the oldest layout has.
_RATIOS = {
    "total": ("groq_nvidia_e2e_ratio", "groq_nvidia_ratio", "tsp_gpu_e2e_ratio"),
    "compute": ("groq_nvidia_compute_ratio", "tsp_gpu_compute_ratio"),
}
_NAME_OF_A_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|median):?", re.IGNORECASE)
# Within these, the ratio of any two figures is a finite number.
_SMALLEST_FIGURE = 1e-100
_LARGEST_FIGURE = 1e100


@dataclass(frozen=True)
class Report:
    """A report's columns, each with a value for each model.

    The kind of a latency or a ratio is "total", which is with I/O, or "compute".
    """

    #: The file's name.
    name: str
    #: The columns of text that the report has, by name.
    text: dict[str, list[str | None]]
    params: Numbers
    chips: Numbers
    #: Whether each model passes, for the stages that the report has.
    stages: dict[str, list[bool | None]]
    #: In ms, by device and then by kind.
    latencies: dict[str, dict[str, Numbers]]
    #: Groq's speed-up over NVIDIA, by kind.
    ratios: dict[str, Numbers]
    #: For each device with estimates in place of measurements, the kinds of latency that are such.
    estimated: dict[str, list[str]]
    #: The low and the high ends of the latencies' intervals, by device and kind.
    intervals: dict[tuple[str, str], tuple[Numbers, Numbers]]

    @property
    def row_count(self) -> int:
        return len(self.params)

    def cell(self, column: str, row: int) -> str | None:
        """A cell of text, or None if it is empty or the report lacks the column."""
        return self.text[column][row] if column in self.text else None

    def latency(self, device: str, kind: str, row: int) -> tuple[float, ...]:
        """A latency in ms and then the ends of its interval, as far as the report has them."""
        column = self.latencies.get(device, {}).get(kind)
        value = column[row] if column else None
        if not value:
            return ()
        lows, highs = self.intervals[device, kind]
        low = lows[row]
        high = highs[row]
        if low and high:
            return value, low, high
        return (value,)

    def devices(self) -> list[str]:
        """The devices for which the report has any figure."""
        devices = list(self.latencies)
        if self.ratios:
            devices += [device for device in ("groq", "nvidia") if device not in devices]
        return devices

    def has_namesake(self, row: int) -> bool:
        """Whether another row has the same name and author."""
        return self._name_counts[self._name_and_author(row)] > 1

    @cached_property
    def _name_counts(self) -> Counter[tuple[str | None, str | None]]:
        return Counter(self._name_and_author(row) for row in range(self.row_count))

    def _name_and_author(self, row: int) -> tuple[str | None, str | None]:
        return self.cell("model_name", row), self.cell("author", row)


class _LatencyColumn(NamedTuple):
    device: str
    kind: str
    is_estimate: bool
    values: Numbers
    interval: tuple[Numbers, Numbers]


def read_report(
    path: str | os.PathLike[str], encoding: str | None = None, sheet_name: str | None = None
) -> Report:
    """Read a CSV or xlsx report, or raise ``BadInput`` with what is wrong and where."""
    sheet = read_sheet(path, ["model_name"], _EXPECTED, encoding, sheet_name)
    _drop_rows_of_no_model(sheet)
    version = max(filter(None, sheet.numbers("format_version")), default=0)
    if version > REPORT_VERSION:
        raise BadInput(f"{path} has format version {version:g}; upgrade benchbook to read it")

    stages = _stages(sheet)
    ratios = _ratios(sheet)
    has_latencies = any(_LATENCY.fullmatch(name) for name in sheet.names)
    if not (stages or ratios or has_latencies):
        raise BadInput(f"{path}: {_EXPECTED}, but it has {', '.join(sheet.names[:8])}")

    latencies: dict[str, dict[str, Numbers]] = {}
    estimated: dict[str, list[str]] = {}
    intervals = {}
    for column in _latency_columns(sheet):
        latencies.setdefault(column.device, {})[column.kind] = column.values
        intervals[column.device, column.kind] = column.interval
        if column.is_estimate:
            estimated.setdefault(column.device, []).append(column.kind)

    text_columns = [*_TEXT_COLUMNS, *(f"{device}_precision" for device in latencies)]
    return Report(
        name=os.path.basename(path),
        text={name: sheet.text(name) for name in text_columns if name in sheet.names},
        params=_figures(sheet, "params", whole=True),
        chips=_figures(sheet, "groq_chips_used", "chips_used", whole=True),
        stages=stages,
        latencies=latencies,
        ratios=ratios,
        estimated=estimated,
        intervals=intervals,
    )


def present_device_name(name: str) -> str:
    """The name that a device has now, given the one that it has in any layout."""
    return _OLD_DEVICES.get(name, name)


def _drop_rows_of_no_model(sheet: Sheet) -> None:
    """People add units, totals and remarks to a sheet. None of those has a stage's result."""
    model_names = sheet.text("model_name")
    stage_names = [name for name in (*STAGES, *_OLD_STAGES.values()) if name in sheet.names]
    stage_columns = [sheet.text(name) for name in stage_names]

    def is_model(row: int) -> bool:
        name = model_names[row]
        if not name:
            return any(column[row] for column in stage_columns)
        if _NAME_OF_A_TOTAL.fullmatch(name):  # A total has counts, where a model has results.
            results = [(column[row] or "").lower() for column in stage_columns]
            return "true" in results or "false" in results
        stands_alone = sheet.filled(row) <= 1 and len(sheet.names) >= 3
        is_remark = stands_alone and re.search(r"[\s`#]", name)
        return not is_remark

    sheet.keep(is_model)


def _stages(sheet: Sheet) -> dict[str, list[bool | None]]:
    stages = {}
    for stage in STAGES:
        name = stage if stage in sheet.names else _OLD_STAGES.get(stage, stage)
        if name in sheet.names:
            stages[stage] = sheet.flags(name, [NOT_REACHED])
    return stages


def _ratios(sheet: Sheet) -> dict[str, Numbers]:
    columns = {kind: _figures(sheet, *names) for kind, names in _RATIOS.items()}
    return {kind: column for kind, column in columns.items() if any(column)}


def _latency_columns(sheet: Sheet) -> list[_LatencyColumn]:
    """One column for each device and kind that has figures, in the order of the devices' names.

    A measured column wins over an estimated one. The two are never mixed.
    """
    columns: dict[tuple[str, str], _LatencyColumn] = {}
    measured_first = sorted(sheet.names, key=_is_estimate)
    for name in measured_first:
        parts = _LATENCY.fullmatch(name)
        if not parts:
            continue
        device = present_device_name(parts["device"])
        kind = "compute" if parts["kind"] == "_compute" else "total"
        values = _figures(sheet, name)
        if any(values) and (device, kind) not in columns:
            interval = (_figures(sheet, f"{name}_low"), _figures(sheet, f"{name}_high"))
            columns[device, kind] = _LatencyColumn(
                device, kind, is_estimate=_is_estimate(name), values=values, interval=interval
            )
    return sorted(columns.values(), key=lambda column: column.device)


def _is_estimate(column_name: str) -> bool:
    return "_estimated" in column_name


def _figures(sheet: Sheet, *names: str, whole: bool = False) -> Numbers:
    """The first of these columns that the sheet has, or else a column with no figures."""
    name = next((name for name in names if name in sheet.names), None)
    if name is None:
        return [None for _ in range(len(sheet))]
    # Zero is how some tools write a figure that they lack.
    figures = [value or None for value in sheet.numbers(name, whole)]
    for row, figure in enumerate(figures):
        if figure and not _SMALLEST_FIGURE <= figure <= _LARGEST_FIGURE:
            raise sheet.fault(
                row, name, "is too large or too small to be real; correct or clear it"
            )
    return figures
