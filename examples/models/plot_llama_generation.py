"""
How fast does a Llama write, and what does quantization cost it?
================================================================

A language model does two jobs. In the prefill it reads the whole prompt at once, which decides the
time to first token (TTFT). Then it decodes, one token at a time. A KV cache holds the keys and
values of the earlier tokens, so each step computes only the new one. That step uses every weight
just once, so its time should go to fetching the weights, and not to the arithmetic.

If so, two numbers set a ceiling on the rate of decoding: the weights' bytes, and the memory's
bandwidth. This study finds it for SmolLM2-135M-Instruct, a small Llama, in float32, int8 and
int4. Then it measures the rate, and how much of the model's writing survives quantization.
"""

###############################################################################
# The model
# ---------

import importlib.util
import math

import benchbook as bb
from benchbook import page

if importlib.util.find_spec("onnxruntime_genai") is None:
    raise bb.Unavailable("onnxruntime-genai is missing; benchbook's 'generate' extra brings it")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
weights_path = bb.hub_file(MODEL, "model.safetensors")  # With no network, the study ends here.

# A quick build of this site uses small sizes, only to show that the study runs.
PROMPT_TOKENS = 64 if page.quick() else 128
NEW_TOKENS = 8 if page.quick() else 32


def count_weights(path):
    """Return the number of weights in each of the file's tensors."""
    from safetensors import safe_open

    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        return {name: math.prod(file.get_slice(name).get_shape()) for name in names}


tensor_sizes = count_weights(weights_path)
weights = sum(tensor_sizes.values())

###############################################################################
# What to expect
# --------------
#
# The output layer shares its weights with the embedding table, so each decoded token reads all the
# weights once. A quantized weight also carries its part of a scale, which takes four bytes for each
# block of 32 weights. ``ort`` is ONNX Runtime, and ``eager`` is plain PyTorch.

BYTES_PER_WEIGHT = {"eager": 4, "ort": 4, "ort-int8": 1 + 4 / 32, "ort-int4": 0.5 + 4 / 32}
if page.quick():
    BYTES_PER_WEIGHT = {name: BYTES_PER_WEIGHT[name] for name in ["ort", "ort-int4"]}

limits = bb.limits()
model_bytes = {name: weights * size for name, size in BYTES_PER_WEIGHT.items()}
predicted_rates = {name: limits.bandwidth / size for name, size in model_bytes.items()}
page.show(
    str(limits),
    f"The model has {weights / 1e6:.0f} million weights. In float32, reading them allows "
    f"{predicted_rates['ort']:.0f} tokens a second.",
)

###############################################################################
# The measurement
# ---------------
#
# ``bb.generate`` converts the model for each engine, and first checks its quality. The engine reads
# a text token by token, and each of its predictions is compared with that of PyTorch in float32.
# The share of positions at which both choose the same token is the top-1 agreement.
#
# Then the engines are timed in alternating rounds, for a ``budget`` in seconds, and in several
# fresh ``processes`` each. They are all fed the text's own tokens through a real KV cache, which is
# called teacher forcing, so all do the same work. Without an NVIDIA GPU, ``ort-cuda`` is a row that
# says so.

text_path = None  # The default is a page of prose that comes with benchbook.
if page.quick():
    text_path = page.folder("generation") / "sentence.txt"
    text_path.write_text("The last bus had gone, so we walked home along the river and talked.")

result = bb.generate(
    MODEL,
    [*BYTES_PER_WEIGHT, "ort-cuda"],
    prompt_tokens=PROMPT_TOKENS,
    new_tokens=NEW_TOKENS,
    inputs=text_path,
    budget=27,
    processes=3,
)
result = result.with_columns(predicted_tokens_per_s=predicted_rates, weights_bytes=model_bytes)

###############################################################################
# The answer
# ----------
#
# A quantized model's speed is compared with float32's in the same runtime, so that it gets no
# credit for the runtime's own gain. Each figure carries a 95% confidence interval, from ``low`` to
# ``high``, and ``result.decoding`` is the comparison of the times for one token. ``page.finding``
# shows the answer, and ``busy`` adds a warning if other programs disturbed the timing.


