"""A causal language model in transformers: what it is, and what one token reads of it."""

import inspect
from typing import Any

from benchbook._core import mkl
from benchbook._core.errors import BadInput

# The endings of the names of classes that predict the next token.
_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# What the architectures call their cache, and the length of their context.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")
_CONTEXT_SETTINGS = ("max_position_embeddings", "max_seq_len", "seq_length", "context_length")


def read_config(location: str) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(location, trust_remote_code=False)
    config._attn_implementation = None  # A config may name kernels to fetch and run.
    config.return_dict = True
    return config


def require_decoder(config: Any, given: str) -> None:
    """Refuse any model but a decoder that predicts the next token."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    class_name = config.architectures[0] if config.architectures else None
    has_other_head = class_name and not class_name.endswith(_HEADS)
    if config.is_encoder_decoder:
        kind = "an encoder-decoder"
    elif has_other_head or config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        kind = "not a causal language model"
    else:
        return
    raise BadInput(
        f"{given} is {kind} ({class_name or config.model_type}), and generate takes only "
        "decoders; benchbook run times one pass of it"
    )


def without_weights(config: Any) -> Any:
    """The model with no weights, which costs no memory."""
    import torch
    import transformers

    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )


def load(location: str, dtype: str = "float32") -> Any:
    """The model in a local folder, which must hold all of its weights."""
    import transformers

    model_class: Any = transformers.AutoModelForCausalLM
    model, report = model_class.from_pretrained(
        location,
        config=read_config(location),
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
    )
    mkl.detect_cpu_on_one_thread()
    missing = sorted(report["missing_keys"])
    if missing:
        raise BadInput(
            f"cannot load the model: its files lack {len(missing)} of its weight tensors, such as "
            f"{missing[0]}, so it would write at random; pass a whole checkpoint"
        )
    return model


def context_length(config: Any) -> int | None:
    """The most tokens that the model can hold, if it has a limit."""
    text_config = config.get_text_config(decoder=True)
    for name in _CONTEXT_SETTINGS:
        limit: int | None = getattr(text_config, name, None)
        if limit and limit > 0:
            return limit
    return None


def rescaling_length(config: Any) -> int | None:
    """The length past which LongRoPE rescales every position, which voids a cache."""
    rope = getattr(config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])


def cache_argument(model: Any) -> str | None:
    """The name under which the model takes and returns its cache, if it has one."""
    arguments = inspect.signature(model.forward).parameters
    return next((name for name in _CACHE_ARGUMENTS if name in arguments), None)


def cached_values(config: Any, tokens: int) -> int:
    """How many numbers the KV cache holds after so many tokens."""
    config = config.get_text_config(decoder=True)
    query_heads = getattr(config, "num_attention_heads", None)
    if not query_heads:
        return 0
    head_size = getattr(config, "head_dim", None) or config.hidden_size // query_heads
    key_heads = getattr(config, "num_key_value_heads", None)
    if not key_heads:
        key_heads = 1 if getattr(config, "multi_query", False) else query_heads
    keys = key_heads * head_size * _tokens_held_by_all_layers(config, tokens)
    return int(2 * keys)  # There is a value for each key.


def _tokens_held_by_all_layers(config: Any, tokens: int) -> int:
    """A sliding layer holds no more than its window, and a layer with no attention holds none."""
    window = getattr(config, "sliding_window", None) or tokens
    held = {"full_attention": tokens, "sliding_attention": min(window, tokens)}
    layer_types = getattr(config, "layer_types", None)
    if not layer_types:
        layer_types = ["sliding_attention"] * config.num_hidden_layers
    return sum(held.get(layer_type, 0) for layer_type in layer_types)


def bytes_read_per_token(model: Any) -> int:
    """The bytes of the weights, less embedding tables and the experts that are not chosen.

    A table that is tied to the output layer is read whole there, and so counts once.
    """
    import torch

    decoder = model.get_decoder()
    tables = {part.weight for part in decoder.modules() if isinstance(part, torch.nn.Embedding)}
    config = model.config.get_text_config(decoder=True)
    chosen_experts = getattr(config, "num_experts_per_tok", None)

    bytes_by_weight = {}
    for name, weight in decoder.named_parameters():
        if weight in tables:
            continue
        is_stack_of_experts = ".experts." in name and weight.ndim == 3
        if chosen_experts and is_stack_of_experts:
            bytes_per_expert = weight.nbytes // len(weight)
            bytes_by_weight[weight] = bytes_per_expert * chosen_experts
        else:
            bytes_by_weight[weight] = weight.nbytes
    output_layer = model.get_output_embeddings()
    if output_layer:
        for weight in output_layer.parameters():
            bytes_by_weight[weight] = weight.nbytes
    return int(sum(bytes_by_weight.values()))
