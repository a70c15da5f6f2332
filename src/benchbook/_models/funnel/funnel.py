"""``funnel``: take many models through the export stages, and write a row for each."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchbook._core import files
from benchbook._core.arguments import (
    QUICK_BUDGET_S,
    quick,
    require_writable,
)
from benchbook._core.errors import BadInput, Failure, Lacking, require_extra
from benchbook._core.privacy import redacted
from benchbook._core.records import PointRecord
from benchbook._measure.sweep.sweep import run_points
from benchbook._models.funnel.columns import NOT_REACHED, REPORT_VERSION, STAGES
from benchbook._models.funnel.row import model_stages
from benchbook._models.loaders.discovery import IGNORE_FILE, discover
from benchbook._models.loaders.naming import GENERIC_FILE_NAMES, short_names
from benchbook._models.loaders.source import Source
from benchbook._models.options import require_limits, sizes_to_try
from benchbook._models.signature import Sizes
from benchbook._ort.providers import PROVIDERS, refusal_advice
from benchbook._process.worker import call_once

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
    from benchbook._report.spreadsheets import as_csv  # It loads pandas.

    sources = _find_models(models)
    if Path(report).suffix.lower() != ".csv":
        raise BadInput(f"the report is a CSV file, so {os.fspath(report)} must end in .csv")
    require_writable(report)
    require_limits(timeout, budget, tolerance)
    if quick():
        budget = min(budget, QUICK_BUDGET_S)
    sizes = sizes_to_try(dims, shapes)
    _require_target(target, here=scheduler is None)
    artefacts = _make_artefacts_folder(report, store)

    settings = {
        "target": target,
        "tolerance": tolerance,
        "budget": budget,
        "timeout": timeout,
        "artefacts": os.path.abspath(artefacts),
    }
    points: list[dict[str, Any]] = []
    for source in sources:
        digest = source.digest()
        points += [
            {"source": source, "sizes": size, "digest": digest, **settings} for size in sizes
        ]
    # Each step has the model's timeout. This one is only for a point that hangs beyond them.
    point_timeout = 10 * (timeout + budget) + 60
    records = run_points(model_stages, points, store, point_timeout, scheduler)

    rows = _rows(points, records, short_names(sources), sizes)
    table = _table(rows)
    with files.warn_if_not_written(report):
        files.replace(report, as_csv(_with_shareable_paths(table, report), missing="-"))
    _require_sizes_taken(rows, sizes[0])
    return table


def _find_models(models: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """Each model that is named or lies in a named folder, once."""
    listed = [models] if isinstance(models, str | os.PathLike) else models
    found = {}
    for model in listed:
        for source in discover(model):
            found[source.location, source.function] = source
    if not found:
        raise BadInput("there are no models to take through the funnel")
    require_extra("onnxruntime", "onnx")
    for source in found.values():
        # Paddle has no wheel for some systems, so a folder's Paddle models are rows without it.
        if source.format != "paddle":
            require_extra(*source.needs())
    return list(found.values())


def _make_artefacts_folder(
    report: str | os.PathLike[str], store: str | os.PathLike[str] | None
) -> Path:
    """Make the folder for the models' files, marked so that no later search takes them."""
    folder = (
        Path(store, "artefacts") if store else Path(f"{Path(report).with_suffix('')}_artefacts")
    )
    require_writable(folder / IGNORE_FILE)
    files.replace(folder / IGNORE_FILE, b"")
    return folder


def _rows(
    points: list[dict[str, Any]],
    records: list[PointRecord],
    names: dict[Source, str],
    all_sizes: list[Sizes],
) -> list[dict[str, Any]]:
    """The report's rows. A size that a model does not have would repeat a row, so it adds none."""
    rows = {}
    for point, record in zip(points, records, strict=True):
        source = point["source"]
        row = {"hash": point["digest"][:8], **_measured_columns(record)}
        row["model_name"] = names[source]
        for dim in row.get("sized", ()):
            if len({sizes.dims.get(dim) for sizes in all_sizes}) > 1:
                row["model_name"] += f", {dim}={point['sizes'].dims[dim]}"
        row |= {"author": _author(source), "target": point["target"], "source": source.given}
        rows[source, row.get("inputs") or row.get("compiler_error")] = row
    return list(rows.values())


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    names = dict.fromkeys(name for row in rows for name in row)
    time_columns = [name for name in names if name not in (*_FIRST, *_LAST, "sized")]
    table = pd.DataFrame(rows, columns=[*_FIRST, *(time_columns or ["x86_latency"]), *_LAST])
    return table.astype({"params": "Int64"}).assign(format_version=REPORT_VERSION)


def _require_sizes_taken(rows: list[dict[str, Any]], sizes: Sizes) -> None:
    """Refuse a ``--dim`` or a ``--shape`` that none of the models that loaded has."""
    loaded = [row for row in rows if "sized" in row]
    taken = {name for row in loaded for name in row["sized"]}
    unused = sorted({*sizes.dims, *sizes.shapes} - taken)
    if loaded and unused:
        raise BadInput(f"no model takes the size given for {unused[0]!r}; the report leaves it out")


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
            call_once(refusal_advice, target, timeout=120)
        except Failure as failure:
            raise Lacking(f"the target {target} is unavailable: {failure.message}") from None


def _measured_columns(record: PointRecord) -> dict[str, Any]:
    """A point's figures. One whose whole process was lost has none, and fails the first stage."""
    columns = dict(record.figures)
    if not columns:
        columns = dict.fromkeys(STAGES, NOT_REACHED)
        columns |= {STAGES[0]: False, "failed_stage": STAGES[0], "compiler_error": record.message}
    return columns | {"machine": record.machine.name, "measured_at": record.measured_at}


def _author(source: Source) -> str | None:
    """A hub model's owner, a function's file, or the folder that holds any other."""
    path = Path(redacted(source.location))
    if source.kind == "function":
        return path.stem
    if path.suffix and path.stem in GENERIC_FILE_NAMES:  # Its folder is the model's name.
        path = path.parent
    return path.parent.name or None
