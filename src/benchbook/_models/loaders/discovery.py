"""Find every model in a folder and below it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models.loaders import checkpoint_files
from benchbook._models.loaders.paddle_files import paddle_programs_in
from benchbook._models.loaders.source import Source, identify

#: A folder that holds this file is not searched for models.
IGNORE_FILE = ".benchbook-ignore"


def discover(model: str | os.PathLike[str]) -> list[Source]:
    """The model that is named, or else every model in a folder and below it."""
    if not os.path.isdir(model):
        return [identify(model)]
    top = os.fspath(model)
    sources: list[Source] = []
    for folder, file_names in _folders_to_search(top):
        sources += _models_in(folder, file_names)
    if not sources:
        raise BadInput(f"{top} holds no .onnx file, and no Paddle or Hugging Face model")
    return sources


def _folders_to_search(top: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder that may hold models, with its files' names. Links are followed only once."""
    visited = set()
    for folder, subfolders, file_names in os.walk(top, followlinks=True):
        real_path = os.path.realpath(folder)
        if IGNORE_FILE in file_names or real_path in visited:
            subfolders.clear()
            continue
        visited.add(real_path)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if "modules.json" in file_names and checkpoint_files.holds_checkpoint(Path(folder)):
            # The numbered folders of a sentence-transformers model hold its own steps.
            subfolders[:] = [name for name in subfolders if not re.match(r"\d+_", name)]
        yield folder, file_names


def _models_in(folder: str, file_names: list[str]) -> Iterator[Source]:
    if checkpoint_files.holds_checkpoint(Path(folder)):
        yield identify(folder)
    for program in paddle_programs_in(Path(folder)):
        yield Source("paddle", os.path.abspath(program), os.path.join(folder, program.name))
    for name in sorted(file_names):
        if name.lower().endswith(".onnx") and not name.startswith("."):
            path = os.path.join(folder, name)
            yield Source("onnx", os.path.abspath(path), path)
