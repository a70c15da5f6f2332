"""In a worker: run an isolated candidate's build, and put a stopwatch on what it returns."""

import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from benchbook._measure.check.shadowing import refusing_shadowed_imports
from benchbook._measure.checkout import require_import_from
from benchbook._measure.stopwatch import Stopwatch


class Build(NamedTuple):
    function: Callable[..., Any]
    kwargs: dict[str, Any]
    #: The folder that the user's code is to be imported from, if one was named.
    checkout: str | None


def unpickle(pickled_build: bytes, checkout: str | None) -> Build:
    function, kwargs = pickle.loads(pickled_build)
    return Build(function, kwargs, checkout)


def run(build: Build) -> Stopwatch:
    own_module = getattr(build.function, "__module__", None) or ""
    earlier_modules = set(sys.modules)
    with refusing_shadowed_imports(own_module):
        if build.checkout:
            sys.path.insert(0, build.checkout)
        call = build.function(**build.kwargs)
    if build.checkout:
        require_import_from(build.checkout, set(sys.modules) - earlier_modules)
    return Stopwatch(call)


def unpickle_and_run(pickled_build: bytes, checkout: str | None) -> Stopwatch:
    return run(unpickle(pickled_build, checkout))
