"""Compose ``predict.py`` from a part for the engine and a part for the samples."""

import pprint
from pathlib import Path

import numpy as np

from benchbook._engines.engine import Recipe
from benchbook._models import feed_file
from benchbook._models.facts import Facts

_PARTS = Path(__file__).with_name("parts")
#: For each way to make a feed, what a sample is, and the packages that it takes.
_SAMPLES = {
    "arrays": ("dicts of arrays, by input name", ""),
    "strings": ("texts", ""),
    "text": ("texts, or pairs of texts", "tokenizers"),
    "text by transformers": ("texts, or pairs of texts", "transformers"),
    "image": ("paths of images", "pillow transformers"),
}


def script(recipe: Recipe, model: str, threads: int, facts: Facts) -> str:
    how, settings = facts.processing[:2] if facts.processing else ("arrays", {})
    what, packages = _SAMPLES[how]
    _, feed = next(feed_file.read(facts.own.feeds))
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    constants = {"MODEL": model, "THREADS": threads, **settings}
    constants["INPUTS"] = {name: (value.dtype.name, value.ndim) for name, value in arrays.items()}
    # Each part has its imports, a blank line, and its code.
    parts = [_part(how).partition("\n\n"), recipe.code.partition("\n\n")]
    return _part("predict").format(
        what=what,
        packages=" ".join(filter(None, ["numpy", recipe.packages, packages])),
        imports="\n".join(filter(None, (imports.strip() for imports, _, _ in parts))),
        constants="\n".join(
            f"{name} = {pprint.pformat(value, sort_dicts=False)}"
            for name, value in constants.items()
        ),
        code="\n\n\n".join(code.strip() for _, _, code in parts),
    )


def _part(name: str) -> str:
    return (_PARTS / f"{name.replace(' ', '_')}.txt").read_text(encoding="utf-8")
