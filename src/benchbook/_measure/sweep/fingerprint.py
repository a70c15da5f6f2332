"""A digest of a function and all that it refers to, the same in every process.

A pickle will not do: it holds file names, line numbers, set order and random class ids.
Importable code counts by name here, and by its files' contents in the store.
"""

import dis
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

from benchbook._measure.pickling import importable

_ATOMS = (type(None), bool, int, float, complex, str, type(...), range)
# Bookkeeping that differs between runs of the same class definition.
_CLASS_NOISE = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def fingerprint(value: object) -> str:
    return _Walk().digest(value).hex()


class _Walk:
    def __init__(self) -> None:
        self._open: dict[int, int] = {}
        # The value is kept with its digest, so that its id cannot be used again.
        self._done: dict[int, tuple[object, bytes]] = {}
        self._importable = functools.cache(importable)

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            text = hex(value) if type(value) is int else repr(value)
            return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
        if isinstance(value, bytes | bytearray | pickle.PickleBuffer):
            raw = value.raw() if isinstance(value, pickle.PickleBuffer) else value
            return b"b" + hashlib.sha256(raw).digest()
        if id(value) in self._open:
            return b"cycle %d" % (len(self._open) - self._open[id(value)])
        if id(value) not in self._done:
            self._open[id(value)] = len(self._open)
            parts = [self.digest(part) for part in self._parts(value)]
            del self._open[id(value)]
            if type(value) in (set, frozenset):
                parts.sort()
            whole = hashlib.sha256(type(value).__name__.encode() + b"".join(parts)).digest()
            self._done[id(value)] = (value, whole)
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, types.MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, types.ModuleType):
            if self._importable(value.__name__):
                return [value.__name__]
            return [{k: v for k, v in vars(value).items() if not k.startswith("__")}]
        if isinstance(value, types.CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars)
            shape = (value.co_argcount, value.co_kwonlyargcount, value.co_flags)
            return [value.co_code, value.co_consts, value.co_exceptiontable, names, shape]
        if self._by_name(value):
            return [value.__module__, value.__qualname__]
        if isinstance(value, types.FunctionType):
            used = {
                n: value.__globals__[n] for n in _globals(value.__code__) if n in value.__globals__
            }
            defaults = (value.__defaults__, value.__kwdefaults__)
            return [value.__code__, defaults, value.__closure__, used, vars(value)]
        if isinstance(value, types.CellType):
            return [value.cell_contents] if value != types.CellType() else []
        if isinstance(value, type):
            body = {k: v for k, v in vars(value).items() if k not in _CLASS_NOISE}
            return [value.__qualname__, value.__bases__, body]
        if isinstance(value, functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if type(value).__module__.partition(".")[0] in ("torch", "paddle") and hasattr(
            value, "numpy"
        ):
            # A tensor's pickle holds its address.
            from benchbook._measure.check.snapshot import as_array

            traits = ("device", "requires_grad", "stop_gradient")
            layout = (
                value.stride() if getattr(value, "layout", None) and not value.is_sparse else ()
            )
            return [as_array(value), tuple(layout), [str(getattr(value, t, "")) for t in traits]]
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _by_name(self, value: Any) -> bool:
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        if not (callable(value) and isinstance(module, str) and isinstance(name, str)):
            return False
        if not self._importable(module):
            return False
        if module == "builtins" and isinstance(value, type):
            return True
        found: object = sys.modules[module]
        for part in name.split("."):
            found = getattr(found, part, None)
        return found is value


def _globals(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals(constant)
