"""In a worker: run an isolated candidate's build, and put a stopwatch on what it returns."""

import pickle
from functools import partial
from typing import Any

from benchbook._measure.check.shadowing import refusing_shadowed_imports
from benchbook._measure.stopwatch import Stopwatch


def unpickle(pickled_build: bytes) -> partial[Any]:
    build, kwargs = pickle.loads(pickled_build)
    return partial(build, **kwargs)


def run(build: partial[Any]) -> Stopwatch:
    own_module = getattr(build.func, "__module__", None) or ""
    with refusing_shadowed_imports(own_module):
        call = build()
    return Stopwatch(call)


def unpickle_and_run(pickled_build: bytes) -> Stopwatch:
    return run(unpickle(pickled_build))
