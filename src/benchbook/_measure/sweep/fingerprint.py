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

from benchbook._measure.check.snapshot import as_array
from benchbook._measure.imports import top_package
from benchbook._measure.pickling import importable

# The text of these says all that there is to know.
_ATOMS = (type(None), bool, int, float, complex, str, types.EllipsisType, range)
# Bookkeeping that differs between runs of the same class definition.
_CLASS_NOISE = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_TENSOR_TRAITS = ("device", "requires_grad", "stop_gradient")
_PICKLE_PROTOCOL = 5


def fingerprint(value: object) -> str:
    """A hash that changes when the value, or anything that it refers to, does."""
    return _Hasher().digest(value).hex()


class _Hasher:
    """Hashes a value by its type and the hashes of its parts."""

    def __init__(self) -> None:
        # By id, the depth of each value whose parts are being hashed.
        self._depths: dict[int, int] = {}
        # The value is kept with its digest, so that its id cannot be used again.
        self._finished: dict[int, tuple[object, bytes]] = {}
        self._is_importable = functools.cache(importable)

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            # Python refuses to write a huge integer in decimal.
            text = hex(value) if type(value) is int else repr(value)
            return _sha256(text.encode(errors="backslashreplace"))
        if isinstance(value, pickle.PickleBuffer):
            return b"b" + _sha256(value.raw())
        if isinstance(value, bytes | bytearray):
            return b"b" + _sha256(value)
        if id(value) in self._depths:
            levels_up = len(self._depths) - self._depths[id(value)]
            return b"cycle %d" % levels_up
        if id(value) not in self._finished:
            self._finished[id(value)] = (value, self._digest_of_parts(value))
        _, digest = self._finished[id(value)]
        return digest

    def _digest_of_parts(self, value: Any) -> bytes:
        self._depths[id(value)] = len(self._depths)
        digests = [self.digest(part) for part in self._parts(value)]
        del self._depths[id(value)]
        if type(value) in (set, frozenset):
            digests.sort()
        return _sha256(type(value).__name__.encode() + b"".join(digests))

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, types.MappingProxyType):
            return [part for key_and_item in value.items() for part in key_and_item]
        if isinstance(value, types.ModuleType):
            return self._module_parts(value)
        if self._is_found_by_name(value):
            return [value.__module__, value.__qualname__]
        return _parts_by_value(value)

    def _module_parts(self, module: types.ModuleType) -> list[Any]:
        if self._is_importable(module.__name__):
            return [module.__name__]
        members = {name: item for name, item in vars(module).items() if not name.startswith("__")}
        return [members]

    def _is_found_by_name(self, value: Any) -> bool:
        """Whether the value is a function or a class that another process could import."""
        module = getattr(value, "__module__", None)
        name = getattr(value, "__qualname__", None)
        if not (callable(value) and isinstance(module, str) and isinstance(name, str)):
            return False
        if not self._is_importable(module):
            return False
        if module == "builtins" and isinstance(value, type):  # Not all of them are named there.
            return True
        named: object = sys.modules[module]
        for attribute in name.split("."):
            named = getattr(named, attribute, None)
        return named is value


def _parts_by_value(value: Any) -> list[Any]:
    """The parts of code that cannot be imported, or of any other object."""
    if isinstance(value, types.CodeType):
        return _code_parts(value)
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.CellType):
        is_empty = value == types.CellType()
        return [] if is_empty else [value.cell_contents]
    if isinstance(value, type):
        body = {name: item for name, item in vars(value).items() if name not in _CLASS_NOISE}
        return [value.__qualname__, value.__bases__, body]
    if isinstance(value, functools._lru_cache_wrapper):
        return [value.__wrapped__]
    if _is_tensor(value):  # Its pickle would hold its address.
        return _tensor_parts(value)
    return _pickled_parts(value)


def _code_parts(code: types.CodeType) -> list[Any]:
    names = (code.co_names, code.co_varnames, code.co_freevars)
    signature = (code.co_argcount, code.co_kwonlyargcount, code.co_flags)
    return [code.co_code, code.co_consts, code.co_exceptiontable, names, signature]


def _function_parts(function: types.FunctionType) -> list[Any]:
    namespace = function.__globals__
    used_globals = {
        name: namespace[name] for name in _global_names(function.__code__) if name in namespace
    }
    defaults = (function.__defaults__, function.__kwdefaults__)
    return [function.__code__, defaults, function.__closure__, used_globals, vars(function)]


def _global_names(code: types.CodeType) -> Iterator[str]:
    """The globals that the code reads, with those of the functions and classes within it."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _is_tensor(value: Any) -> bool:
    library = top_package(type(value).__module__)
    return library in ("torch", "paddle") and hasattr(value, "numpy")


def _tensor_parts(tensor: Any) -> list[Any]:
    has_strides = getattr(tensor, "layout", None) and not tensor.is_sparse
    strides = tuple(tensor.stride()) if has_strides else ()
    traits = [str(getattr(tensor, trait, "")) for trait in _TENSOR_TRAITS]
    return [as_array(tensor), strides, traits]


def _pickled_parts(value: Any) -> list[Any]:
    """The parts that pickle would rebuild the object from."""
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduced, str):  # The name of a global.
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _sha256(data: bytes | bytearray | memoryview) -> bytes:
    return hashlib.sha256(data).digest()
