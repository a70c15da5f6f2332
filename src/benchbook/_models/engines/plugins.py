"""Other packages' engines. Their code runs only in workers, so a broken one costs one row."""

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
class Broken(Engine):
    """Stands in for a plug-in that could not be imported, whatever the model."""

    failure: Failure | None = None


def installed() -> list[tuple[str, str]]:
    """Each one's name and its ``module:engine``."""
    found = set[tuple[str, str]]()
    for distribution in distributions():
        with suppress(TypeError, ValueError):  # One malformed list must not hide the others.
            points = distribution.entry_points.select(group=_GROUP)
            found |= {(point.name.lower(), point.value) for point in points}
    return sorted(found)


def stand_in(reference: str, timeout: float) -> Engine:
    """An engine that imports the real one in whichever process loads a model."""
    from benchbook._process.worker import call_once  # Another interpreter may be too old for it.

    load = partial(_load, reference)
    try:
        form, tolerance = call_once(_traits, reference, timeout=timeout)
    except Failure as failure:
        failure.message = f"the plug-in {reference} did not load: {failure.message}"
        return Broken("onnx", load, failure=failure)
    return Engine(form, load, tolerance, partial(_require, reference))


def _imported(reference: str) -> Engine:
    try:
        engine = EntryPoint("engine", reference, _GROUP).load()
    except ModuleNotFoundError as error:
        if not error.name or error.name.partition(".")[0] == re.split("[.:]", reference)[0]:
            raise BadInput(f"{error}; install the plug-in for {sys.executable}") from None
        raise Unavailable(f"it needs {error.name}, which is not installed") from None
    if not isinstance(engine, Engine):
        raise BadInput(f"it is a {type(engine).__name__}; make it a benchbook.Engine")
    return engine


def _traits(reference: str) -> tuple[str, float | None]:
    engine = _imported(reference)
    return str(engine.form), None if engine.tolerance is None else float(engine.tolerance)


def _require(reference: str) -> None:
    if _imported(reference).require() is False:
        raise Unavailable("its plug-in finds that it cannot run here")


def _load(reference: str, path: str, threads: int) -> Any:
    return _imported(reference).load(path, threads)
