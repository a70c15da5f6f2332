"""Each engine's decoder, on each family, against one whole pass of transformers' own model."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from benchbook._core.errors import Failure, Unavailable
from benchbook._models.convert import decoders
from benchbook._models.engines import DECODINGS
from benchbook._models.generate.scoring import score
from benchbook._models.loaders import causal

GROUPED = {"num_key_value_heads": 2}
WINDOWS = GROUPED | {"head_dim": 32, "sliding_window": 8}
STRETCHED = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
LONG = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [2.0] * 8}
FAMILIES = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 32, "tie_word_embeddings": True},
    "phi": {"num_attention_heads": 2},
    "phi3": GROUPED | {"original_max_position_embeddings": 48, "rope_parameters": LONG},
    "mistral": WINDOWS,
    "gemma": GROUPED | {"head_dim": 32},
    "gemma2": WINDOWS,
    "gemma3_text": WINDOWS
    | {"layer_types": ["sliding_attention", "full_attention"], "rope_parameters": STRETCHED},
}
IDS = np.random.default_rng(0).integers(1, 300, 40).tolist()


def loaded(engine, folder, scratch, form=None):
    decoding, path = DECODINGS[engine], scratch / engine / "model.onnx"
    if decoding.format == "pytorch":
        return decoding.load(str(folder))
    path.parent.mkdir(exist_ok=True)
    decoders.write(form or decoding.format, str(folder), path)
    return decoding.load(str(path))


def error(decoder, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    right, errors = model(torch.tensor([IDS])).logits[0].detach().numpy(), []
    for prompt, room in [(1, 40), (20, 40), (12, 30)]:  # Each must forget the one before.
        if room == 30:
            decoder.release()
        errors.append(score(decoder.start(IDS[:prompt], room), right[prompt - 1]).error)
        errors += [score(decoder.step(IDS[n]), right[n]).error for n in range(prompt, room)]
    return max(errors)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_family_decodes_in_every_precision(kind, language_model, tmp_path):
    folder = language_model(kind, **FAMILIES[kind])
    bounds = {"eager": (0, 1e-5), "ort": (0, 1e-5), "eager-bf16": (1e-3, 0.05)}
    bounds |= {"ort-int8": (1e-3, 0.08), "ort-int4": (0.08, 0.5)}
    for engine, (least, most) in bounds.items():
        assert least <= error(loaded(engine, folder, tmp_path), folder) < most, engine


@pytest.mark.parametrize(
    ("kind", "rope"),
    [
        ("llama", {"rope_type": "linear"}),
        ("qwen3", {"rope_type": "yarn", "original_max_position_embeddings": 24}),
    ],
)
def test_stretched_positions_are_those_of_transformers(kind, rope, language_model, tmp_path):
    rope = rope | {"factor": 4.0, "rope_theta": 1e4}
    folder = language_model(kind, **FAMILIES[kind], rope_parameters=rope)
    assert error(loaded("ort", folder, tmp_path), folder) < 1e-5


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "bloom", "mamba", "rwkv", "openai-gpt"])
def test_any_other_causal_model_decodes_in_pytorch(kind, language_model, tmp_path):
    folder = language_model(kind)
    assert error(loaded("eager", folder, tmp_path), folder) < 1e-5
    with pytest.raises(Unavailable, match="this architecture is not currently supported"):
        loaded("ort", folder, tmp_path)


def test_the_file_for_cuda_decodes_with_a_cache_that_grows(llama, device, tmp_path):
    engine = "ort" if device == "cpu" else "ort-cuda"
    decoder = loaded(engine, llama, tmp_path, "decoder-cuda")
    assert not decoder._in_place
    assert error(decoder, llama) < 1e-5


def test_inductor_compiles_the_prompt_and_the_step_once_for_all_lengths(
    language_model, device, tmp_path
):
    folder = language_model("gemma2", **WINDOWS)
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        decoder = loaded("inductor" if device == "cpu" else "inductor-cuda", folder, tmp_path)
        assert error(decoder, folder) < 1e-5
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


def test_inductor_says_why_it_cannot_take_a_recurrent_model(language_model, tmp_path):
    with pytest.raises(Unavailable, match="no plain key-value cache"):
        loaded("inductor", language_model("mamba"), tmp_path)


@pytest.mark.parametrize("tied", [True, False])
def test_a_token_reads_the_output_layer_once_and_no_table(tied, language_model, tmp_path):
    folder = language_model(tie_word_embeddings=tied)
    weights = 2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 64 + 320 * 64
    read = {
        engine: loaded(engine, folder, tmp_path).weights_bytes / weights
        for engine in ("eager", "eager-bf16", "ort", "ort-int8", "ort-int4")
    }
    assert (read["eager"], read["eager-bf16"], read["ort"]) == (4, 2, 4)
    assert 0.5 < read["ort-int4"] < 1 < read["ort-int8"] < 1.2


def test_a_token_reads_only_its_own_experts(language_model):
    few, many = (
        causal.load(language_model("mixtral", num_local_experts=n, **GROUPED)) for n in (4, 8)
    )
    routers = 2 * 4 * 64 * 4
    assert causal.bytes_read_per_token(many) - causal.bytes_read_per_token(few) == routers


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2", "falcon"])
def test_the_cached_values_are_those_that_the_model_keeps(kind, language_model):
    model = causal.load(language_model(kind, **FAMILIES.get(kind, {})))
    cache = model(torch.tensor([IDS]), use_cache=True)[causal.cache_argument(model)]
    kept = sum(layer.keys.numel() + layer.values.numel() for layer in cache.layers)
    assert causal.cached_values(model.config, 40) == pytest.approx(kept, rel=0.03)


LOGITS = arrays(np.float32, 12, elements=st.floats(-50, 50, width=32))


@given(LOGITS, LOGITS, st.integers(0, 11))
def test_a_score_has_scipys_divergence_and_loss(got, right, following):
    q, p = (special.log_softmax(x.astype(float)) for x in (got, right))
    found = score(got, right, following)
    assert found.kl == pytest.approx(special.rel_entr(np.exp(p), np.exp(q)).sum(), abs=1e-9)
    assert (found.loss, found.right_loss) == pytest.approx((-q[following], -p[following]))


def test_a_constant_neither_is_an_error_nor_hides_one():
    right = np.float32([3, 1, 0, -4])
    assert score(right + 100, right)[:3] == (0, True, 0)
    assert score(np.float32([1, 3, 0, -4]) - 1000, right - 1000)[:2] == (
        pytest.approx(8**0.5 / 26**0.5),
        False,
    )
    with pytest.raises(Failure, match="NaN"):
        score(np.float32([1, np.nan, 0, 0]), right)
