"""An ONNX file in a sentence-transformers folder, which stands for that model's encoder alone."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_file, onnx_model
from benchbook._models.loaders.checkpoint import WEIGHT_FILES, Checkpoint
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.sentence_model import SentenceModel
from benchbook._models.loaders.sentence_steps import with_later_steps
from benchbook._models.loaders.source import Source

_ENCODER_OUTPUTS = ("last_hidden_state", "token_embeddings", "logits")
_SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".spm", ".codes")
_USE_ALONE = "to use the file alone, copy it and its tokenizer to another folder"


def with_sentence_transformers(
    encoder: LoadedModel, source: Source, checkpoint: Checkpoint, folder: Path, whole: bool
) -> LoadedModel:
    """The ONNX file, with its texts prepared by sentence-transformers.

    With ``whole``, the steps after the encoder are added to a copy of the file, which then gives
    the library's answer.
    """
    with checkpoint.explained():
        checkpoint.fetch_settings()
        settings_folder = folder / "settings"
        _copy_without_encoder_weights(checkpoint, settings_folder)
        model = SentenceModel(checkpoint, str(settings_folder))
    _pad_to_fixed_length(model, encoder, source)
    if not whole:
        return replace(encoder, pipeline=_TokensOnly(model, encoder))

    path = _write_whole_model(model, encoder, source, folder / "whole.onnx")
    whole_model = onnx_model.open_model(replace(source, location=str(path)), folder)
    return replace(
        whole_model,
        whose="sentence-transformers', with this file as its encoder",
        notes=[*encoder.notes, model.describe()],
        purpose=replace(model.purpose(), max_tokens=encoder.purpose.max_tokens),
        pipeline=model,
    )


class _TokensOnly:
    """A ``TextPipeline`` in which the library prepares texts, and the answer is the file's own."""

    def __init__(self, model: SentenceModel, encoder: LoadedModel) -> None:
        self._model = model
        self._encoder = encoder
        self.tokenizer = model.tokenizer
        self.prompt = model.prompt
        self.wraps_in_chat_template = model.wraps_in_chat_template

    def tokens(self, texts: Sequence[str]) -> dict[str, Any]:
        return self._model.tokens(texts)

    def answer(self, texts: Sequence[str]) -> dict[str, Any]:
        return _run_encoder(self._encoder, self.tokens(texts))


def _run_encoder(encoder: LoadedModel, tokens: dict[str, Any]) -> dict[str, Any]:
    """Run the file, which may take inputs and types that the tokenizer does not give."""
    ids = np.asarray(tokens["input_ids"])
    defaults = {"token_type_ids": np.zeros_like(ids), "position_ids": np.arange(ids.size)[None]}
    values = defaults | tokens
    arrays = {
        spec.name: np.asarray(values[spec.name]).astype(spec.dtype) for spec in encoder.inputs
    }
    return encoder.run(arrays)


def _write_whole_model(
    model: SentenceModel, encoder: LoadedModel, source: Source, path: Path
) -> Path:
    """Make the file the library's encoder, and write a copy of it that has the later steps."""
    encoder_graph = onnx_file.load(Path(encoder.path))
    states_name = _states_output(encoder_graph)
    _replace_encoder(model, encoder, states_name)
    try:
        whole_graph = with_later_steps(encoder_graph, states_name, model)
    except Exception as error:  # The exporter, the converter and the merger each have their kinds.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise BadInput(
            f"cannot add the sentence-transformers steps that lie beside {source.given} to it "
            f"({cause}); {_USE_ALONE}"
        ) from None
    return onnx_file.save(whole_graph, path, like=Path(encoder.path))


def _states_output(encoder_graph: onnx.ModelProto) -> str:
    """The name of the output that the later steps work on."""
    names = [output.name for output in encoder_graph.graph.output]
    return next((name for name in _ENCODER_OUTPUTS if name in names), names[0])


def _replace_encoder(model: SentenceModel, encoder: LoadedModel, states_name: str) -> None:
    """Have the library's first step run the ONNX file, since its own weights are random."""
    first_step = model.first_step

    def forward(features: dict[str, Any], **_: Any) -> dict[str, Any]:
        states = _run_encoder(encoder, features)[states_name]
        return {**features, first_step.module_output_name: torch.from_numpy(states)}

    first_step.forward = forward


def _copy_without_encoder_weights(checkpoint: Checkpoint, copy: Path) -> None:
    """Write a copy for the library to load. The encoder's weights may be only in the ONNX file."""
    step_folders = [step.folder for step in checkpoint.steps]
    for folder in {"", *step_folders}:
        target = copy / folder
        if not target.resolve().is_relative_to(copy.resolve()):
            raise BadInput(
                f"{checkpoint.given}: modules.json names a step outside its folder: {folder}"
            )
        target.mkdir(parents=True, exist_ok=True)
        is_later_step = folder in step_folders[1:]
        for file in Path(checkpoint.location, folder).glob("*"):  # A step may have no folder.
            if _is_settings_file(file) or (is_later_step and file.name in WEIGHT_FILES):
                shutil.copyfile(file, target / file.name)
    safetensors.torch.save_file({}, copy / checkpoint.subfolder / "model.safetensors")

    if checkpoint.steps:  # Tools that export a model do not all keep the modules' names.
        modules = checkpoint.read_json("modules.json")
        for number, module in enumerate(modules):
            module.setdefault("name", str(number))
        (copy / "modules.json").write_text(json.dumps(modules), encoding="utf-8")


def _is_settings_file(file: Path) -> bool:
    is_index_of_shards = ".index." in file.name
    return file.suffix in _SETTINGS_SUFFIXES and not is_index_of_shards and file.is_file()


def _pad_to_fixed_length(model: SentenceModel, encoder: LoadedModel, source: Source) -> None:
    """If the file takes one length only, have the library pad and cut every text to it."""
    (ids,) = (spec for spec in encoder.inputs if spec.name == "input_ids")
    length = ids.dims[-1] if ids.dims else None
    if not isinstance(length, int):
        return
    if length > model.tokenizer.model_max_length:
        raise BadInput(
            f"{source.given} takes exactly {length} tokens, but the settings beside it cut texts "
            f"at {model.tokenizer.model_max_length}; {_USE_ALONE}"
        )
    model.tokenizer.model_max_length = length
    text_options = model.first_step.processing_kwargs.setdefault("text", {})
    text_options["padding"] = "max_length"
