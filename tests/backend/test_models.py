import copy

import pytest
import torch
import transformers as tf
from torch.testing import assert_close

import benchbook as bb

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
}
MATMULS_AND_CONVOLUTIONS = {"mm", "bmm", "addmm", "convolution", "convolution_backward"}


def text():
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[0, 9:] = 0
    tokens = torch.randint(3, 99, (2, 12))
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens}


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([0, 1, 1, 0])}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": torch.randint(3, 99, (2, 6))}


def llama(attention):
    return tf.LlamaConfig(
        **SMALL, vocab_size=99, num_key_value_heads=2, attn_implementation=attention
    )


def whisper():
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    return tf.WhisperConfig(
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sides.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=99,
        d_model=32,
        num_mel_bins=8,
        max_source_positions=10,
    )


T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "decoder_start_token_id": 0}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
MODELS = {
    "llama-eager": (tf.LlamaForCausalLM, llama("eager"), text),
    "llama-sdpa": (tf.LlamaForCausalLM, llama("sdpa"), text),
    "gpt2": (
        tf.GPT2LMHeadModel,
        tf.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=4),
        text,
    ),
    "bert": (tf.BertForMaskedLM, tf.BertConfig(**SMALL, vocab_size=99), text),
    "t5": (tf.T5ForConditionalGeneration, tf.T5Config(**T5, vocab_size=99), text),
    "vit": (
        tf.ViTForImageClassification,
        tf.ViTConfig(**SMALL, image_size=32, patch_size=8),
        images,
    ),
    "whisper": (tf.WhisperForConditionalGeneration, whisper(), speech),
    "resnet": (tf.ResNetForImageClassification, tf.ResNetConfig(**RESNET), images),
}


def models_and_inputs(name, device):
    """An eager model, a copy of it to compile, and inputs for both."""
    model_class, config, make_inputs = MODELS[name]
    eager = model_class(config).to(device)
    inputs = {key: value.to(device) for key, value in make_inputs().items()}
    # Some models change their config in a first call, which would make the second one recompile.
    eager(**inputs)
    return eager, copy.deepcopy(eager), inputs


@pytest.mark.parametrize("name", MODELS)
def test_training_equals_eager_with_every_matmul_in_the_runtime(name, device):
    eager, model, inputs = models_and_inputs(name, device)
    compiled = torch.compile(model, backend="ort")
    if device == "cuda":  # There, eager's dropout draws its masks differently.
        for module in (*eager.modules(), *model.modules()):
            module.training = isinstance(module, torch.nn.BatchNorm2d)

    def step(forward, owner):
        torch.manual_seed(1)
        output = forward(**inputs)
        output.loss.backward()
        gradients = {key: weight.grad for key, weight in owner.named_parameters()}
        return output.loss, output.logits, gradients, dict(owner.named_buffers())

    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_close(step(compiled, model), step(eager, eager), rtol=1e-4, atol=1e-5)
        with torch.profiler.profile() as profile:
            step(compiled, model)
        table = bb.ort_operators(lambda: step(compiled, model), 1)

    in_torch = {event.key.removeprefix("aten::") for event in profile.key_averages()}
    assert not {op for op in in_torch if op in MATMULS_AND_CONVOLUTIONS or "attention" in op}
    passes = table.loc[table["operator"].isin(MATMULS_AND_CONVOLUTIONS), "pass"]
    assert set(passes) == {"forward", "backward"}


# What inference does differently: it fuses with no backward pass (Llama), takes the fused
# attention kernel once dropout is off (BERT), and reads batch norm's running statistics (ResNet).
@pytest.mark.parametrize("name", ["llama-sdpa", "bert", "resnet"])
def test_inference_equals_eager(name, device):
    eager, model, inputs = models_and_inputs(name, device)
    compiled = torch.compile(model.eval(), backend="ort")
    with torch.no_grad(), torch.backends.cudnn.flags(allow_tf32=False):
        assert_close(compiled(**inputs).logits, eager.eval()(**inputs).logits, rtol=1e-4, atol=1e-5)


@pytest.mark.whole
def test_twenty_steps_on_a_pretrained_model_follow_eagers_loss_curve():
    name = "distilbert/distilgpt2"
    try:
        tokenizer = tf.AutoTokenizer.from_pretrained(name)
        pretrained = tf.AutoModelForCausalLM.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    sentence = (
        "A fair race needs the same track, the same weather and a judge who checks the result."
    )
    tokens = tokenizer(sentence, return_tensors="pt").input_ids

    def curve(wrap):
        model = copy.deepcopy(pretrained).train()
        forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 1e-3, foreach=True)
        torch.manual_seed(0)
        losses = []
        for _ in range(20):
            optimizer.zero_grad()
            loss = forward(input_ids=tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    losses = curve(lambda model: torch.compile(model, backend="ort"))
    assert losses[-1] < losses[0] / 2
    assert losses == pytest.approx(curve(lambda model: model), rel=1e-3)
