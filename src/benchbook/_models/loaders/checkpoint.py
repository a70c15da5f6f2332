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
from typing import Any, NamedTuple

from benchbook._core import hub
from benchbook._core.errors import BadInput
from benchbook._models.loaders.checkpoint_files import OTHER_KINDS

OWN_FUNCTION = "load it in a function of your own, and pass file.py:function"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
VOCABULARY_FILES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
)
IMAGE_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

# What transformers reads beside a config, apart from a vocabulary and the weights.
_SETTINGS_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    *IMAGE_PROCESSOR_FILES,
)
# sentence-transformers takes the first of these that it finds.
_SENTENCE_SETTINGS_FILES = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_CROSS_ENCODER_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")


class Step(NamedTuple):
    """One module of a sentence-transformers model, such as its encoder or its pooling."""

    class_path: str
    folder: str


class Checkpoint:
    """The files of a local folder, or of a model on the hub, which are fetched when first read."""

    def __init__(self, location: str, given: str, otherwise: str = OWN_FUNCTION) -> None:
        """A refusal of a kind of checkpoint ends with the advice in ``otherwise``."""
        self.location = location
        self.given = given
        self._otherwise = otherwise
        self._is_local = os.path.isdir(location)
        self._files: dict[str, Path | None] = {}

    def file(self, *parts: str) -> Path | None:
        """The file, fetched if it is on the hub, or None if the checkpoint has none."""
        name = str(PurePosixPath(*parts))
        if name not in self._files:
            self._files[name] = self._find(name)
        return self._files[name]

    def read_json(self, *parts: str) -> Any:
        """What a JSON file holds, or an empty dict if the file is not there."""
        path = self.file(*parts)
        if path is None:
            return {}
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise BadInput(f"{self.given}: {parts[-1]} is damaged: {error}") from None

    def settings(self, *parts: str) -> dict[str, Any]:
        """The settings in a JSON file. A file that is not there has none."""
        settings = self.read_json(*parts)
        if not isinstance(settings, dict):
            raise BadInput(f"{self.given}: {parts[-1]} is damaged: it must hold a JSON object")
        return settings

    @cached_property
    def steps(self) -> list[Step]:
        """The modules of a sentence-transformers model, encoder first. Other models have none."""
        malformed = BadInput(f"{self.given}: modules.json must list types and paths")
        modules = self.read_json("modules.json")
        try:
            steps = [Step(module["type"], module["path"]) for module in modules]
        except (KeyError, TypeError):
            raise malformed from None
        if not all(isinstance(value, str) for step in steps for value in step):
            raise malformed
        return steps

    @property
    def subfolder(self) -> str:
        """The folder, within the checkpoint, of the transformers model."""
        return self.steps[0].folder if self.steps else ""

    @property
    def config(self) -> dict[str, Any]:
        """The transformers config. Another program's config.json may be any JSON."""
        config = self.read_json(self.subfolder, "config.json")
        return config if isinstance(config, dict) else {}

    @property
    def architecture(self) -> str:
        """The name of the transformers class that saved the model, or an empty text."""
        names = self.config.get("architectures")
        if isinstance(names, list) and names:
            return str(names[0])
        return ""

    @property
    def sentence_class(self) -> str | None:
        """The class of sentence-transformers that saved the model, if that library did."""
        if self.steps:
            settings = self.settings("config_sentence_transformers.json")
            return str(settings.get("model_type", "SentenceTransformer"))
        is_marked = any(key in self.config for key in _CROSS_ENCODER_KEYS)
        if is_marked and self.architecture.endswith("Classification"):
            return "CrossEncoder"
        return None

    def fetch_settings(self) -> str:
        """Refuse what cannot be run, fetch all but the weights, and return the local folder."""
        top_file = self.file("config.json") or self.file("modules.json")
        for name, explanation in OTHER_KINDS.items():
            if self.file(name):
                raise BadInput(f"{self.given} {explanation}")
        if not top_file:
            raise hub.not_found(self.given)
        self._require_runnable()
        if not self._is_local:
            self._fetch_preprocessing_files()
        return str(top_file.parent)

    def fetch_weights(self) -> None:
        for step in self.steps[1:]:
            if self.file(step.folder, "config.json"):
                self._fetch_weights_in(step.folder)
        has_weights = self._fetch_weights_in(self.subfolder)
        if not has_weights and not self._is_local:
            raise BadInput(
                f"{self.given} has no PyTorch weights; if it has an .onnx file, download the "
                "repository and pass that file"
            )

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Raise whatever goes wrong in loading the checkpoint as ``BadInput``."""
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

    def _find(self, name: str) -> Path | None:
        if not self._is_local:
            return hub.find(self.location, name)
        path = Path(self.location, name)
        return path if path.is_file() else None

    def _require_runnable(self) -> None:
        if self.steps:
            self._require_runnable_steps()
        if "pretrained_cfg" in self.config and importlib.util.find_spec("timm") is None:
            raise BadInput(f"{self.given} is a timm model; install timm, or {self._otherwise}")
        quantization = self.config.get("quantization_config")
        if isinstance(quantization, dict):
            method = quantization.get("quant_method", "a tool")
            raise BadInput(
                f"{self.given} is already quantized, by {method}, "
                f"whose kernels benchbook does not run; pass the float model, or {self._otherwise}"
            )

    def _require_runnable_steps(self) -> None:
        first_step, *later_steps = self.steps
        first_class = first_step.class_path.rpartition(".")[2]
        if first_class != "Transformer":
            raise BadInput(
                f"{self.given} is a sentence-transformers model that starts with a {first_class} "
                f"step, which benchbook cannot run; {self._otherwise}"
            )
        if self.sentence_class not in ("SentenceTransformer", "CrossEncoder"):
            raise BadInput(
                f"{self.given} is a {self.sentence_class}, which benchbook cannot run; "
                f"{self._otherwise}"
            )
        activations = [self.settings("config_sentence_transformers.json").get("activation_fn")]
        for step in later_steps:
            activations.append(self.settings(step.folder, "config.json").get("activation_function"))
        # sentence-transformers would put a default in the place of any that is not PyTorch's.
        if any(name and not name.startswith("torch.") for name in activations):
            raise self._needs_own_code()

    def _needs_own_code(self) -> BadInput:
        return BadInput(f"{self.given} needs its own code, which is never run; {self._otherwise}")

    def _fetch_preprocessing_files(self) -> None:
        for name in (*_SETTINGS_FILES, *self._vocabulary_files()):
            self.file(self.subfolder, name)
        if self.steps:
            for name in _SENTENCE_SETTINGS_FILES:
                if self.file(self.subfolder, name):
                    break

    def _vocabulary_files(self) -> list[str]:
        """The files that are read by any class that transformers may choose for the tokenizer."""
        from transformers.models.auto import tokenization_auto

        class_names = [
            self.settings(self.subfolder, "tokenizer_config.json").get("tokenizer_class"),
            self.config.get("tokenizer_class"),
            tokenization_auto.TOKENIZER_MAPPING_NAMES.get(self.config.get("model_type", "")),
        ]
        file_names: list[str] = []
        for class_name in filter(None, class_names):
            with contextlib.suppress(ImportError):  # Loading it will name the missing library.
                tokenizer_class = tokenization_auto.tokenizer_class_from_name(class_name)
                file_names += getattr(tokenizer_class, "vocab_files_names", {}).values()
        return file_names

    def _fetch_weights_in(self, folder: str) -> bool:
        """Fetch one set of weights, whole or in shards, and say whether there is one."""
        names = list(WEIGHT_FILES)
        named_in_config = self.config.get("transformers_weights")
        if named_in_config:
            names.insert(0, named_in_config)
        for name in names:
            if self.file(folder, name):
                return True
            index = self.settings(folder, f"{name}.index.json")
            shards = set(index.get("weight_map", {}).values())
            if shards and all(self.file(folder, shard) for shard in shards):
                return True
        return False


def checkpoint_beside(model_file: str, given: str) -> Checkpoint:
    """The settings that lie beside a model's file. A repository keeps exports one folder below."""
    folder = Path(model_file).parent
    if folder.name == "onnx":
        settings_files = (*TOKENIZER_FILES, *IMAGE_PROCESSOR_FILES)
        has_own_settings = any((folder / name).is_file() for name in settings_files)
        if not has_own_settings or (folder.parent / "modules.json").is_file():
            folder = folder.parent
    return Checkpoint(str(folder), given)
