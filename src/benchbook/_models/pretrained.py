"""A Hugging Face model for text, vision or speech, and the inputs that its config implies."""

import inspect
import re
from typing import Any

import numpy as np
import torch
import transformers

from benchbook._core.errors import BadInput
from benchbook._models.checkpoint import OWN_FUNCTION, Checkpoint
from benchbook._models.inputs import Input
from benchbook._models.opened import Purpose
from benchbook._models.sentence_encoder import SentenceEncoder
from benchbook._models.source import Source
from benchbook._models.torch_model import TorchModel

_FLOAT, _INT = np.dtype("float32"), np.dtype("int64")
_SENTENCES = "sentence_bert_config.json"
_TASKS = {
    "input_ids": "text",
    "pixel_values": "vision",
    "input_features": "speech",
    "input_values": "speech",
}


def from_pretrained(source: Source) -> TorchModel:
    checkpoint = Checkpoint(source.location, source.given)
    module, notes = _load(source, checkpoint)
    accepted = inspect.signature(module.forward).parameters
    inputs, usual = _inputs(module, set(accepted))
    task = " and ".join(_TASKS[each.name] for each in inputs if each.name in _TASKS)
    if not task:
        raise BadInput(
            f"{source.given} takes {module.main_input_name!r}, which cannot be generated; "
            "build it and its inputs in a function, and pass file.py:function"
        )
    inputs += [Input(n, None, None, optional=True) for n in accepted if n not in _names(inputs)]
    fixed = {"use_cache": False} if "use_cache" in accepted else {}
    loaded, gives, longest = (
        f"It was loaded as {type(module).__name__}",
        _gives(module),
        _longest(module),
    )
    labels = dict(module.config.id2label or {}) if "Classification" in loaded else {}
    if checkpoint.steps[1:]:
        module, gives = SentenceEncoder(module, checkpoint), "embeddings"
        steps = [
            f"{' and '.join(module.modes)} pooling",
            *(kind for kind, _ in checkpoint.steps[2:]),
        ]
        loaded += f" with its sentence-transformers steps ({', '.join(steps)})"
    settings = checkpoint.steps and checkpoint.settings(f"{checkpoint.subfolder}/{_SENTENCES}")
    longest = (settings or {}).get("max_seq_length") or longest
    notes = [f"{loaded}, in float32.", *notes, *checkpoint.notes()]
    return TorchModel(
        module,
        lambda m, given: m(**given, **fixed),
        inputs,
        usual,
        task,
        notes,
        Purpose(gives, labels, longest),
    )


def _gives(module: Any) -> str:
    name, config = type(module).__name__, module.config
    if "Classification" in name and config.num_labels == 1:
        return "score"
    if "Classification" in name:
        kinds = {"regression": "other", "multi_label_classification": "tags"}
        return kinds.get(config.problem_type, "labels")
    if re.search("LMHead|For.*(LM|QuestionAnswering|CTC|Generation|MultipleChoice)", name):
        return "labels"
    return "embeddings" if name.endswith("Model") and not config.is_encoder_decoder else "other"


def _longest(module: Any) -> int | None:
    positions = getattr(module.config, "max_position_embeddings", None)
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)  # Some count positions from after this.
    return (
        positions - (0 if skipped is None else skipped + 1) if positions and positions > 0 else None
    )


def _names(inputs: list[Input]) -> list[str]:
    return [each.name for each in inputs]


def _load(source: Source, checkpoint: Checkpoint) -> tuple[Any, list[str]]:
    """The model, and notes on how it differs from its files."""
    with checkpoint.explained():
        checkpoint.require_runnable()
        options: dict[str, Any] = {"trust_remote_code": False, "subfolder": checkpoint.subfolder}
        config = transformers.AutoConfig.from_pretrained(source.location, **options)
        config._attn_implementation = None  # A config may name kernels to fetch and run.
        config.use_cache, config.return_dict = False, True
        named = next(iter(config.architectures or ()), "-")
        kind: Any = getattr(transformers, named, None)
        known = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        if not known or (checkpoint.steps[1:] and not named.endswith("EncoderModel")):
            kind = transformers.AutoModel
        module, report = kind.from_pretrained(
            source.location, config=config, dtype=torch.float32, output_loading_info=True, **options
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
        if names := sorted(k for k in keys if not (checkpoint.steps[1:] and "pooler" in k)):
            notes.append(
                f"{text.format(len(names))}: {', '.join(names[:3])}{', …' if names[3:] else '.'}"
            )
    return module, notes


def _inputs(module: Any, accepted: set[str]) -> tuple[list[Input], dict[str, int]]:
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
        inputs.append(Input("input_ids", _INT, ("batch", "sequence"), rows=rows, last=last))
        if "attention_mask" in accepted:
            inputs.append(Input("attention_mask", _INT, ("batch", "sequence"), optional=True))
    if "pixel_values" in wanted:
        size = setting("image_size", 224)
        usual["height"], usual["width"] = (size, size) if isinstance(size, int) else size
        dims = ("batch", setting("num_channels", 3), "height", "width")
        inputs.append(Input("pixel_values", _FLOAT, dims))
    if "input_features" in wanted and setting("num_mel_bins"):
        dims = ("batch", setting("num_mel_bins"), 2 * setting("max_source_positions", 1500))
        inputs.append(Input("input_features", _FLOAT, dims))
    elif "input_features" in wanted:
        usual["frames"] = 100
        width = setting("feature_projection_input_dim") or setting("input_feat_per_channel", 80)
        inputs.append(Input("input_features", _FLOAT, ("batch", "frames", width)))
    if "input_values" in wanted and config.model_type == "audio-spectrogram-transformer":
        dims = ("batch", config.max_length, config.num_mel_bins)
        inputs.append(Input("input_values", _FLOAT, dims))
    elif "input_values" in wanted:
        usual["samples"] = 16000
        inputs.append(Input("input_values", _FLOAT, ("batch", "samples")))
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        usual["decoder_sequence"] = 16
        rows = getattr(getattr(config, "decoder", config), "vocab_size", 2)
        dims = ("batch", "decoder_sequence")
        if "Classification" not in type(module).__name__:  # Those feed their own decoder.
            inputs.append(Input("decoder_input_ids", _INT, dims, rows=rows))
    return inputs, usual
