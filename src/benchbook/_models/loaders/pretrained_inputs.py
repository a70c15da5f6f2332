"""The inputs that a transformers model's config implies, and their usual sizes."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.signature import InputSpec

_FLOAT = np.dtype("float32")
_INT = np.dtype("int64")
_MODALITIES = {
    "input_ids": "text",
    "pixel_values": "vision",
    "input_features": "speech",
    "input_values": "speech",
}
_NESTED_CONFIGS = ("text_config", "vision_config", "encoder", "decoder")
_USUAL_TOKENS = 128


@dataclass
class ImpliedInputs:
    """A model's inputs, and the usual size of each dimension that they name."""

    specs: list[InputSpec] = field(default_factory=list)
    usual_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def modality(self) -> str:
        """The kinds of data that the generated inputs hold, such as ``text and vision``."""
        names = [spec.name for spec in self.specs if spec.dtype is not None]
        return " and ".join(_MODALITIES[name] for name in names if name in _MODALITIES)

    def add(self, spec: InputSpec, **usual_sizes: int) -> None:
        self.specs.append(spec)
        self.usual_sizes |= usual_sizes


def implied_inputs(module: Any, given: str) -> ImpliedInputs:
    """The inputs that can be generated, and then the other arguments, which samples may hold."""
    config = module.config
    arguments = list(inspect.signature(module.forward).parameters)
    takes_text_and_image = "input_ids" in arguments and "pixel_values" in arguments
    main_input = module.main_input_name

    inputs = ImpliedInputs(usual_sizes={"batch": 1})
    if takes_text_and_image:
        _add_text(inputs, config, arguments)
        _add_image(inputs, config)
    elif main_input == "input_ids":
        _add_text(inputs, config, arguments)
    elif main_input == "pixel_values":
        _add_image(inputs, config)
    elif main_input == "input_features":
        _add_audio_features(inputs, config)
    elif main_input == "input_values":
        _add_audio_values(inputs, config)
    else:
        raise BadInput(
            f"{given} takes {main_input!r}, which cannot be generated; "
            "build it and its inputs in a function, and pass file.py:function"
        )
    if config.is_encoder_decoder and "decoder_input_ids" in arguments:
        _add_decoder_text(inputs, module)

    generated = {spec.name for spec in inputs.specs}
    for name in arguments:
        if name not in generated:
            inputs.add(InputSpec(name, dtype=None, dims=None, optional=True))
    return inputs


def _setting(config: Any, name: str, default: Any = None) -> Any:
    """A setting of the config, or else of the first config within it that has the setting."""
    nested = [getattr(config, part, None) for part in _NESTED_CONFIGS]
    for candidate in [config, *nested]:
        value = getattr(candidate, name, None)
        if value:
            return value
    return default


def _add_text(inputs: ImpliedInputs, config: Any, arguments: list[str]) -> None:
    positions = _setting(config, "max_position_embeddings", 512)
    # Some models start to count positions at 2. Others give a limit such as -1 to mean none.
    is_short = 4 <= positions < _USUAL_TOKENS + 2
    length = positions // 2 if is_short else _USUAL_TOKENS

    vocabulary_size = _setting(config, "vocab_size")
    end_token = _setting(config, "eos_token_id")
    if not (isinstance(end_token, int) and end_token < vocabulary_size):
        end_token = None

    dims = ("batch", "sequence")
    ids = InputSpec("input_ids", _INT, dims, embedding_rows=vocabulary_size, end_token=end_token)
    inputs.add(ids, sequence=length)
    if "attention_mask" in arguments:
        inputs.add(InputSpec("attention_mask", _INT, dims, optional=True))


def _add_image(inputs: ImpliedInputs, config: Any) -> None:
    size = _setting(config, "image_size", 224)
    height, width = (size, size) if isinstance(size, int) else size
    dims = ("batch", _setting(config, "num_channels", 3), "height", "width")
    inputs.add(InputSpec("pixel_values", _FLOAT, dims), height=height, width=width)


def _add_audio_features(inputs: ImpliedInputs, config: Any) -> None:
    mel_bins = _setting(config, "num_mel_bins")
    if mel_bins:  # Whisper and its like take a spectrogram of one length.
        frames = 2 * _setting(config, "max_source_positions", 1500)
        inputs.add(InputSpec("input_features", _FLOAT, ("batch", mel_bins, frames)))
        return
    width = _setting(config, "feature_projection_input_dim")
    if not width:
        width = _setting(config, "input_feat_per_channel", 80)
    inputs.add(InputSpec("input_features", _FLOAT, ("batch", "frames", width)), frames=100)


def _add_audio_values(inputs: ImpliedInputs, config: Any) -> None:
    if config.model_type == "audio-spectrogram-transformer":
        dims = ("batch", config.max_length, config.num_mel_bins)
        inputs.add(InputSpec("input_values", _FLOAT, dims))
    else:
        inputs.add(InputSpec("input_values", _FLOAT, ("batch", "samples")), samples=16000)


def _add_decoder_text(inputs: ImpliedInputs, module: Any) -> None:
    inputs.usual_sizes["decoder_sequence"] = 16
    if "Classification" in type(module).__name__:  # Those make their decoder's input themselves.
        return
    decoder_config = getattr(module.config, "decoder", module.config)
    rows = getattr(decoder_config, "vocab_size", 2)
    inputs.add(
        InputSpec("decoder_input_ids", _INT, ("batch", "decoder_sequence"), embedding_rows=rows)
    )