def describe_quality(result, engine):
    """Say how often the engine chooses float32's token, if the text was long enough to tell."""
    agreement = result.value("top_token_share", candidate=engine)
    uncertainty = agreement.high - agreement.low
    if uncertainty > 0.15:
        return "the text is too short to judge its quality"
    return f"it chooses float32's token {agreement:.0%} of the time"


def answer(result):
    """Give the rate in float32, and what each quantized model gains and loses."""
    if result.row(candidate="ort")["status"] != "ok":
        return f"ONNX Runtime gave no float32 rate. {result.summary()}"
    rate = result.value("tokens_per_s", candidate="ort")
    sentences = [f"About {rate:.0f} tokens a second in float32, in ONNX Runtime on the CPU."]
    for row in result.rows():
        engine = row["candidate"]
        if engine.endswith(("int8", "int4")):
            sentence = f"{engine} is {result.decoding.in_words(engine, over='ort')}"
            if row["status"] == "ok":
                sentence += f", and {describe_quality(result, engine)}"
            sentences.append(f"{sentence}.")
    return " ".join(sentences)


chart = result.plot("tokens_per_s", predicted="predicted_tokens_per_s", note="top_token_share")
page.finding(answer(result), chart, busy=result.busy)
page.show(result.select("tokens_per_s", "first_token_s", "top_token_share", "perplexity", "kl"))
page.download(result, "llama_generation.csv")

###############################################################################
# What quantization costs
# -----------------------
#
# Perplexity measures how surprised a model is by the text, so it says whether an engine's other
# choices are worse, or only different. KL is the Kullback-Leibler divergence: how far the whole
# distribution has moved from float32's, which matters when you sample from it.
#
# One different token changes all that follows it, so two texts that have parted do not meet again.
# This is what each engine writes when it is left to choose its own tokens, after the same opening.

page.show(result.continuations)

###############################################################################
# Was it the bytes?
# -----------------
#
# An engine falls short of the prediction for two reasons. It may read more than the weights that we
# counted: the KV cache, and the layers that the int4 recipe keeps in int8 for the sake of quality.
# The ``read`` column counts those too.
#
# And it may not keep the memory busy. The fewer the bytes, the more of a token's time goes to
# unpacking them and to starting operators. The last column is the bytes that it reads in a second,
# as a share of the bandwidth that we measured. That can pass 100% if the CPU's cache holds part of
# the weights.


def share_of_bandwidth(row):
    """Return the share of the memory's bandwidth that one engine's decoding uses."""
    bytes_per_second = row["read_bytes"] * row["tokens_per_s"]
    return bytes_per_second / limits.bandwidth


with_shares = result.with_columns(memory_limit_share=share_of_bandwidth)
timed = with_shares.rows(status="ok")
page.show(page.table(timed, "candidate", "weights_bytes", "read_bytes", "memory_limit_share"))

###############################################################################
# Why the prefill is different
# ----------------------------
#
# The prefill multiplies and adds with each weight once for every token of the prompt. Fetching the
# weights is then a small part of the cost, so fewer bytes save little. A quantized kernel gains
# there only if the CPU's integer instructions are quicker than its float ones. Otherwise,
# unpacking the weights can make its time to first token longer than float32's.

weights_in_layers = weights - tensor_sizes["model.embed_tokens.weight"]
prefill_operations = 2 * weights_in_layers * PROMPT_TOKENS
prefill_floor = prefill_operations / limits.operations
floor_line = {"the arithmetic, at float32's peak": prefill_floor}
page.show(result.plot("first_token_s", limits=floor_line))

###############################################################################
# Limits
# ------
#
# A model this small has little to spare, and a larger one usually loses less to the same recipe.
# The quality comes from one short text. The times are for one conversation at a time, while a batch
# shares each weight among its tokens, as the prefill does. ``plot_speculative_decoding.py`` gets
# that sharing within one conversation, and ``plot_kv_cache.py`` shortens the prefill.
#
# Try it yourself
# ---------------
#
# Set ``PROMPT_TOKENS`` to 512. The time to first token should grow far more than the rate of
# decoding falls. For your own model, give its Hugging Face id or folder to ``benchbook generate``.
