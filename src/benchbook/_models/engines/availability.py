"""``benchbook engines``: which engines can run here, and what each of the others needs."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchbook._core.errors import Failure, as_failure
from benchbook._core.threads import default_threads
from benchbook._models.engines import BUILT_IN, RUNTIMES, plugins
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._process.worker import call_once

_TIMEOUT = 60


def listing() -> list[dict[str, Any]]:
    """Each runtime and each plug-in is asked in a process of its own."""
    taken, clashes = dict[str, str](), []
    for name, reference in plugins.installed():
        if name in BUILT_IN or taken.setdefault(name, reference) != reference:
            clashes.append(
                _row(f"{name} ({reference})", "its name is taken, so it must be renamed")
            )
    with ThreadPoolExecutor(default_threads()) as pool:
        groups = [*pool.map(_rows, RUNTIMES), *pool.map(_plugin, taken, taken.values())]
    return [row for rows in groups for row in rows] + clashes


def absences(engines: dict[str, Engine]) -> dict[str, str]:
    """What each of the built-in ones among them needs, if it cannot run here."""
    wanted = ({name: e for name, e in runtime.items() if name in engines} for runtime in RUNTIMES)
    with ThreadPoolExecutor(default_threads()) as pool:
        rows = [row for rows in pool.map(_rows, filter(None, wanted)) for row in rows]
    return {row["name"]: row["message"] for row in rows if not row["available"]}


def _plugin(name: str, reference: str) -> list[dict[str, Any]]:
    engine = plugins.stand_in(reference, _TIMEOUT)
    if isinstance(engine, plugins.Broken) and engine.failure:
        return [_row(name, engine.failure.message)]
    return _rows({name: engine})


def _rows(engines: dict[str, Engine]) -> list[dict[str, Any]]:
    try:
        causes = call_once(_causes, list(engines.values()), timeout=_TIMEOUT)
    except Failure as failure:
        causes = [failure.message] * len(engines)
    return list(map(_row, engines, causes, engines.values()))


def _causes(engines: list[Engine]) -> list[str | None]:
    causes = []
    for engine in engines:
        try:
            engine.require()
            real = not isinstance(engine, DefaultEngine) or engine.present()
            causes.append(None if real else "only its simulator is here, which gives no speed")
        except (Exception, SystemExit) as error:
            causes.append(as_failure(error).message)
    return causes


def _row(name: str, cause: str | None, engine: Engine | None = None) -> dict[str, Any]:
    traits = {"form": engine and engine.form, "tolerance": engine and engine.tolerance}
    return {"name": name, "available": cause is None, "message": cause, **traits}
