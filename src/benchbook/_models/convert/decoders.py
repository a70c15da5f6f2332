"""In a worker: write a language model as an ONNX decoder, with onnxruntime-genai's builder."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from benchbook._core.errors import Unavailable, missing_extra
from benchbook._models.loaders import causal


class BuilderSettings(NamedTuple):
    """A decoder's format, in the builder's terms."""

    precision: str
    provider: str
    #: The builder's extra options, with spaces between them.
    options: str = ""


FORMATS = {
    "decoder": BuilderSettings("fp32", "cpu"),
    "decoder-cuda": BuilderSettings("fp32", "cuda"),
    "decoder-int8": BuilderSettings("int8", "cpu"),
    # k_quant is hardly better than rounding with a zero point, and takes eight times as long.
    "decoder-int4": BuilderSettings(
        "int4",
        "cpu",
        options=(
            "algo_config=rtn is_symmetric=false "
            "matmul_mixed_precision=last_matmul:int8,mixed_layers:int8"
        ),
    ),
}
QUANTIZED = [name for name, settings in FORMATS.items() if settings.precision != "fp32"]
# As in PyTorch, a prompt gives only its last token's logits.
_COMMON_OPTIONS = ("prune_lm_head=true", "windowed_kv_cache=false", "hf_token=false")


def write(decoder_format: str, checkpoint: str, path: Path) -> list[str]:
    """Write the decoder in one of the ``FORMATS``. It has no notes to return."""
    if importlib.util.find_spec("onnxruntime_genai") is None:
        raise Unavailable(missing_extra("onnxruntime_genai"))
    settings = FORMATS[decoder_format]
    build(checkpoint, path, settings.precision, settings.provider, settings.options)
    return []


def build(checkpoint: str, path: Path, precision: str, provider: str, options: str) -> None:
    """Write a decoder at ``path``. Its weights go beside it, and its settings as ``.json``."""
    from onnxruntime_genai.models import builder

    hub_name = None  # The checkpoint is a local folder.
    output_folder = str(path.parent)
    work_folder = str(path.parent / "work")
    arguments = (hub_name, checkpoint, output_folder, precision, provider, work_folder)
    extra_options = builder.parse_extra_options(*arguments, [*options.split(), *_COMMON_OPTIONS])
    config = extra_options["hf_details"]["hf_config"].get_text_config(decoder=True)
    _restate_for_builder(config)
    try:
        with _corrected_builder(builder, checkpoint, config):
            builder.create_model(*arguments, **extra_options, filename=path.name)
    except NotImplementedError as error:
        cause = str(error).replace(f"The {checkpoint} model", "this architecture").rstrip(".")
        raise Unavailable(
            f"in onnxruntime-genai's builder, {cause}; it writes Llama, Qwen, Phi, Gemma and "
            "some others"
        ) from None
    (path.parent / "genai_config.json").replace(f"{path}.json")


def _restate_for_builder(config: Any) -> None:
    """Add the settings that the builder would miss, mostly under their names in transformers 4."""
    rope = getattr(config, "rope_parameters", None) or {}
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = rope["sliding_attention"]["rope_theta"]
        config.rope_parameters = rope["full_attention"]
    elif "rope_type" in rope:
        rope.setdefault("type", rope["rope_type"])
    if hasattr(config, "layer_norm_eps") and not hasattr(config, "rms_norm_eps"):
        config.rms_norm_eps = config.layer_norm_eps
    if getattr(config, "sliding_window", None) and not getattr(config, "layer_types", None):
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers


@contextmanager
def _corrected_builder(builder: Any, checkpoint: str, config: Any) -> Iterator[None]:
    """Patch the builder's methods that would make a decoder differ from that of transformers."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    original_rotary_caches = builder.Model.make_rotary_embedding_caches_from_scratch
    original_llama_rope_init = builder.LlamaModel.make_rope_init

    def load_weights(model: Any, *_: object) -> Any:
        # The builder would add 1 to Gemma's norms in the checkpoint's bfloat16, and so round them.
        return causal.load(checkpoint)

    def is_packed_attn_supported(model: Any) -> bool:
        # It is the first choice for float32 on CUDA, but gives no cache, and so an invalid file.
        return False

    def make_rotary_caches(model: Any) -> Any:
        if type(model) is builder.Gemma3Model and hasattr(model, "cos_cache_local_name"):
            # The builder would stretch the positions of the sliding layers, as of the full ones.
            model.rope_attrs["rescale_factors"] = 1
        if model.rope_attrs["mscale_policy"] == "yarn":
            # The builder's YaRN has other defaults and rounding than that of transformers.
            frequencies, attention_scale = ROPE_INIT_FUNCTIONS["yarn"](config)
            model.rope_attrs["mscale"] = attention_scale
            model.make_inv_freq_rescaled = lambda _: frequencies
        return original_rotary_caches(model)

    def make_llama_rope_init(model: Any, llama_config: Any) -> None:
        # For Llama and its like, the builder would ignore every scaling but Llama 3's.
        if llama_config.rope_parameters["rope_type"] == "llama3":
            original_llama_rope_init(model, llama_config)
        else:
            builder.Model.make_rope_init(model, llama_config)

    with (
        patch.multiple(
            builder.Model,
            load_weights=load_weights,
            is_packed_attn_supported=is_packed_attn_supported,
            make_rotary_embedding_caches_from_scratch=make_rotary_caches,
        ),
        patch.object(builder.LlamaModel, "make_rope_init", make_llama_rope_init),
    ):
        yield
