"""Read a funnel report, ours or MLAgility's in any of its layouts, and total it."""

import os
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from benchbook._core.errors import BadInput
from benchbook._core.sheets import Sheet, read_sheet
from benchbook._models.funnel.columns import NOT_REACHED, REPORT_VERSION, STAGES

Numbers = list[float | None]

_EXPECTED = (
    "a funnel report has the column model_name, with stages such as onnx_exported and assembles, "
    "or latencies such as x86_latency"
)
_OLD_STAGES = {
    "onnx_exported": "base_onnx",
    "onnx_optimized": "optimized_onnx",
    "onnx_converted": "fp16_onnx",
}
_OLD_DEVICES = {"tsp": "groq", "gpu": "nvidia"}
_LATENCY = re.compile(r"(.+?)(_estimated)?(_e2e|_compute)?(_estimated)?_latency(_\(ms\))?")
# Groq's speed-up over NVIDIA, which is all that the oldest layout has.
_RATIOS = {
    "total": ("groq_nvidia_e2e_ratio", "groq_nvidia_ratio", "tsp_gpu_e2e_ratio"),
    "compute": ("groq_nvidia_compute_ratio", "tsp_gpu_compute_ratio"),
}
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|median):?", re.IGNORECASE)
_BASELINES = ("x86", "arm", "cpu", "nvidia")


@dataclass(frozen=True)
class Report:
    """Columns with a value for each model. Latencies are by device, then "total" or "compute"."""

    name: str
    text: dict[str, list[str | None]]
    params: Numbers
    chips: Numbers
    stages: dict[str, list[bool | None]]
    latencies: dict[str, dict[str, Numbers]]
    ratios: dict[str, Numbers]
    #: For each device with estimates in place of measurements, the kinds of latency that are such.
    estimated: dict[str, list[str]]
    #: The two ends of each latency's interval.
    intervals: dict[str, dict[str, list[Numbers]]]

    def cell(self, column: str, row: int) -> str | None:
        return self.text[column][row] if column in self.text else None

    def has_namesake(self, row: int) -> bool:
        """Whether another row has the same name and author."""
        return self._name_counts[self.cell("model_name", row), self.cell("author", row)] > 1

    @cached_property
    def _name_counts(self) -> Counter[tuple[str | None, str | None]]:
        rows = range(len(self.params))
        return Counter((self.cell("model_name", row), self.cell("author", row)) for row in rows)

    def latency(self, device: str, kind: str, row: int) -> tuple[float, ...]:
        """In ms, and then the ends of its interval, as far as the report has them."""
        if not (column := self.latencies.get(device, {}).get(kind)) or not (value := column[row]):
            return ()
        low, high = (end[row] for end in self.intervals[device][kind])
        return (value, low, high) if low and high else (value,)

    def devices(self) -> list[str]:
        """Those that have any figure."""
        return list(dict.fromkeys([*self.latencies, *(["groq", "nvidia"] if self.ratios else [])]))

    def baseline(self, wanted: str | None) -> str | None:
        devices = self.devices()
        if wanted is None:
            timed = [name for name, kinds in self.latencies.items() if "total" in kinds]
            usable = timed if len(timed) > 1 or not self.ratios else ["nvidia"]
            return next((name for name in (*_BASELINES, *usable) if name in usable), None)
        name = wanted.strip().lower()
        if (name := _OLD_DEVICES.get(name, name)) not in devices:
            choice = f"choose from {', '.join(devices)}" if devices else "it has no latencies"
            raise BadInput(f"{self.name} has no figures for the device {wanted!r}; {choice}")
        return name

    def speedups(self, baseline: str, device: str) -> list[float]:
        """For the models that have both latencies. The page's script does the same."""
        theirs, ours = (self.latencies.get(name, {}).get("total") for name in (baseline, device))
        if theirs and ours:
            return [a / b for a, b in zip(theirs, ours, strict=True) if a and b]
        power = {("nvidia", "groq"): 1, ("groq", "nvidia"): -1}.get((baseline, device))
        return [r**power for r in self.ratios.get("total", ()) if r] if power else []

    def summary(self, baseline: str | None) -> dict[str, Any]:
        totals = {
            name: kinds["total"] for name, kinds in self.latencies.items() if "total" in kinds
        }
        ratios = {
            d: self.speedups(baseline, d) for d in self.devices() if baseline and d != baseline
        }
        return {
            "models": len(self.params),
            "stages": {name: column.count(True) for name, column in self.stages.items()},
            "devices": {name: len(column) - column.count(None) for name, column in totals.items()},
            "speedup": {
                name: {"n": len(r), "min": min(r), "median": statistics.median(r), "max": max(r)}
                for name, r in ratios.items()
                if r
            },
        }


