"""What a ``MODEL`` argument names: an ONNX file, a Paddle or Hugging Face model, or a function."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models.loaders import checkpoint_files
from benchbook._models.loaders.paddle_files import (
    PADDLE_SUFFIXES,
    paddle_program,
    paddle_programs_in,
    paddle_weights,
)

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

    checkpoint_files.refuse_other_kinds(folder, given)
    contents = f"{len(onnx_files)} .onnx files" if onnx_files else "no .onnx file, no Paddle model"
    raise BadInput(f"{given} holds {contents}, and no config.json with weights; name one model")


def _refuse_unrunnable_file(path: Path, given: str) -> None:
    if path.suffix in (".pdparams", ".pdiparams"):
        raise BadInput(f"{given} has weights but no program; save both with paddle.jit.save")
    if path.suffix == ".py":
        raise BadInput(f"name the function that returns the model: {given}:function")
    if path.suffix in _UNRUNNABLE_SUFFIXES:
        raise BadInput(f"{given} is not a kind of model that can be run; give {_KINDS}")
