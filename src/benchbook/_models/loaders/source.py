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
from benchbook._models.loaders.checkpoint import OTHER_KINDS

#: A folder that holds this file is not searched for models.
IGNORE = ".benchbook-ignore"
#: Names of files that say nothing of the model.
GENERIC = ("model", "inference")
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_LIKE = (
    ".onnx",
    ".ort",
    ".py",
    ".pt",
    ".pth",
    ".bin",
    ".safetensors",
    ".json",
    ".csv",
    ".gguf",
)
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_PADDLE = (".json", ".pdmodel", ".pdiparams")
_KINDS = "an .onnx file, a saved Paddle model, a Hugging Face id or folder, or file.py:function"


@dataclass(frozen=True)
class Source:
    """``kind`` is onnx, paddle, folder, hub or function. ``given`` is the user's text."""

    kind: str
    location: str
    given: str
    function: str = ""

    @property
    def format(self) -> str:
        """The form that it comes in."""
        return self.kind if self.kind in ("onnx", "paddle") else "pytorch"

    def needs(self) -> list[str]:
        """The modules that it takes to load and export."""
        if self.kind == "paddle":  # Its export is optional.
            return ["paddle"]
        more = {"onnx": [], "function": ["torch", "onnxscript"]}
        return ["onnxruntime", "onnx", *more.get(self.kind, [*more["function"], "transformers"])]

    def slow_imports(self) -> list[str]:
        """What a process that runs it in its own framework spends seconds on."""
        return ["transformers.modeling_layers"] if self.kind in ("hub", "folder") else []

    def digest(self) -> str:
        """A hash of the content, with the weights. A hub model counts by its id alone."""
        whole = hashlib.sha256(
            f"{self.location if self.kind == 'hub' else ''}{self.function}".encode()
        )
        for path in self.files():
            try:
                with open(path, "rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
            except OSError:
                whole.update(b"unreadable")  # Loading it will say why.
        return whole.hexdigest()

    def files(self) -> list[Path]:
        path = Path(self.location)
        if self.kind == "folder":
            patterns = ["config.json", *_WEIGHTS]
            if (path / "modules.json").is_file():
                patterns += ["modules.json", *(f"[0-9]*_*/{pattern}" for pattern in patterns)]
            return sorted(file for pattern in patterns for file in path.glob(pattern))
        if self.kind == "paddle":
            return [path, paddle_weights(path)]
        if self.kind == "onnx":
            from benchbook._models.loaders.onnx_file import external_files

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
        if not files and len(saved := _paddle_models(path)) == 1:
            return Source("paddle", str(saved[0]), os.path.join(given, saved[0].name))
        if not files and saved:
            raise BadInput(
                f"{given} holds {len(saved)} Paddle models; name one, as {saved[0].name}"
            )
        for name, text in OTHER_KINDS.items():
            if (path / name).is_file():
                raise BadInput(f"{given} {text}")
        found = f"{len(files)} .onnx files" if files else "no .onnx file, no Paddle model"
        raise BadInput(f"{given} holds {found}, and no config.json with weights; name one model")
    if program := _paddle_program(path):
        return Source("paddle", str(program), given)
    if os.path.isfile(path):
        if path.suffix in (".pdparams", ".pdiparams"):
            raise BadInput(f"{given} has weights but no program; save both with paddle.jit.save")
        if path.suffix == ".py":
            raise BadInput(f"name the function that returns the model: {given}:function")
        if path.suffix in _FILE_LIKE[1:]:
            raise BadInput(f"{given} is not a kind of model that can be run; give {_KINDS}")
        return Source("onnx", str(path), given)
    local = given.lower().endswith(_FILE_LIKE + _PADDLE) or not isinstance(model, str)
    if local or not _HUB_ID.fullmatch(given):
        raise BadInput(f"there is no file or folder {given}")
    return Source("hub", given, given)


def discover(model: str | os.PathLike[str]) -> list[Source]:
    """The model, or else every model in a folder and below it."""
    if not os.path.isdir(model):
        return [identify(model)]
    if not (found := list(_walk(os.fspath(model)))):
        raise BadInput(
            f"{os.fspath(model)} holds no .onnx file, and no Paddle or Hugging Face model"
        )
    return found


def short_names(sources: Sequence[Source], suffixes: bool = False) -> dict[Source, str]:
    """With as many of their folders as it takes to tell them apart."""
    paths = {}
    for source in sources:
        path, whole = Path(redacted(source.location)), suffixes or source.kind in ("hub", "folder")
        paths[source] = [*(path if whole else path.with_suffix("")).parts]
        paths[source] += [source.function] if source.function else []
    depths = {
        s: 1 + ((Path(p[-1]).stem if suffixes else p[-1]) in GENERIC) for s, p in paths.items()
    }
    while True:
        names = {source: "/".join(paths[source][-depth:]) for source, depth in depths.items()}
        counts = Counter(names.values())
        alike = [s for s in sources if counts[names[s]] > 1 and depths[s] < len(paths[s])]
        if not alike:
            return names
        depths |= {source: depths[source] + 1 for source in alike}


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
            if "modules.json" in files:  # Those folders hold its own steps.
                below[:] = [name for name in below if not re.match(r"\d+_", name)]
        for saved in _paddle_models(Path(folder)):
            yield Source("paddle", os.path.abspath(saved), os.path.join(folder, saved.name))
        for name in sorted(files):
            if name.lower().endswith(".onnx") and name[0] != ".":
                path = os.path.join(folder, name)
                yield Source("onnx", os.path.abspath(path), path)


def _is_pretrained(folder: Path) -> bool:
    if (folder / "modules.json").is_file() and any(any(folder.glob(f"0_*/{w}")) for w in _WEIGHTS):
        return True
    return (folder / "config.json").is_file() and any(any(folder.glob(w)) for w in _WEIGHTS)


def paddle_weights(program: str | Path) -> Path:
    return Path(program).with_suffix(".pdiparams")


def _paddle_models(folder: Path) -> list[Path]:
    """One that is saved in both formats counts once."""
    files = (p for p in folder.glob("[!.]*") if p.suffix in _PADDLE)
    return sorted({found for file in files if (found := _paddle_program(file.with_suffix("")))})


def _paddle_program(path: Path) -> Path | None:
    """Given any of a saved model's files, or the prefix that they share."""
    if path.suffix != ".pdiparams" and os.path.isfile(path):
        candidates = [path]
    else:
        prefix = str(path).removesuffix(".pdiparams")
        candidates = [Path(prefix + suffix) for suffix in _PADDLE[:2]]
    for file in filter(os.path.isfile, candidates):
        if file.suffix == ".pdmodel" or (file.suffix == ".json" and _is_paddles(file)):
            return file
    return None


def _is_paddles(json: Path) -> bool:
    try:
        with open(json, "rb") as file:
            return paddle_weights(json).is_file() or b'"base_code"' in file.read(64)
    except OSError:
        return False
