"""
How fast does a Llama write, and what does quantizing cost it?
==============================================================

A language model does two jobs. It reads the prompt, all tokens at once, and then it decodes,
one token at a time. Each decoded token passes through every weight and uses it once, so the
time should go to fetching the weights, not to the arithmetic.

If so, the rate follows from two numbers: the weights' bytes, and the memory's bandwidth. This
study predicts it for SmolLM2-135M-Instruct, a small Llama, in three precisions. Then it
measures the rate, the first token, and how much of the model's writing survives.
"""

###############################################################################
# What to expect
# --------------
#
# The output layer shares its weights with the embedding, so a token reads them all, once. A
# quantized weight also carries its share of a scale, which is four bytes for each block of 32.
#
# A prompt reads the weights once too, but multiplies and adds with each of them for every one of
# its tokens. So it has two floors, one in bytes and one in operations, and the higher one counts.

import importlib.util

import benchbook as bb
from benchbook import page

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, NEW = (64, 8) if page.quick() else (128, 32)
BYTES = {"ort": 4, "ort-int8": 1 + 4 / 32, "ort-int4": 0.5 + 4 / 32}


def count():
    if not importlib.util.find_spec("onnxruntime_genai"):
        raise bb.Unavailable("onnxruntime-genai is missing; benchbook's 'generate' extra brings it")
    from transformers import AutoModelForCausalLM

    try:
        model = AutoModelForCausalLM.from_pretrained(MODEL)
    except OSError as error:
        raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None
    return model.num_parameters(), model.num_parameters(exclude_embeddings=True)


try:
    (WEIGHTS, IN_LAYERS), lacking = bb.isolate(count), None
except bb.Unavailable as reason:
    lacking = reason
    page.finding(f"Nothing was measured, because {lacking}.")
else:
    limits = bb.limits()
    predicted = {
        name: {
            "candidate": name,
            "weights_bytes": WEIGHTS * width,
            "predicted_tokens_per_s": limits.bandwidth / (WEIGHTS * width),
            "reading_them_s": WEIGHTS * width / limits.bandwidth,
            "prompt_arithmetic_s": 2 * IN_LAYERS * PROMPT / limits.operations,
        }
        for name, width in BYTES.items()
    }
    page.show(
        f"The model has {WEIGHTS / 1e6:.0f} million weights, {IN_LAYERS / 1e6:.0f} million of them "
        f"in its layers, and the prompt has {PROMPT} tokens. {limits}",
        page.table(predicted.values()),
    )

###############################################################################
# The measurement
# ---------------
#
# Every engine decodes the same tokens, through a real key-value cache, so all do the same work.
# Before that, each reads a text token by token, and every prediction is compared with that of
# eager PyTorch in float32. ``benchbook engines`` lists other names that can go here.

ENGINES = ["eager", "ort", "ort-int8", "ort-int4", "ort-cuda"]
OPTIONS = {"budget": 40, "processes": 4}
if page.quick():
    text = page.folder("generation") / "a sentence.txt"
    text.write_text("The last bus had gone, so we walked home along the river and talked of food.")
    ENGINES = ["ort", "ort-int4", "ort-cuda"]
    OPTIONS = {"budget": 0.5, "processes": 1, "inputs": text}

if not lacking:
    result = bb.generate(MODEL, ENGINES, prompt_tokens=PROMPT, new_tokens=NEW, **OPTIONS)
    page.finding(result.summary(), result.tradeoff())
    page.show(result)
    page.download(result, "llama_generation.csv")

###############################################################################
# Was it the bytes?
# -----------------
#
# The prediction is a ceiling. An engine falls short of it for two reasons, which the table keeps
# apart. It may read more than was predicted: the cache of keys and values, and the layers that
# the int4 recipe keeps in int8 for the sake of quality. And it may not keep the memory busy: the
# fewer the bytes, the more of a token's time goes to unpacking them and to starting operators.

if not lacking:
    timed = [row for row in result.rows(status="ok") if row["candidate"] in predicted]
    rows = [row | predicted[row["candidate"]] for row in timed]
    shown = ["predicted_tokens_per_s", "tokens_per_s", "weights_bytes", "read_bytes"]
    page.show(page.table(rows, "candidate", *shown, "bandwidth_share"))

###############################################################################
# Why the first token is different
# --------------------------------
#
# A prompt uses each weight many times over, so fetching it is a small part of the cost, and
# fewer bytes save little. What is left is arithmetic. A quantized kernel gains there only if the
# CPU has integer instructions that are quicker than its float ones, and it first has to unpack
# the weights and round the activations. Compare each engine's two speed-ups.

if not lacking:
    shown = ["speedup", "first_token_speedup", "first_token_s", "prompt_arithmetic_s"]
    page.show(
        page.table(rows, "candidate", *shown),
        *(
            f"Against {ENGINES[0]}, {row['candidate']} decodes at {page.cell(row, 'speedup')} the "
            f"speed, and gives its first token at {page.cell(row, 'first_token_speedup')}."
            for row in rows
            if row["candidate"] != ENGINES[0]
        ),
    )

###############################################################################
# What it costs, and limits
# -------------------------
#
# The share of top tokens says how often greedy decoding would take the same next step. One
# different token changes all that follows it, so two continuations part ways sooner than that
# share suggests. Perplexity says whether the engine's other choices are worse, or only different,
# and the KL divergence how far its whole distribution has moved, which matters for sampling.
#
# A model this small has little to spare, and a larger one usually loses less to the same recipe.
# The quality comes from one short text, and the times are for one conversation at a time: a batch
# shares each weight among its tokens, as a prompt does.
#
# For your own model and text, run ``benchbook generate MODEL --inputs text.txt --html page.html``.
