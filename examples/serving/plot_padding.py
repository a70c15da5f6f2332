"""
What does padding cost, and how much does sorting win back?
===========================================================

A batch is a rectangle, but texts are not all one length. The short ones are padded, and a mask
hides the padding from attention. The mask does not save the work: every layer multiplies a padding
token by every weight, like any other token.

So the time should follow the tokens in the rectangles, not those in the texts. This study counts
both for five ways to make batches, predicts each way's speed from that, and then times them.
"""

###############################################################################
# The texts
# ---------
#
# They are paragraphs from the help that comes with Python. Like most real texts, many are short and
# a few are long. The model is all-MiniLM-L6-v2, a sentence encoder by sentence-transformers, in
# Xenova's ONNX export.

import math
import random
from collections import defaultdict
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import benchbook as bb
from benchbook import page

MODEL = "Xenova/all-MiniLM-L6-v2"
model_path = bb.hub_file(MODEL, "onnx/model.onnx")  # With no network, the study ends here.
tokenizer_path = bb.hub_file(MODEL, "tokenizer.json")

# A quick build of this site uses small sizes, only to show that the study runs.
BATCH_SIZE = 4 if page.quick() else 8
MAX_TOKENS = 64 if page.quick() else 128  # The limit, at which a longer text is cut.
TEXT_COUNT = 12 if page.quick() else 48

help_text = "\n\n".join(topics.values())
paragraphs = sorted(set(help_text.split("\n\n")))  # Sorting makes the sample repeatable.
prose = [paragraph for paragraph in paragraphs if paragraph[:1].isalpha()]  # Code is indented.
TEXTS = random.Random(0).sample(prose, TEXT_COUNT)

tokenizer = Tokenizer.from_file(str(tokenizer_path))
tokenizer.no_padding()
tokenizer.enable_truncation(MAX_TOKENS)
token_ids = [tokenizer.encode(text).ids for text in TEXTS]
lengths = [len(ids) for ids in token_ids]
page.show(f"The {len(TEXTS)} texts have from {min(lengths)} to {max(lengths)} tokens each.")

###############################################################################
# Five ways to make batches
# -------------------------
#
# A plan is a list of batches. Each batch has the indices of its texts, and the width that they are
# padded to. The baseline pads every batch to the limit. The others pad a batch to its longest text,
# put texts of like length in buckets, sort all the texts by length first, or use no batches at all.
#
# Sorting needs all the texts at hand. Bucketing does not, because a text waits only for others of
# its own bucket. It also leaves just a few widths, which suits an engine that compiles each shape.


def make_batches(indices, width=None, batch_size=BATCH_SIZE):
    """Cut the texts into batches, each padded to ``width`` or else to its longest text."""
    batches = []
    for start in range(0, len(indices), batch_size):
        members = indices[start : start + batch_size]
        longest = max(lengths[index] for index in members)
        batches.append((members, width or longest))
    return batches


def make_buckets(indices, step):
    """Batch together the texts whose lengths round up to the same multiple of ``step``."""
    buckets = defaultdict(list)
    for index in indices:
        width = math.ceil(lengths[index] / step) * step
        buckets[width].append(index)
    batches = []
    for width, members in buckets.items():
        batches += make_batches(members, width)
    return batches


as_they_came = list(range(len(TEXTS)))
by_length = sorted(as_they_came, key=lambda index: lengths[index])
plans = {
    "padded to the limit": make_batches(as_they_came, width=MAX_TOKENS),
    "padded to the longest": make_batches(as_they_came),
    "in buckets": make_buckets(as_they_came, step=MAX_TOKENS // 4),
    "sorted by length": make_batches(by_length),
    "one at a time": make_batches(as_they_came, batch_size=1),
}

###############################################################################
# What to expect
# --------------
#
# If every token costs the same, a plan's speed-up is the baseline's tokens over its own. That
# leaves out attention, whose cost grows with the square of the width but is small at these lengths.


def count_tokens(batches):
    """Count the tokens in the rectangles, padding included."""
    return sum(len(members) * width for members, width in batches)


tokens = {name: count_tokens(batches) for name, batches in plans.items()}
padding_shares = {name: 1 - sum(lengths) / count for name, count in tokens.items()}
predicted = {name: tokens["padded to the limit"] / count for name, count in tokens.items()}

###############################################################################
# The measurement
# ---------------
#
# A call pads and encodes all the texts, and returns their embeddings in the original order.
# ``bb.Isolated`` builds each call in a process of its own.
#
# ``bb.compare`` first checks that every plan returns the same embeddings, up to rounding. So
# padding must change no embedding, and sorting must lose no text's place. Then it times the plans
# in alternating rounds, for a ``budget`` in seconds, and in several fresh ``processes`` each.

EMBEDDING_SIZE = 384


def pad(members, width):
    """Return the model's inputs for one batch."""
    input_ids = np.zeros((len(members), width), np.int64)
    mask = np.zeros_like(input_ids)
    for row, index in enumerate(members):
        input_ids[row, : lengths[index]] = token_ids[index]
        mask[row, : lengths[index]] = 1
    return {"input_ids": input_ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def make_encoder(batches):
    """Build a call that encodes every text, in these batches."""
    session = bb.ort_session(model_path)

    def encode():
        embeddings = np.zeros((len(TEXTS), EMBEDDING_SIZE), np.float32)
        for members, width in batches:
            inputs = pad(members, width)
            token_vectors = session.run(None, inputs)[0]
            mask = inputs["attention_mask"][:, :, None]
            mean_pooled = (token_vectors * mask).sum(axis=1) / mask.sum(axis=1)
            embeddings[members] = mean_pooled
        return embeddings

    return encode


candidates = {name: bb.Isolated(make_encoder, batches=batches) for name, batches in plans.items()}
result = bb.compare(candidates, budget=20, processes=4)
result = result.with_columns(
    tokens=tokens, padding_share=padding_shares, predicted_speedup=predicted
)

###############################################################################
# The answer
# ----------
#
# ``leaders`` lists the fastest candidate, and any that it is not surely faster than. It pairs their
# rounds, so it can separate two plans whose whiskers overlap. Among the leaders we advise the first
# in ``ADVICE``, which starts with the least change to a usual data loader.
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.

ADVICE = {
    "padded to the limit": "No plan is surely faster than padding to the limit.",
    "padded to the longest": "Pad each batch to its longest text.",
    "sorted by length": "Sort by length.",
    "one at a time": "On this CPU, encode the texts one at a time.",
    "in buckets": "Put the texts in buckets by length.",
}


def answer(result):
    """Advise one of the fastest plans, and give what sorting wins back."""
    leaders = result.leaders()
    known_leaders = [plan for plan in ADVICE if plan in leaders]
    best = known_leaders[0] if known_leaders else leaders[0]
    lead = ADVICE.get(best, f'Use the plan "{best}".')

    wasted = result.value("padding_share", candidate="padded to the limit")
    sorting = result.in_words("sorted by length")
    text = (
        f"{lead} Padding to the limit wastes {wasted:.0%} of the tokens, and sorting is {sorting}."
    )
    if best not in ("sorted by length", "padded to the limit"):
        over_sorting = result.in_words(best, over="sorted by length")
        text += f' Against sorting, "{best}" is {over_sorting}.'
    return text


chart = result.plot(
    "speedup", predicted="predicted_speedup", label="speed-up over padding to the limit"
)
page.finding(answer(result), chart, busy=result.busy)
page.show(result.select("speedup", "predicted_speedup", "padding_share", "tokens", "median_s"))
page.download(result, "padding.csv")

###############################################################################
# Why, and limits
# ---------------
#
# The prediction takes every token to cost the same, and two things bend that. A small batch reads
# all the weights for the sake of a few tokens, which counts most against texts that go one at a
# time. A large batch has activations that no longer fit in the CPU's caches. So batching by itself
# may gain little on a CPU, and ``plot_batching.py`` finds where its gain ends. A GPU needs large
# batches to be busy, and ranks these differently.
#
# The gain belongs to these lengths: texts that are all alike have no padding to save. The times
# leave out the tokenizer, and the wait for a batch to fill.
#
# Try it yourself
# ---------------
#
# Put your own texts in ``TEXTS``, or raise ``BATCH_SIZE`` to 16 and see which plans suffer.
