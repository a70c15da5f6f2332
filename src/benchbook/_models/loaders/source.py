"""What a ``MODEL`` argument names: an ONNX file, a Paddle or Hugging Face model, or a function."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._core.privacy import redacted
from benchbook._models.loaders import checkpoint_files
from benchbook._models.loaders.paddle_files import (
    PADDLE_SUFFIXES,
    paddle_program,
    paddle_programs_in,
)
from benchbook._models.loaders.paddle_files import paddle_weights as paddle_weights

#: A folder that holds this file is not searched for models.
IGNORE = ".benchbook-ignore"
#: Names of files that say nothing of the model.
GENERIC = ("model", "inference")

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# Files that users may take for a model, though they cannot be run as they are.
_UNRUNNABLE_SUFFIXES = (".ort", ".pt", ".pth", ".bin", ".safetensors", ".json", ".csv", ".gguf")
# A name that ends in one of these is meant as a file's, and is not looked up on the hub.
_FILE_SUFFIXES = (".onnx", ".py", *_UNRUNNABLE_SUFFIXES, *PADDLE_SUFFIXES)
_KINDS = "an .onnx file, a saved Paddle model, a Hugging Face id or folder, or file.py:function"


@dataclass(frozen=True)
class Source:
    """A model as the user named it. Nothing of it is loaded yet."""

    #: One of onnx, paddle, folder, hub and function.
    kind: str
    #: An absolute path, or an id on the hub.
    location: str
    #: The user's own text, for messages.
    given: str
    #: The function's name, if the location is a Python file.
    function: str = ""

    @property
    def format(self) -> str:
        """The format that the model comes in: onnx, paddle or pytorch."""
        return self.kind if self.kind in ("onnx", "paddle") else "pytorch"

    def needs(self) -> list[str]:
        """The modules that it takes to load and export the model."""
        if self.kind == "paddle":  # Its export is optional.
            return ["paddle"]
        modules = ["onnxruntime", "onnx"]
        if self.format == "pytorch":
            modules += ["torch", "onnxscript"]
        if self.kind in ("folder", "hub"):
            modules.append("transformers")
        return modules

    def digest(self) -> str:
        """A hash of the content, with the weights. A hub model counts by its id alone."""
        name = self.location if self.kind == "hub" else self.function
        whole = hashlib.sha256(name.encode())
        for path in self.files():
            try:
                with open(path, "rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
            except OSError:
                whole.update(b"unreadable")  # Loading it will say why.
        return whole.hexdigest()

    def files(self) -> list[Path]:
        """The local files that define the model and hold its weights."""
        path = Path(self.location)
        if self.kind == "hub":
            return []
        if self.kind == "folder":
            return checkpoint_files.model_files(path)
        if self.kind == "paddle":
            return [path, paddle_weights(path)]
        if self.kind == "onnx":
            from benchbook._models.loaders.onnx_file import external_files

            return [path, *external_files(path)]
        return [path]


def identify(model: str | os.PathLike[str]) -> Source:
    """The one model that an argument names. Whatever is on the disk goes before a hub id."""
    given = os.fspath(model)
    if not given:
        raise BadInput(f"the model's name is empty; give {_KINDS}")
    path = Path(os.path.abspath(os.path.expanduser(given)))

    script, _, function = str(path).rpartition(":")
    if script.endswith(".py") and not os.path.exists(path):
        if not os.path.isfile(script):
            raise BadInput(f"there is no file {given.rpartition(':')[0]}")
        return Source("function", script, given, function=function)
    if os.path.isdir(path):
        return _model_in_folder(path, given)
    program = paddle_program(path)
    if program:
        return Source("paddle", str(program), given)
    if os.path.isfile(path):
        _refuse_unrunnable_file(path, given)
        return Source("onnx", str(path), given)

    means_a_path = not isinstance(model, str) or given.lower().endswith(_FILE_SUFFIXES)
    if means_a_path or not _HUB_ID.fullmatch(given):
        raise BadInput(f"there is no file or folder {given}")
    return Source("hub", given, given)


def _model_in_folder(folder: Path, given: str) -> Source:
    if checkpoint_files.holds_checkpoint(folder):
        return Source("folder", str(folder), given)

    onnx_files = sorted(folder.glob("*.onnx"))
    if len(onnx_files) == 1:
        return Source("onnx", str(onnx_files[0]), os.path.join(given, onnx_files[0].name))
    programs = [] if onnx_files else paddle_programs_in(folder)
    if len(programs) == 1:
        return Source("paddle", str(programs[0]), os.path.join(given, programs[0].name))
    if programs:
        raise BadInput(
            f"{given} holds {len(programs)} Paddle models; name one, as {programs[0].name}"
        )

    for name, explanation in checkpoint_files.OTHER_KINDS.items():
        if (folder / name).is_file():
            raise BadInput(f"{given} {explanation}")
    contents = f"{len(onnx_files)} .onnx files" if onnx_files else "no .onnx file, no Paddle model"
    raise BadInput(f"{given} holds {contents}, and no config.json with weights; name one model")


def _refuse_unrunnable_file(path: Path, given: str) -> None:
    if path.suffix in (".pdparams", ".pdiparams"):
        raise BadInput(f"{given} has weights but no program; save both with paddle.jit.save")
    if path.suffix == ".py":
        raise BadInput(f"name the function that returns the model: {given}:function")
    if path.suffix in _UNRUNNABLE_SUFFIXES:
        raise BadInput(f"{given} is not a kind of model that can be run; give {_KINDS}")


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
        if IGNORE in file_names or real_path in visited:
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


def short_names(sources: Sequence[Source], suffixes: bool = False) -> dict[Source, str]:
    """A name for each model, with as many of its folders as it takes to tell it from the others.

    With ``suffixes``, a file's name keeps its suffix.
    """
    parts = {source: _name_parts(source, suffixes) for source in sources}
    depths = {}
    for source in sources:
        last_part = parts[source][-1]
        stem = Path(last_part).stem if suffixes else last_part
        depths[source] = 2 if stem in GENERIC else 1

    while True:
        names = {source: "/".join(parts[source][-depth:]) for source, depth in depths.items()}
        counts = Counter(names.values())
        to_lengthen = [
            source
            for source, name in names.items()
            if counts[name] > 1 and depths[source] < len(parts[source])
        ]
        if not to_lengthen:
            return names
        for source in to_lengthen:
            depths[source] += 1


def _name_parts(source: Source, keeps_suffix: bool) -> list[str]:
    """The parts of a model's longest name: its folders, its file and its function."""
    path = Path(redacted(source.location))
    is_file = source.kind not in ("hub", "folder")
    if is_file and not keeps_suffix:
        path = path.with_suffix("")
    parts = list(path.parts)
    if source.function:
        parts.append(source.function)
    return parts