def read_report(
    path: str | os.PathLike[str], encoding: str | None = None, sheet_name: str | None = None
) -> Report:
    sheet = read_sheet(path, ["model_name"], _EXPECTED, encoding, sheet_name)
    _drop_additions(sheet)
    if (version := max(filter(None, sheet.numbers("format_version")), default=0)) > REPORT_VERSION:
        raise BadInput(f"{path} has format version {version:g}; upgrade benchbook to read it")
    stages = {
        stage: sheet.flags(name, [NOT_REACHED])
        for stage in STAGES
        if (name := _first(sheet, stage, _OLD_STAGES.get(stage, stage)))
    }
    ratios = {
        kind: column
        for kind, names in _RATIOS.items()
        if any(column := _positive(sheet, _first(sheet, *names)))
    }
    if not stages and not ratios and not any(map(_LATENCY.fullmatch, sheet.names)):
        raise BadInput(f"{path}: {_EXPECTED}, but it has {', '.join(sheet.names[:8])}")
    latencies, estimated, intervals = _latencies(sheet)
    columns = ["model_name", "author", "task", "hash", "compiler_error", "timing_error"]
    columns += ["target", "machine", *(f"{device}_precision" for device in latencies)]
    return Report(
        os.path.basename(path),
        {name: sheet.text(name) for name in columns if name in sheet.names},
        _positive(sheet, "params", whole=True),
        _positive(sheet, _first(sheet, "groq_chips_used", "chips_used"), whole=True),
        stages,
        latencies,
        ratios,
        estimated,
        intervals,
    )


def _drop_additions(sheet: Sheet) -> None:
    """People add units, totals and remarks to a sheet. None of those has a stage's result."""
    names = sheet.text("model_name")
    columns = [sheet.text(name) for name in (*STAGES, *_OLD_STAGES.values()) if name in sheet.names]

    def is_model(row: int) -> bool:
        if _TOTAL.fullmatch(name := names[row] or ""):
            return any((c[row] or "").lower() in ("true", "false") for c in columns)
        if not name:
            return any(column[row] for column in columns)
        return sheet.filled(row) > 1 or len(sheet.names) < 3 or not re.search(r"[\s`#]", name)

    sheet.keep(is_model)


def _first(sheet: Sheet, *names: str) -> str:
    return next((name for name in names if name in sheet.names), "")


def _positive(sheet: Sheet, name: str, whole: bool = False) -> Numbers:
    """Zero is how some tools write a figure that they lack."""
    return [value or None for value in sheet.numbers(name, whole)] if name else [None] * len(sheet)


def _latencies(
    sheet: Sheet,
) -> tuple[dict[str, dict[str, Numbers]], dict[str, list[str]], dict[str, Any]]:
    """A measured column wins over an estimated one. The two are never mixed."""
    found: dict[str, dict[str, Numbers]] = {}
    estimated, intervals = dict[str, list[str]](), dict[str, Any]()
    for name in sorted(sheet.names, key=lambda name: "_estimated" in name):
        if (parts := _LATENCY.fullmatch(name)) and any(column := _positive(sheet, name)):
            device = _OLD_DEVICES.get(parts[1], parts[1])
            kind = "compute" if parts[3] == "_compute" else "total"
            if kind not in found.setdefault(device, {}):
                found[device][kind] = column
                if "_estimated" in name:
                    estimated.setdefault(device, []).append(kind)
                ends = (_first(sheet, f"{name}_{end}") for end in ("low", "high"))
                intervals.setdefault(device, {})[kind] = [_positive(sheet, end) for end in ends]
    return dict(sorted(found.items())), dict(sorted(estimated.items())), intervals
