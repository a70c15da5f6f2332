"""Read a job's options, and refuse those that cannot be used."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchbook._core.arguments import require_count
from benchbook._core.errors import BadInput
from benchbook._engines import BUILT_IN, plugins
from benchbook._engines.engine import Engine
from benchbook._models.inputs import Sizes
from benchbook._models.source import Source, identify, short_names

_FRAMEWORKS = {"onnx": "ONNX", "paddle": "Paddle", "pytorch": "PyTorch"}


def named_sources(models: Any) -> dict[str, Source]:
    """A model that is given twice is timed twice."""
    sources = [identify(m) for m in ([models] if isinstance(models, str | os.PathLike) else models)]
    if not sources:
        raise BadInput("there are no models to run")
    short = short_names([*{(s.location, s.function): s for s in sources}.values()], suffixes=True)
    by_place = {(source.location, source.function): name for source, name in short.items()}
    names = [by_place[source.location, source.function] for source in sources]
    return {
        name if names.count(name) == 1 else f"{name} ({number})": source
        for number, (name, source) in enumerate(zip(names, sources, strict=True), 1)
    }


def sizes_to_try(
    dims: Mapping[str, int | Sequence[int]] | None, shapes: Mapping[str, Sequence[int]] | None
) -> list[Sizes]:
    """Every combination of the dimensions' values."""
    axes = {name: counts(f"dimension {name}", v, 0) for name, v in (dims or {}).items()}
    for name, shape in (shapes or {}).items():
        if not isinstance(shape, Sequence) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise BadInput(f"the shape of {name} must be whole numbers, not {shape!r}")
    combinations = itertools.product(*axes.values())
    return [
        Sizes(dict(zip(axes, values, strict=True)), dict(shapes or {})) for values in combinations
    ]


def counts(name: str, value: Any, least: int = 1) -> list[int]:
    values = list(dict.fromkeys(value if isinstance(value, Iterable) else [value]))
    for each in values or [None]:
        if least or each != 0:  # A cache may be empty.
            require_count(name, each)
    return [int(each) for each in values]


def named_engines(given: Sequence[str] | str, timeout: float) -> dict[str, Engine]:
    names = [n.strip().lower() for n in (given.split(",") if isinstance(given, str) else given)]
    # Of two with one name, the built-in one or else the first has it.
    added = {} if names and BUILT_IN.keys() >= {*names} else dict(plugins.installed()[::-1])
    for name in names or [""]:
        if name not in BUILT_IN and name not in added:
            choice = ", ".join(BUILT_IN | dict(sorted(added.items())))
            raise BadInput(f"there is no engine {name!r}; choose from {choice}")
        if names.count(name) > 1:
            raise BadInput(f"the engine {name} is named twice")
    return {n: BUILT_IN.get(n) or plugins.stand_in(added[n], timeout) for n in names}


def chosen_engines(
    given: Sequence[str] | str, sources: Sequence[Source], timeout: float
) -> dict[str, Engine]:
    names = [*(engines := named_engines(given, timeout))]
    unfit = [
        (n, sources[0]) for n, e in engines.items() if not any(e.takes(s.form) for s in sources)
    ]
    unfit += [(names[0], s) for s in sources if not any(e.takes(s.form) for e in engines.values())]
    for name, source in unfit:
        wanted, found = _FRAMEWORKS[engines[name].form], _FRAMEWORKS[source.form]
        kind = "an ONNX file" if source.form == "onnx" else f"a {found} model"
        raise BadInput(f"{name} runs {wanted} models, and {source.given} is {kind}")
    return engines


def require_inputs(inputs: Any, calibrate: bool, sized: bool, engines: Iterable[Engine]) -> None:
    if inputs is not None and sized:
        raise BadInput("the samples of --inputs have their own sizes; leave out --dim and --shape")
    if calibrate and (inputs is None or all(engine.form != "onnx-int8" for engine in engines)):
        raise BadInput("--calibrate needs --inputs, and ort-int8 among the engines")
