"""Send a user's function to another process, wherever it was defined."""

import functools
import io
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cloudpickle

from benchbook._measure.imports import top_package

# cloudpickle has one registry of the modules that it sends by value, for all threads.
_registry_lock = threading.Lock()


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends a cached function by name, even from a script.
        if isinstance(value, functools._lru_cache_wrapper) and not importable(value.__module__):
            return _with_cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pack(function: Callable[..., Any], arguments: Mapping[str, Any]) -> bytes:
    """Pickle a call. Code that the other process could not import travels by value."""
    buffer = io.BytesIO()
    with _registry_lock, _sending_module_by_value(function):
        try:
            _CallPickler(buffer).dump((function, dict(arguments)))
        except Exception as error:
            name = getattr(function, "__name__", repr(function))
            raise TypeError(
                f"{name} cannot be sent to a process of its own: {error}. "
                "Create that object inside the function instead"
            ) from error
    return buffer.getvalue()


def importable(module: str) -> bool:
    """Whether a fresh interpreter with this ``sys.path`` would find the loaded module."""
    if module == "__main__" or module not in sys.modules:
        return False
    package = top_package(module)
    loaded_spec = getattr(sys.modules.get(package), "__spec__", None)
    for finder in sys.meta_path:
        spec = finder.find_spec(package, None)
        if spec:
            return loaded_spec is None or spec.origin == loaded_spec.origin
    return False


@contextmanager
def _sending_module_by_value(function: Callable[..., Any]) -> Iterator[None]:
    """Within this, the function's module is pickled by value if it could not be imported."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    by_value_already = cloudpickle.list_registry_pickle_by_value()
    if module is None or importable(module.__name__) or module.__name__ in by_value_already:
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _with_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached
