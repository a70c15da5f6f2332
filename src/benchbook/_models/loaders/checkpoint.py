"""A Hugging Face folder or id: its files, and what kind of model they hold.

The libraries load a model only from a local folder. Given an id, they would ask the hub for more
than files, and would take an error of the hub for a file that is not there.
"""

import contextlib
import importlib.util
import json
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from benchbook._core import hub
from benchbook._core.errors import BadInput

OWN_FUNCTION = "load it in a function of your own, and pass file.py:function"
#: What a file shows a checkpoint to be, and what to do.
OTHER_KINDS = {
    "adapter_config.json": "holds a PEFT adapter; merge it into its base model with "
    "merge_and_unload(), save that to a new folder, and pass the folder",
    "model_index.json": "is a diffusers pipeline of several models; return one of them, with its "
    "inputs, from a function, and pass file.py:function",
}
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
IMAGE_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# What transformers reads beside a config, apart from a vocabulary and the weights.
_SETTINGS = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    *IMAGE_PROCESSOR_FILES,
)
# sentence-transformers takes the first of these that it finds.
_SENTENCE_SETTINGS = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_CROSS_ENCODER_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")


class Checkpoint:
    def __init__(self, location: str, given: str, otherwise: str = OWN_FUNCTION) -> None:
        """A refusal of a kind of checkpoint ends with ``otherwise``."""
        self.location, self.given, self._otherwise = location, given, otherwise
        self._is_local = os.path.isdir(location)
        self._files: dict[str, Path | None] = {}

    def file(self, *parts: str) -> Path | None:
        """The file, fetched if it is on the hub, or None if the checkpoint has none."""
        name = str(PurePosixPath(*parts))
        if name not in self._files:
            path = Path(self.location, name)
            local = path if path.is_file() else None
            self._files[name] = local if self._is_local else hub.find(self.location, name)
        return self._files[name]

    def settings(self, *parts: str) -> Any:
        """What a JSON file holds. A file that is not there has no settings."""
        path = self.file(*parts)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise BadInput(f"{self.given}: {parts[-1]} is damaged: {error}") from None

    @cached_property
    def steps(self) -> list[tuple[str, str]]:
        """For a sentence-transformers model, the class and the folder of each of its modules."""
        try:
            return [(module["type"], module["path"]) for module in self.settings("modules.json")]
        except (KeyError, TypeError):
            raise BadInput(f"{self.given}: modules.json must list types and paths") from None

    @property
    def subfolder(self) -> str:
        """Where the transformers model lies."""
        return self.steps[0][1] if self.steps else ""

    @property
    def config(self) -> Any:
        """The transformers config. Another program's config.json may be any JSON."""
        config = self.settings(self.subfolder, "config.json")
        return config if isinstance(config, dict) else {}

    @property
    def sentence_class(self) -> str | None:
        """The class of sentence-transformers that saved it, if that library did."""
        if self.steps:
            saved = self.settings("config_sentence_transformers.json")
            return str(saved.get("model_type", "SentenceTransformer"))
        named = next(iter(self.config.get("architectures") or ()), "")
        marked = any(key in self.config for key in _CROSS_ENCODER_KEYS)
        return "CrossEncoder" if marked and named.endswith("Classification") else None

    def fetch_settings(self) -> str:
        """Refuse what cannot be run, fetch all but the weights, and return the local folder."""
        root = self.file("config.json") or self.file("modules.json")
        for name, text in OTHER_KINDS.items():
            if self.file(name):
                raise BadInput(f"{self.given} {text}")
        if not root:
            raise hub.not_found(self.given)
        self._require_runnable()
        if not self._is_local:
            for name in (*_SETTINGS, *self._vocabulary_files()):
                self.file(self.subfolder, name)
            for name in _SENTENCE_SETTINGS if self.steps else ():
                if self.file(self.subfolder, name):
                    break
        return str(root.parent)

    def fetch_weights(self) -> None:
        for _, folder in self.steps[1:]:
            if self.file(folder, "config.json"):
                self._fetch_weights_in(folder)
        if not self._fetch_weights_in(self.subfolder) and not self._is_local:
            raise BadInput(
                f"{self.given} has no PyTorch weights; if it has an .onnx file, download the "
                "repository and pass that file"
            )

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Make a refusal of whatever goes wrong in loading it."""
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # safetensors, transformers and PyTorch each have their kinds.
            cause = " ".join(str(error).split())
            if "custom code" in cause:
                raise self._needs_own_code() from None
            raise BadInput(
                f"cannot load {self.given}: {type(error).__name__}: {cause[:1500]}"
            ) from None

    def _require_runnable(self) -> None:
        first_step = self.steps[0][0].rpartition(".")[2] if self.steps else "Transformer"
        if first_step != "Transformer":
            raise BadInput(
                f"{self.given} is a sentence-transformers model that starts with a {first_step} "
                f"step, which benchbook cannot run; {self._otherwise}"
            )
        if self.sentence_class not in (None, "SentenceTransformer", "CrossEncoder"):
            raise BadInput(
                f"{self.given} is a {self.sentence_class}, which benchbook cannot run; "
                f"{self._otherwise}"
            )
        # sentence-transformers would put a default in the place of such an activation.
        activations = [self.settings(folder, "config.json") for _, folder in self.steps[1:]]
        activations = [each.get("activation_function") for each in activations]
        if self.steps:
            activations += [self.settings("config_sentence_transformers.json").get("activation_fn")]
        if any(name and not name.startswith("torch.") for name in activations):
            raise self._needs_own_code()
        if "pretrained_cfg" in self.config and importlib.util.find_spec("timm") is None:
            raise BadInput(f"{self.given} is a timm model; install timm, or {self._otherwise}")
        if isinstance(method := self.config.get("quantization_config"), dict):
            raise BadInput(
                f"{self.given} is already quantized, by {method.get('quant_method', 'a tool')}, "
                f"whose kernels benchbook does not run; pass the float model, or {self._otherwise}"
            )

    def _needs_own_code(self) -> BadInput:
        return BadInput(f"{self.given} needs its own code, which is never run; {self._otherwise}")

    def _vocabulary_files(self) -> list[str]:
        """The files that its tokenizer's class reads."""
        from transformers.models.auto import tokenization_auto as auto

        saved = self.settings(self.subfolder, "tokenizer_config.json").get("tokenizer_class")
        usual = auto.TOKENIZER_MAPPING_NAMES.get(self.config.get("model_type"))
        names: list[str] = []
        for class_name in filter(None, [saved, self.config.get("tokenizer_class"), usual]):
            with contextlib.suppress(ImportError):  # Loading it will name the missing library.
                tokenizer_class = auto.tokenizer_class_from_name(class_name)
                names += getattr(tokenizer_class, "vocab_files_names", {}).values()
        return names

    def _fetch_weights_in(self, folder: str) -> bool:
        """Fetch one set of weights, whole or in shards, and say whether there is one."""
        for name in filter(None, [self.config.get("transformers_weights"), *WEIGHTS]):
            if self.file(folder, name):
                return True
            shards = set(self.settings(folder, f"{name}.index.json").get("weight_map", {}).values())
            if shards and all(self.file(folder, shard) for shard in shards):
                return True
        return False


def beside(model_file: str, given: str) -> Checkpoint:
    """The settings that lie beside a model's file. A repository keeps exports one folder below."""
    folder = Path(model_file).parent
    if folder.name == "onnx":
        own_files = (*TOKENIZER_FILES, *IMAGE_PROCESSOR_FILES)
        own_settings = any((folder / name).is_file() for name in own_files)
        if not own_settings or (folder.parent / "modules.json").is_file():
            folder = folder.parent
    return Checkpoint(str(folder), given)
