"""Read where the time went, from ONNX Runtime's profile and from QNN's."""

from __future__ import annotations

import json
import os
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_QNN_COLUMNS = ("message", "time", "event_identifier")
_CALL, _ON_NPU, _HVX = (
    "QNN (execute) time",
    "Accelerator (execute) time",
    "Number of HVX threads used",
)


def kernel_events(session: Any) -> list[dict[str, Any]]:
    """End a session's profiling, and return an event for each run of each node."""
    events = json.loads(Path(session.end_profiling()).read_bytes())
    return [event for event in events if event["name"].endswith("_kernel_time")]


def qnn_profile(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Break a call down, from the CSV of QNN's ``detailed`` profiling level.

    Each ``step`` has its ``cycles`` and their ``share`` of the NPU's work. Its ``time_s`` is that
    share of the NPU's time, and a last row has the rest of the call. Several calls give medians.
    A simulator's profile lists the steps with no figures.
    """
    import pandas as pd

    cycles, totals = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for message, value, name in _qnn_events(path):
        (cycles if message == "NODE" else totals)[name].append(value)
    if not cycles:
        raise ValueError(f"{path} has no NODE rows; run with profiling_level='detailed'")
    table = pd.DataFrame(
        {
            "step": [re.sub(r"[: ]OpId_\d+ \(cycles\)$", "", name) for name in cycles],
            "cycles": [statistics.median(values) for values in cycles.values()],
        }
    )
    total = {name: statistics.median(values) for name, values in totals.items()}
    if total.get(_HVX) == 0:
        return table.assign(cycles=float("nan"), share=float("nan"), time_s=float("nan"))
    if missing := [name for name in (_CALL, _ON_NPU) if name not in total]:
        raise ValueError(f"{path} is incomplete: it has no row for {missing[0]!r}")
    table["share"] = table["cycles"] / table["cycles"].sum()
    table["time_s"] = table["share"] * total[_ON_NPU] / 1e6
    rest = {"step": "outside the NPU", "time_s": (total[_CALL] - total[_ON_NPU]) / 1e6}
    return pd.concat([table, pd.DataFrame([rest])], ignore_index=True)


def _qnn_events(path: str | os.PathLike[str]) -> list[tuple[str, float, str]]:
    from benchbook._core.sheets import read_sheet

    expected = "a QNN profile has the columns Message, Time and Event Identifier"
    sheet = read_sheet(path, _QNN_COLUMNS, expected)
    messages, names = sheet.text("message"), sheet.text("event_identifier")
    events = zip(messages, sheet.numbers("time", whole=True), names, strict=True)
    return [
        (m.upper(), value, name) for m, value, name in events if m and name and value is not None
    ]
