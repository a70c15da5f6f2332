"""
What does padding cost, and how much does sorting win back?
===========================================================

A batch is a rectangle, but texts are not all one length. The short ones are padded, and a mask
hides the padding from attention. It does not spare the work: every layer multiplies a padding
token by every weight, like any other.

So the time should follow the tokens in the rectangles, not those in the texts. This study counts
both for five ways to make batches, predicts each one's speed from that, and then times them.
"""

###############################################################################
# The texts
# ---------
#
# They are paragraphs from the help that comes with Python. Like most real texts, many are short
# and a few are long. The model is all-MiniLM-L6-v2, a sentence encoder by sentence-transformers,
# in Xenova's ONNX export from the Hugging Face hub.

import itertools
import random
from pydoc_data.topics import topics

import numpy as np

import benchbook as bb
from benchbook import page

COUNT, BATCH, LIMIT = (12, 4, 64) if page.quick() else (48, 8, 128)
PARAGRAPHS = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
TEXTS = random.Random(0).sample(sorted(p for p in PARAGRAPHS if p[:1].isalpha()), COUNT)


def fetch():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        names = ("onnx/model.onnx", "tokenizer.json")
        path, words = (hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names)
    except Exception as error:
        raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None
    tokenizer = Tokenizer.from_file(words)
    tokenizer.no_padding()
    tokenizer.enable_truncation(LIMIT)
    return path, [each.ids for each in tokenizer.encode_batch(TEXTS)]


try:
    (PATH, IDS), lacking = bb.isolate(fetch), None
except bb.Unavailable as reason:
    lacking = reason
    page.finding(f"Nothing was measured, because {lacking}.")

###############################################################################
# The candidates, and what to expect
# ----------------------------------
#
# Each gives a list of batches: the texts in it, and the width that they are padded to. Sorting
# needs all the texts at hand. Buckets do not, as a text only waits for others of its bucket, and
# they leave a few fixed widths, which suits an engine that compiles for each shape.
#
# In each layer, a token takes a multiplication and an addition for each of 12 × 384² weights, and
# 4 × 384 operations for each token that it attends to.


def batches(texts, width=None, size=BATCH):
    groups = [texts[n : n + size] for n in range(0, len(texts), size)]
    return [(group, width or max(len(IDS[n]) for n in group)) for group in groups]


def bucket(number):
    return -(-len(IDS[number]) // (LIMIT // 4)) * (LIMIT // 4)


def operations(plan):
    return sum(len(group) * width * (24 * 384**2 + 4 * 384 * width) for group, width in plan)


if not lacking:
    arrived = [*range(COUNT)]
    buckets = itertools.groupby(sorted(arrived, key=bucket), bucket)
    PLANS = {
        "to the limit": batches(arrived, LIMIT),
        "to the longest": batches(arrived),
        "in buckets": [each for width, texts in buckets for each in batches([*texts], width)],
        "sorted": batches(sorted(arrived, key=lambda n: len(IDS[n]))),
        "one by one": batches(arrived, size=1),
    }
    REAL, predicted = sum(map(len, IDS)), {}
    for name, plan in PLANS.items():
        tokens = sum(len(group) * width for group, width in plan)
        predicted[name] = {"candidate": name, "tokens": tokens, "padding_share": 1 - REAL / tokens}
        predicted[name]["predicted_speedup"] = operations(PLANS["to the limit"]) / operations(plan)
    page.show(
        f"The {COUNT} texts have {REAL:,} tokens: from {min(map(len, IDS))} to "
        f"{max(map(len, IDS))} each. A batch holds up to {BATCH}.",
        page.table(predicted.values()),
    )

###############################################################################
# The measurement
# ---------------
#
# A call pads and encodes all the texts, and returns their vectors in the first order. So the check
# also proves that the padding changes no vector, and that sorting loses no text's place.


def encoder(plan):
    session = bb.ort_session(PATH)

    def encode():
        vectors = np.zeros((COUNT, 384), np.float32)
        for group, width in plan:
            ids = np.array([IDS[n] + [0] * (width - len(IDS[n])) for n in group])
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            summed = (session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
            vectors[group] = summed / mask.sum(axis=1, keepdims=True)
        return vectors

    return encode


if not lacking:
    candidates = {name: bb.Isolated(encoder, plan=plan) for name, plan in PLANS.items()}
    result = bb.compare(candidates, 0.5 if page.quick() else 40, processes=1 if page.quick() else 4)
    rows = {row["candidate"]: row | predicted[row["candidate"]] for row in result.rows()}
    gains = {name: page.cell(row, "speedup") for name, row in rows.items()}
    page.finding(
        f"Padded to the limit, {rows['to the limit']['padding_share']:.0%} of the tokens are "
        f"padding. Padding to each batch's longest text runs at {gains['to the longest']} that "
        f"speed, buckets at {gains['in buckets']}, sorting at {gains['sorted']}, and no batches "
        f"at all at {gains['one by one']}.",
        result.plot("speedup", title="Over padding to the limit"),
    )
    page.show(result)
    page.download(rows.values(), "padding.csv")

###############################################################################
# Was it the tokens?
# ------------------
#
# The prediction takes every operation to cost the same. Two things bend that. A small batch reads
# all the weights for few tokens and pays for a call, which counts most against texts sent one by
# one. A large batch has activations that no longer fit in the CPU's caches. So batching by itself
# may gain a CPU little, and then no batches at all is the simplest way to avoid padding.

if not lacking:
    page.show(page.table(rows.values(), "candidate", "predicted_speedup", "speedup"))

###############################################################################
# Limits
# ------
#
# The gain belongs to these lengths: texts that are all alike have none to give. The time that a
# text waits for its batch is left out, and so is the tokenizer. A GPU needs large batches to be
# busy at all, so it ranks these differently. To try your own texts, put them in ``TEXTS``.
