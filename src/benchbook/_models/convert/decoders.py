"""In a worker: write a language model as an ONNX decoder."""

import importlib.util
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchbook._core.errors import Unavailable, missing_extra
from benchbook._models.loaders import causal

#: Each form's precision, provider and options, in the terms of onnxruntime-genai's builder.
FORMATS = {
    "decoder": ("fp32", "cpu", ""),
    "decoder-cuda": ("fp32", "cuda", ""),
    "decoder-int8": ("int8", "cpu", ""),
    # k_quant is hardly better than rounding with a zero point, and takes eight times as long.
    "decoder-int4": (
        "int4",
        "cpu",
        "algo_config=rtn is_symmetric=false "
        "matmul_mixed_precision=last_matmul:int8,mixed_layers:int8",
    ),
}
QUANTIZED = [form for form, (precision, _, _) in FORMATS.items() if precision != "fp32"]
# As in PyTorch, a prompt gives only its last token's logits.
_ALWAYS = "prune_lm_head=true windowed_kv_cache=false hf_token=false"


def build(checkpoint: str, path: Path, precision: str, provider: str, options: str) -> None:
    """Beside ``path`` go its weights, and onnxruntime-genai's settings as ``.json``."""
    from onnxruntime_genai.models import builder
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    arguments = (None, checkpoint, str(path.parent), precision, provider, str(path.parent / "work"))
    parsed = builder.parse_extra_options(*arguments, f"{options} {_ALWAYS}".split())
    config = parsed["hf_details"]["hf_config"].get_text_config(decoder=True)
    _restate(config)
    rotations = builder.Model.make_rotary_embedding_caches_from_scratch

    def mended_rotations(model: Any) -> Any:
        if type(model) is builder.Gemma3Model and hasattr(model, "cos_cache_local_name"):
            # It would stretch the positions of Gemma 3's sliding layers, as of its full ones.
            model.rope_attrs["rescale_factors"] = 1
        if model.rope_attrs["mscale_policy"] == "yarn":
            # Its YaRN has other defaults and rounding than that of transformers.
            frequencies, model.rope_attrs["mscale"] = ROPE_INIT_FUNCTIONS["yarn"](config)
            model.make_inv_freq_rescaled = lambda _: frequencies
        return rotations(model)

    llama3_scaling = builder.LlamaModel.make_rope_init

    def any_rope_scaling(model: Any, config: Any) -> None:
        """For Llama and its like, the builder would ignore every scaling but Llama 3's."""
        if config.rope_parameters["rope_type"] == "llama3":
            llama3_scaling(model, config)
        else:
            builder.Model.make_rope_init(model, config)

    mended = patch.multiple(
        builder.Model,
        # It would add 1 to Gemma's norms in the checkpoint's bfloat16, and so round them.
        load_weights=lambda *_: causal.load(checkpoint),
        # Its first choice for float32 on CUDA gives no cache, and so an invalid file.
        is_packed_attn_supported=lambda _: False,
        make_rotary_embedding_caches_from_scratch=mended_rotations,
    )
    try:
        with mended, patch.object(builder.LlamaModel, "make_rope_init", any_rope_scaling):
            builder.create_model(*arguments, **parsed, filename=path.name)
    except NotImplementedError as error:
        cause = str(error).replace(f"The {checkpoint} model", "this architecture").rstrip(".")
        raise Unavailable(
            f"in onnxruntime-genai's builder, {cause}; it writes Llama, Qwen, Phi, Gemma and "
            "some others"
        ) from None
    (path.parent / "genai_config.json").replace(f"{path}.json")


def _restate(config: Any) -> None:
    """Say in the builder's terms, mostly those of transformers 4, what it would misread."""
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


def write(decoder_format: str, checkpoint: str, path: Path) -> list[str]:
    """Write the decoder in one of the ``FORMATS``. It has no notes to return."""
    if importlib.util.find_spec("onnxruntime_genai") is None:
        raise Unavailable(missing_extra("onnxruntime_genai"))
    build(checkpoint, path, *FORMATS[decoder_format])
    return []
