"""Other packages' engines. Their code runs only in workers, so a broken one costs one row.

A plug-in is known by its reference, which is its entry point's ``module:engine``.
"""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint, distributions
from typing import Any

from benchbook._core.errors import BadInput, Failure, Unavailable
from benchbook._models.engines.engine import Engine

_GROUP = "benchbook.engines"


@dataclass(frozen=True)
class BrokenPlugin(Engine):
    """Stands in for a plug-in that could not be imported, whatever the model."""

    failure: Failure | None = None


def installed() -> list[tuple[str, str]]:
    """Each plug-in's name and reference, in order and with no repeats."""
    plugins: set[tuple[str, str]] = set()
    for distribution in distributions():
        with suppress(TypeError, ValueError):  # One malformed list must not hide the others.
            for entry_point in distribution.entry_points.select(group=_GROUP):
                plugins.add((entry_point.name.lower(), entry_point.value))
    return sorted(plugins)


def stand_in(reference: str, timeout: float) -> Engine:
    """An engine that imports the real one in whichever process loads a model."""
    from benchbook._process.worker import call_once  # Another interpreter may be too old for it.

    load = partial(_load, reference)
    try:
        model_format, tolerance = call_once(_format_and_tolerance, reference, timeout=timeout)
    except Failure as failure:
        failure.message = f"the plug-in {reference} did not load: {failure.message}"
        failure.unexpected = False  # Whatever its code raised is no error of benchbook's.
        return BrokenPlugin("onnx", load, failure=failure)
    return Engine(model_format, load, tolerance=tolerance, require=partial(_require, reference))


def _import_engine(reference: str) -> Engine:
    try:
        engine = EntryPoint("engine", reference, _GROUP).load()
    except ModuleNotFoundError as error:
        if not error.name or _top_package(error.name) == _top_package(reference):
            raise BadInput(f"{error}; install the plug-in for {sys.executable}") from None
        raise Unavailable(f"it needs {error.name}, which is not installed") from None
    if not isinstance(engine, Engine):
        raise BadInput(f"it is a {type(engine).__name__}; make it a benchbook.Engine")
    return engine


def _top_package(module_or_reference: str) -> str:
    return re.split("[.:]", module_or_reference)[0]


def _format_and_tolerance(reference: str) -> tuple[str, float | None]:
    """As built-in types, since the caller would import the plug-in to unpickle any of its own."""
    engine = _import_engine(reference)
    tolerance = None if engine.tolerance is None else float(engine.tolerance)
    return str(engine.form), tolerance


def _require(reference: str) -> None:
    if _import_engine(reference).require() is False:
        raise Unavailable("its plug-in finds that it cannot run here")


def _load(reference: str, path: str, threads: int) -> Any:
    return _import_engine(reference).load(path, threads)
