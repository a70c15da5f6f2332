"""
What does the KV cache save, and a cached prefix?
=================================================

A language model writes one token at a time, and each token attends to all those before it, through
two vectors that every layer computes for them: their keys and values. A token's keys and values
never change, because it cannot see what comes later. So the model can keep them, and compute only
the newest token at each step. That store is the KV cache.

The same holds from one request to the next. Requests that start with the same system prompt have
the same keys and values for it, so a server can compute that prefix once. This study counts the
tokens that each way computes for SmolLM2-135M-Instruct, predicts its time, and measures it.
"""

###############################################################################
# The request
# -----------
#
# It has a long system prompt, which every request shares, and a short question of its own. The
# marks such as ``<|im_start|>`` are this model's chat format.

import copy
import json

from tokenizers import Tokenizer

import benchbook as bb
from benchbook import page

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
bb.hub_file(MODEL, "model.safetensors")  # With no network, the study ends here.
config = json.loads(bb.hub_file(MODEL, "config.json").read_text())
tokenizer = Tokenizer.from_file(str(bb.hub_file(MODEL, "tokenizer.json")))

RULES = [
    "You answer questions for the visitors of a town library.",
    "The library opens at nine in the morning, and closes at six in the evening.",
    "It is closed on Sundays and on public holidays.",
    "A member may borrow ten books at a time, and keep them for three weeks.",
    "A loan can be renewed twice, unless somebody else has reserved the book.",
    "Maps, newspapers and reference books must stay in the reading room.",
    "The children's books are on the ground floor, and the music is upstairs.",
    "Printing costs ten cents a page, and the computers are free to use.",
    "Anyone who lives or works in the town can join, with proof of their address.",
    "Keep every answer short and polite, and never make up a rule.",
]
QUESTION = "When does the library close?"
# A quick build of this site uses small sizes, only to show that the study runs.
SYSTEM_PROMPT = RULES[0] if page.quick() else " ".join(RULES)
NEW_TOKENS = 2 if page.quick() else 8

prefix_ids = tokenizer.encode(f"<|im_start|>system\n{SYSTEM_PROMPT}<|im_end|>\n").ids
own_text = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
question_ids = tokenizer.encode(own_text).ids

###############################################################################
# Three ways to write
# -------------------
#
# Each takes the most likely token at every step, which is called greedy decoding. A step adds to
# the cache that it is given, so each request starts from its own copy of the prefix's cache. That
# copying is timed too, though a real server would share the one prefix.


def next_token(model, token_ids, cache):
    """Run the model on the tokens that the cache lacks, and return the most likely next one."""
    import torch

    output = model(
        torch.tensor([token_ids]),
        past_key_values=cache,
        use_cache=cache is not None,
        logits_to_keep=1,
    )
    return int(output.logits[0, -1].argmax())


def write_without_cache(model):
    """Run the whole text through the model at every step."""
    written = []
    while len(written) < NEW_TOKENS:
        written.append(next_token(model, prefix_ids + question_ids + written, cache=None))
    return written


def write_with_cache(model, unread_ids, cache):
    """Read the rest of the prompt once, and then run only the newest token at every step."""
    written = [next_token(model, unread_ids, cache)]
    while len(written) < NEW_TOKENS:
        written.append(next_token(model, written[-1:], cache))
    return written


def make_candidates(model):
    """Return the three calls, and the prefix's cache."""
    from transformers import DynamicCache

    prefix_cache = DynamicCache()
    next_token(model, prefix_ids, prefix_cache)
    candidates = {
        "no cache": lambda: write_without_cache(model),
        "KV cache": lambda: write_with_cache(model, prefix_ids + question_ids, DynamicCache()),
        "cached prefix": lambda: write_with_cache(model, question_ids, copy.deepcopy(prefix_cache)),
    }
    return candidates, prefix_cache


###############################################################################
# What to expect
# --------------
#
# We list the tokens that each step computes. A token takes a multiplication and an addition for
# each weight of the layers. But however few its tokens, a step must also read every weight, and the
# cache. The slower of the arithmetic and the reading gives its least possible time, which we call
# its floor. So the saving should be smaller than the tokens suggest. ``bb.limits`` measures this
# CPU's peak rate of arithmetic and its memory's bandwidth.
#
# The cache's price is memory: a key and a value for every token, in every layer. Several query
# heads share each head of keys and values here, which makes the cache smaller. That is called
# grouped-query attention.

prompt_length = len(prefix_ids) + len(question_ids)
later_steps = [1] * (NEW_TOKENS - 1)
steps = {
    "no cache": [prompt_length + written for written in range(NEW_TOKENS)],
    "KV cache": [prompt_length, *later_steps],
    "cached prefix": [len(question_ids), *later_steps],
}

