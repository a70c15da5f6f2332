"""What a Hugging Face folder or id holds, besides or instead of a plain transformers model."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from benchbook._core.errors import BadInput

OWN_FUNCTION = "load it in a function of your own, and pass file.py:function"
#: What a file shows a checkpoint to be, and what to do.
OTHER_KINDS = {
    "adapter_config.json": "holds a PEFT adapter; merge it into its base model with "
    "merge_and_unload(), save that to a new folder, and pass the folder",
    "model_index.json": "is a diffusers pipeline of several models; return one of them, with its "
    "inputs, from a function, and pass file.py:function",
}


class Checkpoint:
    def __init__(self, location: str, given: str, otherwise: str = OWN_FUNCTION) -> None:
        """A refusal of a kind of checkpoint ends with ``otherwise``."""
        self.location, self.given, self._otherwise = location, given, otherwise

    def file(self, name: str) -> str | None:
        name = name.lstrip("/")
        if os.path.isdir(self.location):
            return path if os.path.isfile(path := os.path.join(self.location, name)) else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        # Asking for the config moves the cache to the latest commit, which then answers alone.
        known = name != "config.json" and try_to_load_from_cache(self.location, name)
        if known:
            return known if isinstance(known, str) else None
        try:
            return hf_hub_download(self.location, name)
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError:  # With no network, what was never fetched.
            if name == "config.json":
                raise
            return None

    def settings(self, name: str) -> Any:
        try:
            return json.loads(Path(path).read_bytes()) if (path := self.file(name)) else {}
        except ValueError as error:
            raise BadInput(f"{self.given}: {name} is damaged: {error}") from None

    @cached_property
    def steps(self) -> list[tuple[str, str]]:
        """For a sentence-transformers model, the kind and the folder of each of its modules."""
        try:
            return [
                (m["type"].rpartition(".")[2], m["path"]) for m in self.settings("modules.json")
            ]
        except (KeyError, TypeError, AttributeError):
            raise BadInput(f"{self.given}: modules.json must list types and paths") from None

    @property
    def subfolder(self) -> str:
        """Where the transformers model lies."""
        return self.steps[0][1] if self.steps else ""

    def require_runnable(self) -> None:
        config = self.settings("config.json")
        for name, text in OTHER_KINDS.items():
            if self.file(name):
                raise BadInput(f"{self.given} {text}")
        if self.steps and self.steps[0][0] != "Transformer":
            raise BadInput(
                f"{self.given} is a sentence-transformers model that starts with a "
                f"{self.steps[0][0]} step, which benchbook cannot run; {self._otherwise}"
            )
        if "pretrained_cfg" in config and importlib.util.find_spec("timm") is None:
            raise BadInput(f"{self.given} is a timm model; install timm, or {self._otherwise}")
        if isinstance(method := config.get("quantization_config"), dict):
            raise BadInput(
                f"{self.given} is already quantized, by {method.get('quant_method', 'a tool')}, "
                f"whose kernels benchbook does not run; pass the float model, or {self._otherwise}"
            )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Make a refusal of whatever goes wrong in fetching or loading it."""
        try:
            yield
        except BadInput:
            raise
        except (
            Exception
        ) as error:  # The hub's client, safetensors and transformers each have kinds.
            cause = " ".join(str(error).split())
            if "custom code" in cause:
                raise BadInput(
                    f"{self.given} needs its own code, which is never run; {self._otherwise}"
                ) from None
            if not os.path.isdir(self.location) and "file named" in cause:
                raise BadInput(
                    f"{self.given} has no PyTorch weights; if it has an .onnx file, download the "
                    "repository and pass that file"
                ) from None
            if not os.path.isdir(self.location) and isinstance(error, OSError):
                first = " ".join(str(error).strip().partition("\n")[0].split())
                raise BadInput(
                    f"{self.given} is not a file or folder here, and it cannot be fetched from the "
                    f"Hugging Face hub; check the id and the network ({first})"
                ) from None
            raise BadInput(f"cannot load {self.given}: {cause[:1500]}") from None

    def notes(self) -> list[str]:
        """What its own library would do besides."""
        if not self.steps:
            return []
        prompt = self.settings("config_sentence_transformers.json").get("default_prompt_name")
        notes = [f"Its default prompt, {prompt!r}, is not added to texts."] if prompt else []
        if self.file("model_head.pkl"):
            notes.append("Its SetFit head is not run, so the outputs are embeddings.")
        return notes
