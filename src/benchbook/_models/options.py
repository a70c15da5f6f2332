"""Read the options that the model commands share, and refuse those that cannot be used."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchbook._core.arguments import require_amount, require_count, require_seconds
from benchbook._core.errors import BadInput
from benchbook._models.engines import BUILT_IN, plugins
from benchbook._models.engines.engine import Engine
from benchbook._models.loaders.source import Source
from benchbook._models.signature import Sizes

_FRAMEWORKS = {"onnx": "ONNX", "paddle": "Paddle", "pytorch": "PyTorch"}


def require_limits(
    timeout: float, budget: float | None, tolerance: float | None, processes: int | None = None
) -> None:
    """Refuse a bad value among those that were given."""
    require_seconds("timeout", timeout)
    if budget is not None:
        require_seconds("budget", budget)
    if tolerance is not None:
        require_amount("tolerance", tolerance)
    if processes is not None:
        require_count("processes", processes)


def sizes_to_try(
    dims: Mapping[str, int | Sequence[int]] | None, shapes: Mapping[str, Sequence[int]] | None
) -> list[Sizes]:
    """Every combination of the dimensions' values."""
    values_by_dim = {}
    for name, values in (dims or {}).items():
        # A size of 0 is allowed, since a KV cache may be empty.
        values_by_dim[name] = counts(f"dimension {name}", values, allows_zero=True)
    for name, shape in (shapes or {}).items():
        if not isinstance(shape, Sequence) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise BadInput(f"the shape of {name} must be whole numbers, not {shape!r}")

    combinations = []
    for values in itertools.product(*values_by_dim.values()):
        sizes_by_dim = dict(zip(values_by_dim, values, strict=True))
        combinations.append(Sizes(sizes_by_dim, dict(shapes or {})))
    return combinations


def counts(name: str, given: Any, allows_zero: bool = False) -> list[int]:
    """The distinct values of an option that takes one whole number or several."""
    values = list(dict.fromkeys(given)) if isinstance(given, Iterable) else [given]
    if not values:
        raise BadInput(f"{name} must be a whole number, 1 or more, not {given!r}")
    for value in values:
        if not (allows_zero and value == 0):
            require_count(name, value)
    return [int(value) for value in values]


def named_engines(given: Sequence[str] | str, timeout: float) -> dict[str, Engine]:
    """The engines with these names, which may be a list or a text with commas."""
    listed = given.split(",") if isinstance(given, str) else given
    names = [name.strip().lower() for name in listed] or [""]
    references: dict[str, str] = {}
    if not BUILT_IN.keys() >= set(names):
        for name, reference in plugins.installed():
            references.setdefault(name, reference)  # Of two with one name, the first has it.

    for name in names:
        if name not in BUILT_IN and name not in references:
            choices = ", ".join(BUILT_IN | references)
            raise BadInput(f"there is no engine {name!r}; choose from {choices}")
        if names.count(name) > 1:
            raise BadInput(f"the engine {name} is named twice")
    return {
        name: BUILT_IN.get(name) or plugins.stand_in(references[name], timeout) for name in names
    }


def engines_for(
    given: Sequence[str] | str, sources: Sequence[Source], timeout: float
) -> dict[str, Engine]:
    """The named engines. Each must take one of the models, and each model needs an engine."""
    engines = named_engines(given, timeout)
    for name, engine in engines.items():
        if not any(engine.takes(source.format) for source in sources):
            raise _wrong_kind(name, engine, sources[0])
    for source in sources:
        if not any(engine.takes(source.format) for engine in engines.values()):
            first = next(iter(engines))
            raise _wrong_kind(first, engines[first], source)
    return engines


def _wrong_kind(name: str, engine: Engine, source: Source) -> BadInput:
    kind = "an ONNX file" if source.format == "onnx" else f"a {_FRAMEWORKS[source.format]} model"
    return BadInput(f"{name} runs {_FRAMEWORKS[engine.form]} models, and {source.given} is {kind}")
