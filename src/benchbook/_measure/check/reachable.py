"""Find the containers and arrays that a user's function can reach by name."""

import contextlib
import functools
import itertools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchbook._measure.check.snapshot import PLAIN
from benchbook._measure.imports import top_package

CONTAINERS = (list, deque, set, dict)

# These limits keep the search quick.
_MOST_OBJECTS = 300
_MOST_MEMBERS_EACH = 32

_NamedValues = Iterator[tuple[str, Any]]


def reachable_data(function: Callable[[], object]) -> _NamedValues:
    """Each container, array and tensor, nearest first, with the name that leads to it."""
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", ())
    queue: deque[tuple[str, Any]] = deque([("self", function)])
    seen: dict[int, Any] = {}  # Each value is kept, so that its id cannot be used again.
    while queue and len(seen) < _MOST_OBJECTS:
        name, value = queue.popleft()
        if id(value) in seen or type(value) in PLAIN:
            continue
        seen[id(value)] = value
        if issubclass(type(value), (CONTAINERS, np.ndarray, tensor_class)):
            yield name, value
        with contextlib.suppress(Exception):  # A user's object may raise anything when it is read.
            queue.extend(itertools.islice(_members(name, value), _MOST_MEMBERS_EACH))


def _members(name: str, value: Any) -> _NamedValues:
    """The values that the user's own code can name from here. A library's insides are left out."""
    if isinstance(value, types.FunctionType):
        if not _is_library(value.__module__):
            yield from _variables(value)
    elif isinstance(value, functools.partial):
        yield from (("argument", argument) for argument in (value.func, *value.args))
        yield from value.keywords.items()
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield "self", value.__self__
        yield "self", getattr(value, "__func__", None)
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif _belongs_to_user(value):
        for attribute, member in vars(value).items():
            if not attribute.startswith("__"):
                yield f"{name}.{attribute}", member


def _variables(function: types.FunctionType) -> _NamedValues:
    """The globals that a function names, its default arguments, and its closure."""
    code = function.__code__
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # A lambda or a comprehension within it.
            names += constant.co_names
    for name in names:
        if name in function.__globals__:
            yield name, function.__globals__[name]

    parameters = code.co_varnames[: code.co_argcount]
    defaults = function.__defaults__ or ()
    # The defaults belong to the last parameters.
    yield from zip(reversed(parameters), reversed(defaults), strict=False)
    yield from (function.__kwdefaults__ or {}).items()

    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, cell.cell_contents


def _belongs_to_user(value: Any) -> bool:
    if isinstance(value, types.SimpleNamespace):
        return True
    if isinstance(value, types.ModuleType):
        return not _is_library(value.__name__)
    return not _is_library(type(value).__module__)


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = "-packages" in file  # In site-packages or dist-packages.
    return is_installed or top_package(module) in sys.stdlib_module_names
