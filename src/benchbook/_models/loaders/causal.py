"""A causal language model in transformers: what it is, and what one token reads of it."""

import inspect
from typing import Any

from benchbook._core import mkl
from benchbook._core.errors import BadInput

_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_CACHES = ("cache", "past_key_values", "cache_params", "state")
_CONTEXTS = ("max_position_embeddings", "max_seq_len", "seq_length", "context_length")


def read_config(location: str) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(location, trust_remote_code=False)
    config._attn_implementation = None  # A config may name kernels to fetch and run.
    config.return_dict = True
    return config


def require_decoder(config: Any, given: str) -> None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    named = next(iter(config.architectures or ()), None)
    known = config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if config.is_encoder_decoder or not known or (named and not named.endswith(_HEADS)):
        kind = "an encoder-decoder" if config.is_encoder_decoder else "not a causal language model"
        raise BadInput(
            f"{given} is {kind} ({named or config.model_type}), and generate takes only decoders; "
            "benchbook run times one pass of it"
        )


def outline(config: Any) -> Any:
    """The model with no weights, which costs no memory."""
    import torch
    import transformers

    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )


def load(location: str, dtype: str = "float32") -> Any:
    import transformers

    kind: Any = transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(
        location,
        config=read_config(location),
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
    )
    mkl.detect_cpu_on_one_thread()
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"its files lack {len(missing)} of its weight tensors, such as {missing[0]}, so it "
            "would write at random; pass a whole checkpoint"
        )
    return model


def context(config: Any) -> int | None:
    """The most tokens that it can hold, if it has a limit."""
    limits = (getattr(config.get_text_config(decoder=True), name, None) for name in _CONTEXTS)
    return next((limit for limit in limits if limit and limit > 0), None)


def rescaling_length(config: Any) -> int | None:
    """The length past which LongRoPE rescales every position, which voids a cache."""
    rope = getattr(config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])


def cache_argument(model: Any) -> str | None:
    return next(
        (name for name in _CACHES if name in inspect.signature(model.forward).parameters), None
    )


def cached_values(config: Any, tokens: int) -> int:
    """How many keys and values its attention holds after so many tokens."""
    config = config.get_text_config(decoder=True)
    if not (heads := getattr(config, "num_attention_heads", None)):
        return 0
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    shared = 1 if getattr(config, "multi_query", False) else heads
    window = min(getattr(config, "sliding_window", None) or tokens, tokens)
    spans = {"full_attention": tokens, "sliding_attention": window}
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    held = sum(spans.get(kind, 0) for kind in kinds)
    return int(2 * (getattr(config, "num_key_value_heads", None) or shared) * width * held)


def read_for_a_token(model: Any) -> int:
    """The bytes of its weights, less embedding tables and the experts that are not chosen.

    A table that is tied to the output layer is read whole there, and so counts once.
    """
    import torch

    decoder, config = model.get_decoder(), model.config.get_text_config(decoder=True)
    tables = {m.weight for m in decoder.modules() if isinstance(m, torch.nn.Embedding)}
    read = {weight: name for name, weight in decoder.named_parameters() if weight not in tables}
    if head := model.get_output_embeddings():
        read |= dict.fromkeys(head.parameters(), "head")
    chosen = getattr(config, "num_experts_per_tok", None)
    return sum(
        weight.nbytes // len(weight) * chosen
        if chosen and ".experts." in name and weight.ndim == 3
        else weight.nbytes
        for weight, name in read.items()
    )
