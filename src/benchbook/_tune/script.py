"""Compose ``predict.py`` from a part for the engine and a part for the samples."""

import inspect
import pprint
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.snapshot import Array
from benchbook._engines.engine import Recipe
from benchbook._models import feed_file
from benchbook._models.facts import Facts
from benchbook._models.pictures import open_picture
from benchbook._models.task import Task
from benchbook._ort.int8_probe import int8_overflows

_PARTS = Path(__file__).with_name("parts")
#: What a sample is, for each part that prepares samples.
_SAMPLES = {
    "arrays": "dicts of arrays, by input name",
    "strings": "texts",
    "text": "texts, or pairs of texts",
    "text by transformers": "texts, or pairs of texts",
    "image": "paths of images",
}


def script(recipe: Recipe, model: str, threads: int, task: Task, guards_int8: bool) -> str:
    """With ``guards_int8``, it refuses to load on a CPU where the model's int8 would overflow."""
    facts, processing = task.facts, task.facts.processing
    part = processing.part if processing else "arrays"
    _, feed = next(feed_file.read(facts.own.feeds))
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    inputs: dict[str, Any] = dict.fromkeys(feed)
    inputs |= {name: (value.dtype.name, value.ndim) for name, value in arrays.items()}
    constants = {
        "MODEL": model,
        "THREADS": threads,
        "INPUTS": inputs,
        "OUTPUTS": {n: (facts.names.index(n), has_batch_axis(facts, n)) for n in task.answers},
        "INDEPENDENT_ROWS": facts.independent_rows,
        "TAKES_RAW_SAMPLES": bool(processing),
        **(processing.settings if processing else {}),
    }

    # Each part has its imports, a blank line, and its code.
    parts = [_part(part), recipe.code]
    if part == "image":
        parts.append(f"\n\n{inspect.getsource(open_picture)}")
    if guards_int8:
        parts += [f"\n\n{inspect.getsource(int8_overflows)}", _part("int8 guard")]
    imports = [text.partition("\n\n")[0].strip() for text in parts]
    return _part("predict").format(
        what=_SAMPLES[part],
        packages=" ".join(packages(recipe, facts)),
        imports="\n".join(filter(None, imports)),
        constants="\n".join(
            f"{name} = {pprint.pformat(value, sort_dicts=False)}"
            for name, value in constants.items()
        ),
        code="\n\n\n".join(text.partition("\n\n")[2].strip() for text in parts),
    )


def packages(recipe: Recipe, facts: Facts) -> list[str]:
    """What the script needs to have installed."""
    for_samples = facts.processing.packages.split() if facts.processing else []
    return list(dict.fromkeys(["numpy", recipe.packages, *for_samples]))


def has_batch_axis(facts: Facts, name: str) -> bool:
    """Whether the output is a batch of one for every sample."""

    def is_single(output: Any) -> bool:
        if isinstance(output, Array):
            return output.values.shape[:1] == (1,)
        return isinstance(output, list) and len(output) == 1

    outputs = (facts.reference[name, number] for number in range(len(facts.shapes)))
    return facts.leeway.finds.get(name) != 0 and all(map(is_single, outputs))


def _part(name: str) -> str:
    return (_PARTS / f"{name.replace(' ', '_')}.txt").read_text(encoding="utf-8")
