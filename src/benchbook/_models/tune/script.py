"""Fill in the template of ``predict.py`` for a model and an engine."""

import inspect
import pprint
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from benchbook._measure.check.snapshot import Array
from benchbook._models.engines.recipe import Recipe
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.pictures import open_picture
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.reference import Reference
from benchbook._ort.int8_probe import int8_overflows

_TEMPLATE = Path(__file__).with_name("predict.py.jinja")


def script(
    model: PreparedModel,
    answer_names: list[str],
    recipe: Recipe,
    model_file: str,
    threads: int,
    guards_int8: bool,
) -> str:
    """The script's text. With ``guards_int8``, it will not load where int8 would overflow."""
    reference = model.reference
    outputs = {
        name: (reference.names.index(name), has_batch_axis(reference, name))
        for name in answer_names
    }
    constants = {
        "MODEL": model_file,
        "THREADS": threads,
        "INPUTS": _input_types(model),
        "OUTPUTS": outputs,
        "INDEPENDENT_ROWS": model.independent_rows,
        "TAKES_RAW_SAMPLES": bool(model.preprocessing),
    }
    if model.preprocessing:
        constants |= model.preprocessing.settings

    template = jinja2.Template(
        _TEMPLATE.read_text("utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    text: str = template.render(
        recipe=recipe,
        preprocessing=model.preprocessing.method if model.preprocessing else "arrays",
        packages=" ".join(packages(recipe, model)),
        constants={
            name: pprint.pformat(value, sort_dicts=False) for name, value in constants.items()
        },
        guards_int8=guards_int8,
        # The script gets copies of these, so that it does exactly what was checked.
        open_picture=inspect.getsource(open_picture),
        int8_overflows=inspect.getsource(int8_overflows),
    )
    return text


def packages(recipe: Recipe, model: PreparedModel) -> list[str]:
    """What the script needs to have installed."""
    for_samples = model.preprocessing.packages.split() if model.preprocessing else []
    return list(dict.fromkeys(["numpy", recipe.packages, *for_samples]))


def has_batch_axis(reference: Reference, name: str) -> bool:
    """Whether the output is a batch of one for every sample."""
    if reference.allowed.detection_axes.get(name) == 0:  # That axis lists detections, however many.
        return False
    outputs = (reference.outputs[name, number] for number in range(reference.count))
    return all(map(_is_batch_of_one, outputs))


def _is_batch_of_one(output: Any) -> bool:
    if isinstance(output, Array):
        return output.values.shape[:1] == (1,)
    return isinstance(output, list) and len(output) == 1


def _input_types(model: PreparedModel) -> dict[str, tuple[str, int] | None]:
    """Each input's type and its number of axes, or None for one that is no tensor."""
    types = {}
    for name, value in sample_file.first(model.samples_file).items():
        types[name] = (value.dtype.name, value.ndim) if isinstance(value, np.ndarray) else None
    return types
