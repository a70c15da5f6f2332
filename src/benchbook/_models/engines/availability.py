"""``benchbook engines``: which engines can run here, and what each of the others needs."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchbook._core.errors import Failure, as_failure
from benchbook._core.threads import default_threads
from benchbook._models.engines import BUILT_IN, RUNTIMES, plugins
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._process.worker import call_once

_TIMEOUT_S = 60

_Row = dict[str, Any]


def listing() -> list[_Row]:
    """A row for every engine. Each runtime and each plug-in is asked in a process of its own."""
    references: dict[str, str] = {}
    name_clashes = []
    for name, reference in plugins.installed():
        if name in BUILT_IN or name in references:
            cause = "its name is taken, so it must be renamed"
            name_clashes.append(_row(f"{name} ({reference})", cause))
        else:
            references[name] = reference

    rows = []
    with ThreadPoolExecutor(default_threads()) as pool:
        for runtime_rows in pool.map(_runtime_rows, RUNTIMES):
            rows += runtime_rows
        rows += pool.map(_plugin_row, references.keys(), references.values())
    return rows + name_clashes


def absences(engines: dict[str, Engine]) -> dict[str, str]:
    """For each of these engines that is built in and cannot run here, what it needs."""
    groups = []
    for runtime in RUNTIMES:
        wanted = {name: engine for name, engine in runtime.items() if name in engines}
        if wanted:
            groups.append(wanted)

    needs: dict[str, str] = {}
    with ThreadPoolExecutor(default_threads()) as pool:
        for rows in pool.map(_runtime_rows, groups):
            needs |= {row["name"]: row["message"] for row in rows if not row["available"]}
    return needs


def _plugin_row(name: str, reference: str) -> _Row:
    engine = plugins.stand_in(reference, _TIMEOUT_S)
    if isinstance(engine, plugins.BrokenPlugin) and engine.failure:
        return _row(name, engine.failure.message)
    (row,) = _runtime_rows({name: engine})
    return row


def _runtime_rows(engines: dict[str, Engine]) -> list[_Row]:
    """The rows of engines that can share a process, in which they are asked."""
    try:
        causes = call_once(_causes_of_absence, engines, timeout=_TIMEOUT_S)
    except Failure as failure:
        causes = dict.fromkeys(engines, failure.message)
    return [_row(name, causes[name], engine) for name, engine in engines.items()]


def _causes_of_absence(engines: dict[str, Engine]) -> dict[str, str | None]:
    return {name: _cause_of_absence(engine) for name, engine in engines.items()}


def _cause_of_absence(engine: Engine) -> str | None:
    """In a worker: why the engine cannot run here, or None if it can."""
    try:
        engine.require()
        if isinstance(engine, DefaultEngine) and not engine.present():
            return "only its simulator is here, which gives no speed"
    except (Exception, SystemExit) as error:
        return as_failure(error).message
    return None


def _row(name: str, cause: str | None, engine: Engine | None = None) -> _Row:
    return {
        "name": name,
        "available": cause is None,
        "message": cause,
        "form": engine.form if engine else None,
        "tolerance": engine.tolerance if engine else None,
    }
