"""An ONNX file in a sentence-transformers folder, which stands for that model's encoder alone."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_file, onnx_model
from benchbook._models.loaders.checkpoint import WEIGHTS, Checkpoint
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.sentence_model import SentenceModel
from benchbook._models.loaders.source import Source

_ENCODER_OUTPUTS = ("last_hidden_state", "token_embeddings", "logits")
_LEAST_OPSET = 18  # PyTorch's exporter writes no older one.
_ALONE = "to use the file alone, copy it and its tokenizer to another folder"


def with_its_library(
    opened: LoadedModel, source: Source, checkpoint: Checkpoint, folder: Path, whole: bool
) -> LoadedModel:
    """The file, with its texts prepared by sentence-transformers.

    With ``whole``, the steps after the encoder are added to a copy of the file, which then gives
    the library's answer.
    """
    with checkpoint.explained():
        checkpoint.fetch_settings()
        model = SentenceModel(checkpoint, _with_no_encoder_weights(checkpoint, folder / "settings"))
    _pad_to_fixed_length(model, opened, source)
    if not whole:
        return replace(opened, pipeline=_TokensOnly(model, opened))

    graph = onnx_file.load(Path(opened.path))
    names = [output.name for output in graph.graph.output]
    encoded = next((name for name in _ENCODER_OUTPUTS if name in names), names[0])
    first_step = model.model[0]

    def encode_in_onnx_runtime(features: dict[str, Any], **_: Any) -> dict[str, Any]:
        states = opened.run(_feed(features, opened))[encoded]
        return {**features, first_step.module_output_name: torch.from_numpy(states)}

    first_step.forward = encode_in_onnx_runtime
    try:
        joined = _joined(graph, encoded, model)
    except Exception as error:  # The exporter, the converter and the merger each have their kinds.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise BadInput(
            f"cannot add the sentence-transformers steps that lie beside {source.given} to it "
            f"({cause}); {_ALONE}"
        ) from None
    path = onnx_file.save(joined, folder / "whole.onnx", Path(opened.path))
    complete = onnx_model.open_model(replace(source, location=str(path)), folder)
    return replace(
        complete,
        whose="sentence-transformers', with this file as its encoder",
        notes=[*opened.notes, model.describe()],
        purpose=replace(model.purpose(), longest=opened.purpose.longest),
        pipeline=model,
    )


class _TokensOnly:
    """The library prepares the texts, and the answer is the file's own."""

    def __init__(self, model: SentenceModel, opened: LoadedModel) -> None:
        self.tokenizer, self.prompt, self.tokens = model.tokenizer, model.prompt, model.tokens
        self.wraps_in_chat_template, self._opened = model.wraps_in_chat_template, opened

    def answer(self, texts: Any) -> dict[str, Any]:
        return self._opened.run(_feed(self.tokens(texts), self._opened))


def _feed(tokens: dict[str, Any], opened: LoadedModel) -> dict[str, np.ndarray]:
    ids = np.asarray(tokens["input_ids"])
    usual = {"token_type_ids": np.zeros_like(ids), "position_ids": np.arange(ids.size)[None]}
    given = usual | tokens
    return {each.name: np.asarray(given[each.name]).astype(each.dtype) for each in opened.inputs}


def _with_no_encoder_weights(checkpoint: Checkpoint, copy: Path) -> str:
    """A copy for the library to load. The encoder's weights may be only in the ONNX file."""
    folders = [folder for _, folder in checkpoint.steps]
    for folder in {"", *folders}:
        (copy / folder).mkdir(parents=True, exist_ok=True)
        for file in Path(checkpoint.location, folder).glob("*"):  # A step may have no folder.
            is_setting = file.suffix in (".json", ".txt", ".model", ".jinja", ".spm", ".codes")
            is_later_step = folder in folders[1:] and file.name in WEIGHTS
            if is_later_step or (is_setting and ".index." not in file.name and file.is_file()):
                shutil.copyfile(file, copy / folder / file.name)
    safetensors.torch.save_file({}, copy / checkpoint.subfolder / WEIGHTS[0])
    if checkpoint.steps:  # Tools that export a model do not all keep the modules' names.
        listed = enumerate(checkpoint.settings("modules.json"))
        named = [{"name": str(number)} | module for number, module in listed]
        (copy / "modules.json").write_text(json.dumps(named), encoding="utf-8")
    return str(copy)


def _pad_to_fixed_length(model: SentenceModel, opened: LoadedModel, source: Source) -> None:
    (ids,) = (each for each in opened.inputs if each.name == "input_ids")
    length = (ids.dims or (None,))[-1]
    if not isinstance(length, int):
        return
    if length > model.tokenizer.model_max_length:
        raise BadInput(
            f"{source.given} takes exactly {length} tokens, but the settings beside it cut texts "
            f"at {model.tokenizer.model_max_length}; {_ALONE}"
        )
    model.tokenizer.model_max_length = length
    model.model[0].processing_kwargs.setdefault("text", {})["padding"] = "max_length"


def _joined(graph: onnx.ModelProto, encoded: str, model: SentenceModel) -> onnx.ModelProto:
    """The encoder's graph, followed by the library's other steps."""
    (opset,) = (each.version for each in graph.opset_import if each.domain in ("", "ai.onnx"))
    if opset < _LEAST_OPSET:
        graph = onnx.version_converter.convert_version(graph, _LEAST_OPSET)
    masks = [each for each in graph.graph.input if each.name == "attention_mask"]
    steps = _exported_steps(model, bool(masks), max(opset, _LEAST_OPSET))
    steps = onnx.compose.add_prefix(steps, "steps/")

    # The steps take float32 and int64, whatever the file's own types are.
    given = {encoded: onnx.TensorProto.FLOAT, "attention_mask": onnx.TensorProto.INT64}
    for value, (name, kind) in zip(steps.graph.input, given.items(), strict=False):
        graph.graph.node.append(onnx.helper.make_node("Cast", [name], [value.name], to=kind))
    graph.graph.node.extend(steps.graph.node)
    graph.graph.initializer.extend(steps.graph.initializer)
    onnx_file.rename(graph, {model.output: f"{model.output}/unused"})
    (answer,) = steps.graph.output
    graph.graph.node.append(onnx.helper.make_node("Identity", [answer.name], [model.output]))
    del graph.graph.output[:], graph.graph.value_info[:]
    graph.graph.output.add(name=model.output).type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    graph.ir_version = max(graph.ir_version, steps.ir_version)
    return graph


def _exported_steps(model: SentenceModel, takes_mask: bool, opset: int) -> onnx.ModelProto:
    """The steps after the encoder, from its output and the attention mask."""
    name = model.model[0].module_output_name
    tokens = {key: torch.from_numpy(v) for key, v in model.tokens(["a few words"]).items()}
    states = model.model[0](tokens)[name].float().repeat_interleave(2, dim=0)
    example = [states, tokens["attention_mask"].repeat(2, 1)][: 1 + takes_mask]

    class Steps(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, given: list[torch.Tensor]) -> torch.Tensor:
            mask = given[1] if takes_mask else torch.ones(given[0].shape[:2], dtype=torch.int64)
            return self.model.after_encoder({name: given[0], "attention_mask": mask})[model.output]

    free = [dict.fromkeys((0, 1), torch.export.Dim.AUTO) for _ in example]
    program = torch.onnx.export(
        Steps().eval(), (example,), dynamic_shapes=(free,), opset_version=opset, verbose=False
    )
    assert program is not None
    steps: onnx.ModelProto = program.model_proto
    return steps