hidden_size = config["hidden_size"]
head_size = hidden_size // config["num_attention_heads"]
key_size = config["num_key_value_heads"] * head_size
query_and_output_weights = 2 * hidden_size * hidden_size
key_and_value_weights = 2 * hidden_size * key_size
feed_forward_weights = 3 * hidden_size * config["intermediate_size"]  # Gate, up and down.
weights_per_layer = query_and_output_weights + key_and_value_weights + feed_forward_weights
layer_weights = config["num_hidden_layers"] * weights_per_layer
output_weights = hidden_size * config["vocab_size"]

BYTES_PER_FLOAT = 4
weight_bytes = BYTES_PER_FLOAT * (layer_weights + output_weights)
cache_bytes_per_token = BYTES_PER_FLOAT * 2 * key_size * config["num_hidden_layers"]

limits = bb.limits()
bytes_per_step = weight_bytes + prompt_length * cache_bytes_per_token
reading_time = bytes_per_step / limits.bandwidth


def least_time(tokens):
    """Return the floor under one step that computes so many tokens, in seconds."""
    arithmetic_time = 2 * layer_weights * tokens / limits.operations
    return max(arithmetic_time, reading_time)


tokens_computed = {name: sum(counts) for name, counts in steps.items()}
floors = {name: sum(map(least_time, counts)) for name, counts in steps.items()}
predicted = {name: floors["no cache"] / floor for name, floor in floors.items()}
page.show(
    f"The prefix has {len(prefix_ids)} tokens, the question {len(question_ids)}, and the answer "
    f"{NEW_TOKENS}. The cache should take {cache_bytes_per_token / 2**10:.0f} KiB a token, and so "
    f"{len(prefix_ids) * cache_bytes_per_token / 2**20:.2f} MiB for the prefix."
)

###############################################################################
# The measurement
# ---------------
#
# ``bb.compare`` first checks that all three write exactly the same tokens. Then it times them in
# alternating rounds, for a ``budget`` in seconds. ``bb.isolate`` calls a function in a fresh
# process, which keeps PyTorch's threads out of this one.


def measure():
    """Return the comparison, the tokens that were written, and the bytes of the prefix's cache."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    candidates, prefix_cache = make_candidates(model)
    cache_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in prefix_cache.layers)
    written = candidates["cached prefix"]()
    return bb.compare(candidates, budget=15), written, cache_bytes


result, written, cache_bytes = bb.isolate(measure)
result = result.with_columns(
    tokens_computed=tokens_computed, predicted_speedup=predicted, floor_s=floors
)

###############################################################################
# The answer
# ----------
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def answer(result, cache_bytes):
    """Say how much of the time each cache saves, and what the prefix costs in memory."""
    if result.verdict("KV cache") == "faster":
        surely_halves_it = result.speedup("KV cache").low > 2
        amount = "most" if surely_halves_it else "part"
        lead = f"The KV cache saves {amount} of this request's time."
    else:
        lead = "The KV cache shows no sure saving on this request."
    return (
        f"{lead} Writing with it is {result.in_words('KV cache')}. Against that, a cached prefix "
        f"is {result.in_words('cached prefix', over='KV cache')}, and keeping it takes "
        f"{cache_bytes / 2**20:.2f} MiB."
    )


chart = result.plot("speedup", predicted="predicted_speedup", label="speed-up over no cache")
page.finding(answer(result, cache_bytes), chart, busy=result.busy)
page.show(
    f'The model writes "{tokenizer.decode(written)}"',
    result.select("speedup", "predicted_speedup", "tokens_computed", "median_s", "floor_s"),
)
page.download(result, "kv_cache.csv")

###############################################################################
# What the prediction leaves out
# ------------------------------
#
# A time can exceed its floor for two reasons. A long step falls short of the CPU's peak, as
# ``plot_matmul.py`` shows for one operator. A step of one token runs over a thousand small
# operators, each with its overhead in Python, and the floor counts none of that. If the long steps
# exceed their floor by a larger factor than the short ones do, the speed-up beats its prediction,
# and otherwise it misses.
#
# With both caches in place, what is left is mostly steps of one token, and each must read all the
# weights. ``plot_llama_generation.py`` makes the weights smaller, and
# ``plot_speculative_decoding.py`` gets several tokens out of one reading.
#
# Limits
# ------
#
# The gains belong to these lengths. The KV cache gains more with every token that is written. A
# cached prefix only shortens the wait for the first token, so it counts for less in a long answer.
# It also needs the very same tokens from the start of the prompt, so put whatever varies last.
#
# The floors leave out attention's own arithmetic, which is small at these lengths. The time to
# compute the prefix is left out, since all requests share it. The three are timed in one process,
# so the intervals leave out the variance between processes.
#
# Try it yourself
# ---------------
#
# Set ``NEW_TOKENS`` to 1, which measures the time to first token (TTFT). The KV cache should then
# gain nothing, and the cached prefix much more.
