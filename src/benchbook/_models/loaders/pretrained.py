"""A Hugging Face model for text, vision or speech, and the inputs that its config implies."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchbook._core.errors import BadInput, require_extra
from benchbook._models.loaders.checkpoint import OWN_FUNCTION, Checkpoint
from benchbook._models.loaders.purpose import declared, single_pass_note
from benchbook._models.loaders.source import Source
from benchbook._models.loaders.torch_model import TorchModel
from benchbook._models.signature import InputSpec

_FLOAT, _INT = np.dtype("float32"), np.dtype("int64")
_TASKS = {
    "input_ids": "text",
    "pixel_values": "vision",
    "input_features": "speech",
    "input_values": "speech",
}


def from_pretrained(source: Source) -> TorchModel:
    checkpoint = Checkpoint(source.location, source.given)
    with checkpoint.explained():
        folder = checkpoint.fetch_settings()
        checkpoint.fetch_weights()
        if checkpoint.sentence_class:
            model = _sentence_model(checkpoint, folder)
        else:
            model = _plain_model(source, folder)
    return replace(model, folder=folder, settings_folder=str(Path(folder, checkpoint.subfolder)))


def _plain_model(source: Source, folder: str) -> TorchModel:
    module, notes = _load(folder)
    inputs, usual, task = _described(module, source.given)
    name, config = type(module).__name__, module.config.to_dict()
    accepts_cache = "use_cache" in inspect.signature(module.forward).parameters
    fixed = {"use_cache": False} if accepts_cache else {}
    return TorchModel(
        module,
        lambda module, given: module(**given, **fixed),
        inputs,
        usual,
        task,
        [f"It was loaded as {name}, in float32.", *notes, *single_pass_note(name, config)],
        replace(declared(name, config), longest=_longest(module)),
    )


def _sentence_model(checkpoint: Checkpoint, folder: str) -> TorchModel:
    require_extra("sentence_transformers")
    from benchbook._models.loaders.sentence_model import SentenceModel

    model = SentenceModel(checkpoint, folder)
    inputs, usual, task = _described(model.encoder, checkpoint.given)
    notes = [model.describe()]
    if checkpoint.file("model_head.pkl"):
        notes.append("Its SetFit head is not run, so the outputs are embeddings.")
    purpose = replace(model.purpose(), longest=_longest(model.encoder))
    return TorchModel(
        model, lambda module, given: module(**given), inputs, usual, task, notes, purpose, model
    )


def _described(module: Any, given: str) -> tuple[list[InputSpec], dict[str, int], str]:
    """A transformers model's inputs, their usual sizes, and the kinds of data that they hold."""
    accepted = inspect.signature(module.forward).parameters
    inputs, usual = _inputs(module, set(accepted))
    task = " and ".join(_TASKS[each.name] for each in inputs if each.name in _TASKS)
    if not task:
        raise BadInput(
            f"{given} takes {module.main_input_name!r}, which cannot be generated; "
            "build it and its inputs in a function, and pass file.py:function"
        )
    inputs += [InputSpec(n, None, None, optional=True) for n in accepted if n not in _names(inputs)]
    return inputs, usual, task


def _longest(module: Any) -> int | None:
    positions = getattr(module.config, "max_position_embeddings", None)
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)  # Some count positions from after this.
    return (
        positions - (0 if skipped is None else skipped + 1) if positions and positions > 0 else None
    )


def _names(inputs: list[InputSpec]) -> list[str]:
    return [each.name for each in inputs]


def _load(folder: str) -> tuple[Any, list[str]]:
    """The model, and notes on how it differs from its files."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = None  # A config may name kernels to fetch and run.
    config.use_cache, config.return_dict = False, True
    named = next(iter(config.architectures or ()), "-")
    if named == "-" and config.model_type == "timm_wrapper" and config.num_labels:
        named = "TimmWrapperForImageClassification"  # timm's own model ends in its classifier.
    kind: Any = getattr(transformers, named, None)
    known = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    module, report = (kind if known else transformers.AutoModel).from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
    )
    notes = []
    if not known and named != "-":
        notes.append(
            f"transformers has no {named}, so only its base model is run. To run it whole, "
            f"{OWN_FUNCTION}."
        )
    for text, keys in (
        ("Its files lack {} of its weight tensors, which are random", report["missing_keys"]),
        ("Its files hold {} tensors that are not run", report["unexpected_keys"]),
    ):
        if names := sorted(keys):
            notes.append(
                f"{text.format(len(names))}: {', '.join(names[:3])}{', …' if names[3:] else '.'}"
            )
    return module, notes


def _inputs(module: Any, accepted: set[str]) -> tuple[list[InputSpec], dict[str, int]]:
    config, usual, inputs = module.config, {"batch": 1}, []
    parts = ("text_config", "vision_config", "encoder", "decoder")
    configs = [config, *(getattr(config, part) for part in parts if hasattr(config, part))]

    def setting(name: str, default: Any = None) -> Any:
        return next((value for c in configs if (value := getattr(c, name, None))), default)

    dims: tuple[int | str, ...]
    wanted = {str(module.main_input_name)}
    if {"input_ids", "pixel_values"} <= accepted:
        wanted = {"input_ids", "pixel_values"}
    if "input_ids" in wanted:
        positions = setting("max_position_embeddings", 512)
        # Some models start to count positions at 2.
        usual["sequence"] = 128 if positions >= 130 or positions < 4 else positions // 2
        end, rows = setting("eos_token_id"), setting("vocab_size")
        last = end if isinstance(end, int) and end < rows else None
        inputs.append(InputSpec("input_ids", _INT, ("batch", "sequence"), rows=rows, last=last))
        if "attention_mask" in accepted:
            inputs.append(InputSpec("attention_mask", _INT, ("batch", "sequence"), optional=True))
    if "pixel_values" in wanted:
        size = setting("image_size", 224)
        usual["height"], usual["width"] = (size, size) if isinstance(size, int) else size
        dims = ("batch", setting("num_channels", 3), "height", "width")
        inputs.append(InputSpec("pixel_values", _FLOAT, dims))
    if "input_features" in wanted and setting("num_mel_bins"):
        dims = ("batch", setting("num_mel_bins"), 2 * setting("max_source_positions", 1500))
        inputs.append(InputSpec("input_features", _FLOAT, dims))
    elif "input_features" in wanted:
        usual["frames"] = 100
        width = setting("feature_projection_input_dim") or setting("input_feat_per_channel", 80)
        inputs.append(InputSpec("input_features", _FLOAT, ("batch", "frames", width)))
    if "input_values" in wanted and config.model_type == "audio-spectrogram-transformer":
        dims = ("batch", config.max_length, config.num_mel_bins)
        inputs.append(InputSpec("input_values", _FLOAT, dims))
    elif "input_values" in wanted:
        usual["samples"] = 16000
        inputs.append(InputSpec("input_values", _FLOAT, ("batch", "samples")))
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        usual["decoder_sequence"] = 16
        rows = getattr(getattr(config, "decoder", config), "vocab_size", 2)
        dims = ("batch", "decoder_sequence")
        if "Classification" not in type(module).__name__:  # Those feed their own decoder.
            inputs.append(InputSpec("decoder_input_ids", _INT, dims, rows=rows))
    return inputs, usual
