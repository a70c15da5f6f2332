"""Fill in the template of ``predict.py`` for a model and an engine."""

import inspect
import pprint
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from benchbook._measure.check.snapshot import Array
from benchbook._models.engines.recipe import Recipe
from benchbook._models.inputs import batching, sample_file
from benchbook._models.inputs.pictures import open_picture
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.answer import Answer
from benchbook._models.quality.reference import Reference

LABELS = "labels.json"

_TEMPLATE = Path(__file__).with_name("predict.py.jinja")
_BATCHING_FUNCTIONS: tuple[Any, ...] = (
    batching.in_batches,
    batching.sorted_batches,
    batching.stacked,
    batching.one_row,
    batching.token_count,
)


@dataclass(frozen=True)
class Script:
    """All that decides what ``predict.py`` says."""

    model: PreparedModel
    #: The outputs that ``predict`` returns.
    answer_names: list[str]
    recipe: Recipe
    model_file: str
    threads: int
    batch: int = 1
    #: If it has classes, the script also gets ``classify``.
    answer: Answer | None = None
    #: Whether it refuses to load where int8 would overflow.
    guards_int8: bool = False

    def text(self) -> str:
        preprocessing = self.model.preprocessing
        template = jinja2.Template(
            _TEMPLATE.read_text("utf-8"),
            trim_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.StrictUndefined,
        )
        constants = self._constants()
        probe = self.recipe.int8_overflows if self.guards_int8 else None
        text: str = template.render(
            recipe=self.recipe,
            preprocessing=preprocessing.method if preprocessing else "arrays",
            packages=" ".join(packages(self.recipe, self.model)),
            constants={
                name: pprint.pformat(constants[name], sort_dicts=False) for name in constants
            },
            makes_batches=self.batch > 1,
            classes=self.answer if class_names(self.answer) else None,
            # The script gets copies of these, so that it does exactly what was checked.
            open_picture=inspect.getsource(open_picture),
            int8_overflows=inspect.getsource(probe) if probe else None,
            batching="\n\n".join(map(inspect.getsource, _BATCHING_FUNCTIONS)),
        )
        return text

    def _constants(self) -> dict[str, Any]:
        model = self.model
        reference = model.reference
        outputs = {
            name: (reference.names.index(name), has_batch_axis(reference, name))
            for name in self.answer_names
        }
        constants = {
            "MODEL": self.model_file,
            "THREADS": self.threads,
            "INPUTS": _input_types(model),
            "OUTPUTS": outputs,
            "INDEPENDENT_ROWS": model.independent_rows or self.batch > 1,
            "TAKES_RAW_SAMPLES": bool(model.preprocessing),
        }
        if self.batch > 1:
            assert model.batching
            constants["BATCH"] = self.batch
            constants["PAD_VALUES"] = model.batching.pad_values
            constants["TOKEN_AXES"] = model.batching.token_axes
        if model.preprocessing:
            constants |= model.preprocessing.settings
        return constants


def class_names(answer: Answer | None) -> list[str | int]:
    """What ``classify`` calls each class: its name, or else its index. There may be no classes."""
    if answer is None or answer.class_count is None:
        return []
    return [answer.class_names.get(index, index) for index in range(answer.class_count)]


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
