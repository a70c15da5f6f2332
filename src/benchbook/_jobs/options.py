"""Read a job's options, and refuse those that cannot be used."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchbook._core.arguments import require_count
from benchbook._core.errors import BadInput
from benchbook._engines import BUILT_IN
from benchbook._engines.engine import Engine
from benchbook._models.inputs import Sizes
from benchbook._models.source import Source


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


def chosen_engines(given: Sequence[str] | str, source: Source) -> dict[str, Engine]:
    names = [n.strip().lower() for n in (given.split(",") if isinstance(given, str) else given)]
    for name in names or [""]:
        if name not in BUILT_IN:
            raise BadInput(f"there is no engine {name!r}; choose from {', '.join(BUILT_IN)}")
        if names.count(name) > 1:
            raise BadInput(f"the engine {name} is named twice")
        if not BUILT_IN[name].takes(source.form):
            raise BadInput(f"{name} runs PyTorch models, and {source.given} is an ONNX file")
    return {name: BUILT_IN[name] for name in names}


def require_inputs(inputs: Any, calibrate: bool, sized: bool, engines: Iterable[Engine]) -> None:
    if inputs is not None and not os.path.exists(inputs):
        raise BadInput(f"there is no file or folder {os.fspath(inputs)}")
    if inputs is not None and sized:
        raise BadInput("the samples of --inputs have their own sizes; leave out --dim and --shape")
    if calibrate and (inputs is None or all(engine.form != "onnx-int8" for engine in engines)):
        raise BadInput("--calibrate needs --inputs, and ort-int8 among the engines")
