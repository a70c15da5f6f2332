"""Load a Hugging Face model for text, vision or speech."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from benchbook._core.errors import require_extra
from benchbook._models.loaders.checkpoint import OWN_FUNCTION, Checkpoint
from benchbook._models.loaders.pretrained_inputs import implied_inputs
from benchbook._models.loaders.purpose import declared_purpose, single_pass_note
from benchbook._models.loaders.source import Source
from benchbook._models.loaders.torch_model import TorchModel

_MAX_NAMES_IN_NOTE = 3


def from_pretrained(source: Source) -> TorchModel:
    """Load a folder or a hub id in float32, in the library that saved it."""
    checkpoint = Checkpoint(source.location, source.given)
    with checkpoint.explained():
        folder = checkpoint.fetch_settings()
        checkpoint.fetch_weights()
        if checkpoint.sentence_class:
            model = _sentence_model(checkpoint, folder)
        else:
            model = _transformers_model(folder, source.given)
    return replace(model, folder=folder, settings_folder=str(Path(folder, checkpoint.subfolder)))


def _transformers_model(folder: str, given: str) -> TorchModel:
    module, loading_notes = _load_module(folder)
    inputs = implied_inputs(module, given)
    class_name = type(module).__name__
    config = module.config.to_dict()
    accepts_cache = "use_cache" in inspect.signature(module.forward).parameters
    options = {"use_cache": False} if accepts_cache else {}
    return TorchModel(
        module,
        call=lambda module, tensors: module(**tensors, **options),
        inputs=inputs.specs,
        usual_sizes=inputs.usual_sizes,
        modality=inputs.modality,
        notes=[
            f"It was loaded as {class_name}, in float32.",
            *loading_notes,
            *single_pass_note(class_name, config),
        ],
        purpose=replace(declared_purpose(class_name, config), max_tokens=_max_tokens(module)),
    )


def _sentence_model(checkpoint: Checkpoint, folder: str) -> TorchModel:
    require_extra("sentence_transformers")
    from benchbook._models.loaders.sentence_model import SentenceModel

    model = SentenceModel(checkpoint, folder)
    inputs = implied_inputs(model.encoder, checkpoint.given)
    notes = [model.describe()]
    if checkpoint.file("model_head.pkl"):
        notes.append("Its SetFit head is not run, so the outputs are embeddings.")
    return TorchModel(
        model,
        call=lambda module, tensors: module(**tensors),
        inputs=inputs.specs,
        usual_sizes=inputs.usual_sizes,
        modality=inputs.modality,
        notes=notes,
        purpose=replace(model.purpose(), max_tokens=_max_tokens(model.encoder)),
        pipeline=model,
    )


def _max_tokens(module: Any) -> int | None:
    """The most tokens that a transformers model has positions for, if it has a limit."""
    positions: int | None = getattr(module.config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    embeddings = getattr(module.base_model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    padding_index: int | None = getattr(table, "padding_idx", None)
    if padding_index is None:
        return positions
    return positions - (padding_index + 1)  # Such a model counts positions from after that index.


def _load_module(folder: str) -> tuple[Any, list[str]]:
    """The transformers model, and notes on how it differs from its files."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = None  # A config may name kernels to fetch and run.
    config.use_cache = False
    config.return_dict = True

    notes = []
    class_name = _saved_class_name(config)
    model_class = _model_class(class_name) if class_name else None
    if class_name and not model_class:
        notes.append(
            f"transformers has no {class_name}, so only its base model is run. To run it whole, "
            f"{OWN_FUNCTION}."
        )
    module, report = (model_class or transformers.AutoModel).from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
    )
    return module, notes + _notes_on_weights(report)


def _saved_class_name(config: Any) -> str | None:
    if config.architectures:
        return str(config.architectures[0])
    if config.model_type == "timm_wrapper" and config.num_labels:
        return "TimmWrapperForImageClassification"  # timm's own model ends in its classifier.
    return None


def _model_class(name: str) -> Any:
    """The model class of this name in transformers, or None."""
    member = getattr(transformers, name, None)
    is_model = isinstance(member, type) and issubclass(member, transformers.PreTrainedModel)
    return member if is_model else None


def _notes_on_weights(report: dict[str, Any]) -> list[str]:
    missing = sorted(report["missing_keys"])
    unused = sorted(report["unexpected_keys"])
    notes = []
    if missing:
        notes.append(
            f"Its files lack {len(missing)} of its weight tensors, which are random: "
            f"{_first_names(missing)}"
        )
    if unused:
        notes.append(
            f"Its files hold {len(unused)} tensors that are not run: {_first_names(unused)}"
        )
    return notes


def _first_names(names: list[str]) -> str:
    """The first few names, as the end of a sentence."""
    ending = ", …" if len(names) > _MAX_NAMES_IN_NOTE else "."
    return ", ".join(names[:_MAX_NAMES_IN_NOTE]) + ending
