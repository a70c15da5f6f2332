"""Read where the time went, from ONNX Runtime's profile and from QNN's."""

from __future__ import annotations

import json
import os
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchbook._core.errors import BadInput

if TYPE_CHECKING:
    import pandas as pd

_QNN_COLUMNS = ("message", "time", "event_identifier")
# The events of QNN's profile that describe a whole call. Its times are in microseconds.
_CALL_TIME = "QNN (execute) time"
_NPU_TIME = "Accelerator (execute) time"
_NPU_THREADS = "Number of HVX threads used"
_STEP_SUFFIX = re.compile(r"[: ]OpId_\d+ \(cycles\)$")


def kernel_events(session: Any) -> list[dict[str, Any]]:
    """End a session's profiling, and return an event for each run of each node."""
    path = Path(session.end_profiling())
    events = json.loads(path.read_bytes())
    return [event for event in events if event["name"].endswith("_kernel_time")]


def qnn_profile(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Break a call down, from the CSV of QNN's ``detailed`` profiling level.

    Each ``step`` has its ``cycles`` and their ``share`` of the NPU's work. Its ``time_s`` is that
    share of the NPU's time, and a last row has the rest of the call. Several calls give medians.
    A simulator's profile lists the steps with no figures.
    """
    import pandas as pd

    cycles, totals = _read_qnn_events(path)
    if not cycles:
        raise BadInput(f"{path} has no NODE rows; run with profiling_level='detailed'")
    steps = [_STEP_SUFFIX.sub("", name) for name in cycles]
    table = pd.DataFrame({"step": steps, "cycles": list(cycles.values())})
    is_simulated = totals.get(_NPU_THREADS) == 0
    if is_simulated:
        return table.assign(cycles=float("nan"), share=float("nan"), time_s=float("nan"))

    for name in (_CALL_TIME, _NPU_TIME):
        if name not in totals:
            raise BadInput(f"{path} is incomplete: it has no row for {name!r}")
    table["share"] = table["cycles"] / table["cycles"].sum()
    table["time_s"] = table["share"] * totals[_NPU_TIME] / 1e6
    outside_s = (totals[_CALL_TIME] - totals[_NPU_TIME]) / 1e6
    last_row = pd.DataFrame([{"step": "outside the NPU", "time_s": outside_s}])
    return pd.concat([table, last_row], ignore_index=True)


def _read_qnn_events(path: str | os.PathLike[str]) -> tuple[dict[str, float], dict[str, float]]:
    """The median cycles of each step, and the median value of each other event, by name."""
    from benchbook._core.sheets import read_sheet

    expected = "a QNN profile has the columns Message, Time and Event Identifier"
    sheet = read_sheet(path, _QNN_COLUMNS, expected)
    messages = sheet.text("message")
    names = sheet.text("event_identifier")
    values = sheet.numbers("time", whole=True)

    cycles: dict[str, list[float]] = defaultdict(list)
    totals: dict[str, list[float]] = defaultdict(list)
    for message, name, value in zip(messages, names, values, strict=True):
        if not message or not name or value is None:
            continue
        if message.upper() == "NODE":
            cycles[name].append(value)
        else:
            totals[name].append(value)
    return _medians(cycles), _medians(totals)


def _medians(values_by_name: dict[str, list[float]]) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in values_by_name.items()}
