"""Send a user's function to another process, wherever it was defined."""

import functools
import io
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

# cloudpickle has one registry for all threads.
_registry = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends a cached function by name, even from a script.
        if isinstance(value, functools._lru_cache_wrapper) and not importable(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached


def pack(function: Callable[..., Any], arguments: Mapping[str, Any]) -> bytes:
    """Pickle a call. Code that the other process could not import travels by value."""
    with _registry:
        return _pack(function, arguments)


def _pack(function: Callable[..., Any], arguments: Mapping[str, Any]) -> bytes:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    stranded = module is not None and not importable(module.__name__)
    stranded &= getattr(module, "__name__", "") not in cloudpickle.list_registry_pickle_by_value()
    if stranded:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(packed := io.BytesIO()).dump((function, dict(arguments)))
    except Exception as error:
        name = getattr(function, "__name__", repr(function))
        raise TypeError(
            f"{name} cannot be sent to a process of its own: {error}. "
            "Create that object inside the function instead"
        ) from error
    finally:
        if stranded:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()


def importable(module: str) -> bool:
    """Whether a fresh interpreter with this ``sys.path`` would find the loaded module."""
    if module == "__main__" or module not in sys.modules:
        return False
    top = module.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    for finder in sys.meta_path:
        if spec := finder.find_spec(top, None):
            return loaded is None or spec.origin == loaded.origin
    return False
