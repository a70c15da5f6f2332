"""What a ``MODEL`` argument names: an ONNX file, a Hugging Face model or a function."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput

#: A folder that holds this file is not searched for models.
IGNORE = ".benchbook-ignore"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_LIKE = (".onnx", ".ort", ".py", ".pt", ".pth", ".bin", ".safetensors", ".json", ".csv")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_KINDS = "an .onnx file, a Hugging Face id or folder, or file.py:function"


@dataclass(frozen=True)
class Source:
    """``kind`` is ``onnx``, ``folder``, ``hub`` or ``function``. ``given`` is the user's text."""

    kind: str
    location: str
    given: str
    function: str = ""

    @property
    def form(self) -> str:
        """The form that it comes in."""
        return "onnx" if self.kind == "onnx" else "pytorch"

    def needs(self) -> list[str]:
        """The modules that it takes to load and export."""
        more = {"onnx": [], "function": ["torch", "onnxscript"]}
        return [
            "onnxruntime",
            "onnx",
            *more.get(self.kind, ["torch", "onnxscript", "transformers"]),
        ]

    def digest(self) -> str:
        """A hash of the content, with the weights. A hub model counts by its id alone."""
        whole = hashlib.sha256(
            f"{self.location if self.kind == 'hub' else ''}{self.function}".encode()
        )
        for path in self._files():
            try:
                with open(path, "rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
            except OSError:
                whole.update(b"unreadable")  # Loading it will say why.
        return whole.hexdigest()

    def _files(self) -> list[Path]:
        path = Path(self.location)
        if self.kind == "folder":
            return sorted(f for pattern in ("config.json", *_WEIGHTS) for f in path.glob(pattern))
        if self.kind == "onnx":
            from benchbook._models.onnx_file import external_files

            return [path, *external_files(path)]
        return [] if self.kind == "hub" else [path]


def identify(model: str | os.PathLike[str]) -> Source:
    given = os.fspath(model)
    path = Path(os.path.abspath(os.path.expanduser(given)))
    file, _, function = str(path).rpartition(":")
    if not given:
        raise BadInput(f"the model's name is empty; give {_KINDS}")
    if file.endswith(".py") and not os.path.exists(path):
        if not os.path.isfile(file):
            raise BadInput(f"there is no file {given.rpartition(':')[0]}")
        return Source("function", file, given, function)
    if os.path.isdir(path):
        if _is_pretrained(path):
            return Source("folder", str(path), given)
        if len(files := sorted(path.glob("*.onnx"))) == 1:
            return Source("onnx", str(files[0]), os.path.join(given, files[0].name))
        found = f"{len(files)} .onnx files" if files else "no .onnx file"
        raise BadInput(f"{given} holds {found}, and no config.json with weights; name one model")
    if os.path.isfile(path):
        if path.suffix == ".py":
            raise BadInput(f"name the function that returns the model: {given}:function")
        if path.suffix in _FILE_LIKE[1:]:
            raise BadInput(f"{given} is not a kind of model that can be run; give {_KINDS}")
        return Source("onnx", str(path), given)
    local = given.lower().endswith(_FILE_LIKE) or not isinstance(model, str)
    if local or not _HUB_ID.fullmatch(given):
        raise BadInput(f"there is no file or folder {given}")
    return Source("hub", given, given)


def discover(model: str | os.PathLike[str]) -> list[Source]:
    """The model, or else every model in a folder and below it."""
    if not os.path.isdir(model):
        return [identify(model)]
    if not (found := list(_walk(os.fspath(model)))):
        raise BadInput(f"{os.fspath(model)} holds no .onnx file and no Hugging Face model")
    return found


def _walk(top: str) -> Iterator[Source]:
    seen = set()
    for folder, below, files in os.walk(top, followlinks=True):
        below[:] = sorted(name for name in below if name[0] != ".")
        if IGNORE in files or os.path.realpath(folder) in seen:
            below.clear()
            continue
        seen.add(os.path.realpath(folder))
        if _is_pretrained(Path(folder)):
            yield identify(folder)
        for name in sorted(files):
            if name.lower().endswith(".onnx") and name[0] != ".":
                path = os.path.join(folder, name)
                yield Source("onnx", os.path.abspath(path), path)


def _is_pretrained(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(any(folder.glob(w)) for w in _WEIGHTS)
