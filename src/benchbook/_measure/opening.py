"""In a worker: run a build in two steps, since only its opening imports are safe beside others."""

import dis
import importlib.util
import pickle
import sys
import types
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchbook._measure.imports import INSTALLED
from benchbook._measure.shadowing import refusing_shadowed_imports
from benchbook._measure.timing import Stopwatch

# What a function's start and an import statement compile to, besides the import itself.
_INERT = {"RESUME", "MAKE_CELL", "COPY_FREE_VARS", "LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_FROM"}
_INERT |= {"STORE_FAST", "STORE_DEREF", "POP_TOP", "SWAP"}


def unpack(packed: bytes) -> partial[Any]:
    """A build with its arguments, and with the libraries that it would import first loaded."""
    build, kwargs = pickle.loads(packed)
    for name, members in _leading_imports(build):
        if (top := name.partition(".")[0]) not in sys.modules:
            spec = importlib.util.find_spec(top)
            if not (spec and spec.origin and spec.origin.startswith(INSTALLED)):
                break  # A user's own module may do anything.
        __import__(name, fromlist=members or ())
    return partial(build, **kwargs)


def finish(build: partial[Any]) -> Stopwatch:
    with refusing_shadowed_imports(getattr(build.func, "__module__", None) or ""):
        call = build()
    return Stopwatch(call)


def whole(packed: bytes) -> Stopwatch:
    return finish(unpack(packed))


def _leading_imports(build: object) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    """Any other statement ends them, since it may set what a library reads as it loads."""
    if not isinstance(build, types.FunctionType):
        return
    steps, values = dis.Bytecode(build), list[Any]()
    guarded = {entry.start for entry in getattr(steps, "exception_entries", ())}  # Within a try.
    for step in steps:
        if step.offset in guarded:
            return
        if step.opname == "IMPORT_NAME" and not values[-2]:  # Its level: it is not relative.
            yield step.argval, values[-1]
        elif step.opname not in _INERT:
            return
        values.append(step.argval)
