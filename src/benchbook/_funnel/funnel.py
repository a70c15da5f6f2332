"""``funnel``: take many models through the export stages, and write a row for each."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchbook._core import files
from benchbook._core.arguments import (
    QUICK_BUDGET_S,
    quick,
    require_amount,
    require_seconds,
    require_writable,
)
from benchbook._core.errors import BadInput, Failure, Lacking, ResultWarning, require_extra
from benchbook._core.privacy import redacted
from benchbook._core.records import PointRecord
from benchbook._funnel.columns import NOT_REACHED, REPORT_VERSION, STAGES
from benchbook._funnel.passage import passage
from benchbook._jobs.options import sizes_to_try
from benchbook._models.facts import Request
from benchbook._models.source import GENERIC, IGNORE, Source, discover, short_names
from benchbook._ort.providers import PROVIDERS, advice
from benchbook._process.worker import call_once
from benchbook._sweep.sweep import sweep

if TYPE_CHECKING:
    import pandas as pd

_IDENTITY = ("model_name", "author", "task", "params", "hash")
_FIRST = (*_IDENTITY, *STAGES, "failed_stage", "compiler_error")
_ORIGIN = ("inputs", "target", "source", "artefacts", "machine", "measured_at")
_LAST = ("timing_error", "busy_share", "busy", *_ORIGIN)


def funnel(
    models: Iterable[str | os.PathLike[str]],
    report: str | os.PathLike[str],
    *,
    target: str = "cpu",
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    tolerance: float = 0.01,
    budget: float = 1.0,
    store: str | os.PathLike[str] | None = None,
    timeout: float = 600,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Take models through the export stages and time them, as ``benchbook funnel`` does.

    The arguments are those of the command. It writes the CSV ``report``, and returns its rows.
    A model that fails is a row, not an error.
    """
    import pandas as pd

    from benchbook._report.spreadsheets import as_csv

    listed = [models] if isinstance(models, str | os.PathLike) else list(models)
    found = {(s.location, s.function): s for model in listed for s in discover(model)}
    if not found:
        raise BadInput("there are no models to take through the funnel")
    # Paddle has no wheel for some systems, so a folder's Paddle models are rows without it.
    needed = (module for source in found.values() for module in source.needs())
    require_extra("onnxruntime", "onnx", *dict.fromkeys(m for m in needed if m != "paddle"))
    if Path(report).suffix.lower() != ".csv":
        raise BadInput(f"the report is a CSV file, so {os.fspath(report)} must end in .csv")
    require_writable(report)
    require_amount("tolerance", tolerance)
    require_seconds("budget", budget)
    require_seconds("timeout", timeout)
    if quick():
        budget = min(budget, QUICK_BUDGET_S)
    sizes = sizes_to_try(dims, shapes)
    _require_target(target, here=scheduler is None)
    artefacts = (
        Path(store, "artefacts") if store else Path(f"{Path(report).with_suffix('')}_artefacts")
    )
    require_writable(artefacts / IGNORE)
    files.replace(artefacts / IGNORE, b"")

    requests = [
        Request(source, s, only_known_sizes=True) for source in found.values() for s in sizes
    ]
    digests = {source: source.digest() for source in found.values()}
    common = {"target": target, "tolerance": tolerance, "budget": budget, "timeout": timeout}
    common["artefacts"] = os.path.abspath(artefacts)
    points = [{"request": r, "digest": digests[r.source], **common} for r in requests]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "point ", ResultWarning)
        # Each step has the model's timeout. This one is only for a point that hangs beyond them.
        runs = sweep(passage, points, store, 10 * (timeout + budget) + 60, scheduler)

    names = short_names(list(found.values()))
    rows: dict[object, dict[str, Any]] = {}
    for request, record in zip(requests, runs._record.points, strict=True):
        source = request.source
        row = _row(record)
        swept = [n for n in row.get("sized", ()) if len({s.dims.get(n) for s in sizes}) > 1]
        at = "".join(f", {name}={request.sizes.dims[name]}" for name in swept)
        row |= {"model_name": names[source] + at, "author": _author(source)}
        # A size that a model does not have gives the same row again.
        key = (source, row.get("inputs") or row.get("compiler_error"))
        rows[key] = {"hash": digests[source][:8]} | row | {"target": target, "source": source.given}
    named = dict.fromkeys(name for row in rows.values() for name in row)
    timed = [name for name in named if name not in (*_FIRST, *_LAST, "sized")]
    table = pd.DataFrame(rows.values(), columns=[*_FIRST, *(timed or ["x86_latency"]), *_LAST])
    table = table.astype({"params": "Int64"}).assign(format_version=REPORT_VERSION)
    with files.sparing_results(report):
        files.replace(report, as_csv(_with_shareable_paths(table, report), missing="-"))
    used = {name for row in rows.values() for name in row.get("sized", ())}
    if "sized" in named and (unused := sorted({*(dims or ()), *(shapes or ())} - used)):
        raise BadInput(f"no model takes the size given for {unused[0]!r}; the report leaves it out")
    return table


def _with_shareable_paths(table: pd.DataFrame, report: str | os.PathLike[str]) -> pd.DataFrame:
    """A folder of artefacts whose path is private is named from the report's own folder."""

    def shareable(path: Any) -> Any:
        if not isinstance(path, str) or not os.path.isabs(path) or redacted(path) == path:
            return path
        with contextlib.suppress(ValueError):  # Windows has no path from one drive to another.
            return os.path.relpath(path, Path(report).absolute().parent)
        return path

    return table.assign(artefacts=table["artefacts"].map(shareable))


def _require_target(target: str, here: bool) -> None:
    if target not in PROVIDERS:
        raise BadInput(f"there is no target {target!r}; choose from {', '.join(PROVIDERS)}")
    if here:
        try:
            call_once(advice, target, timeout=120)
        except Failure as failure:
            raise Lacking(f"the target {target} is unavailable: {failure.message}") from None


def _row(record: PointRecord) -> dict[str, Any]:
    lost = dict.fromkeys(STAGES, NOT_REACHED) | {STAGES[0]: False, "failed_stage": STAGES[0]}
    row = record.figures or lost | {"compiler_error": record.message}
    return row | {"machine": record.machine.name, "measured_at": record.measured_at}


def _author(source: Source) -> str | None:
    """A hub model's owner, a function's file, or the folder that holds any other."""
    path = Path(redacted(source.location))
    if source.kind == "function":
        return path.stem
    return (path.parent if path.suffix and path.stem in GENERIC else path).parent.name or None
