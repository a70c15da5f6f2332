"""
Can guessing make a model write faster?
=======================================

To write one token, a language model reads all its weights and does little with each. To check
several tokens that are already there, it reads them just once too. Speculative decoding uses that:
something cheap guesses the next few tokens, and the model checks them all in one step. It keeps the
guesses up to the first that it would not have written itself, so the text does not change.

This study has SmolLM2-360M-Instruct check two kinds of guesses. One comes from a draft model, the
smaller SmolLM2-135M-Instruct. The other is prompt lookup, which guesses that the text will go on as
it did the last time that its latest words appeared.
"""

###############################################################################
# The models and the tasks
# ------------------------
#
# The model that checks is called the target. One task mostly copies its prompt, as editing code or
# quoting a document does. The other has nothing to copy. The marks such as ``<|im_start|>`` are
# these models' chat format.

from functools import partial

from tokenizers import Tokenizer

import benchbook as bb
from benchbook import page

DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A quick build of this site uses small sizes, only to show that the study runs.
TARGET = DRAFT if page.quick() else "HuggingFaceTB/SmolLM2-360M-Instruct"
NEW_TOKENS = 3 if page.quick() else 15
GUESSES = 4  # The most that are checked in one step.

# With no network, the study ends here.
draft_path = bb.hub_file(DRAFT, "model.safetensors")
target_path = bb.hub_file(TARGET, "model.safetensors")
tokenizer = Tokenizer.from_file(str(bb.hub_file(TARGET, "tokenizer.json")))

TASKS = {
    "copying": (
        "Repeat this sentence exactly: The night ferry leaves the north pier at ten, and reaches "
        "the island before the bakery on the quay has opened."
    ),
    "inventing": "Begin a story about a lighthouse keeper.",
}
prompts = {}
for task, request in TASKS.items():
    chat = f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"
    prompts[task] = tokenizer.encode(chat).ids

###############################################################################
# A model that can take tokens back
# ---------------------------------
#
# Each model has a KV cache, which ``plot_kv_cache.py`` explains. A wrong guess has to leave that
# cache again, so a decoder remembers the tokens that its cache holds. The prompt stays there from
# one call to the next, so we time only the writing.


def count_matching(first, second):
    """Count the tokens at the start of two lists that are the same."""
    count = 0
    while count < min(len(first), len(second)) and first[count] == second[count]:
        count += 1
    return count


class Decoder:
    """A model, with a KV cache of the last text that it saw."""

    def __init__(self, model):
        from transformers import DynamicCache

        self.model = model
        self.cache = DynamicCache()
        self.cached_ids = []

    def choose(self, token_ids, count=1):
        """Return the most likely token after each of the last ``count`` tokens, in one step."""
        import torch

        kept = count_matching(self.cached_ids, token_ids[:-count])
        outdated = len(self.cached_ids) - kept
        if outdated:
            self.cache.crop(-outdated)
        unread = torch.tensor([token_ids[kept:]])
        output = self.model(unread, past_key_values=self.cache, logits_to_keep=count)
        self.cached_ids = list(token_ids)
        return output.logits[0].argmax(dim=-1).tolist()


###############################################################################
# Guessing and checking
# ---------------------
#
# A step gives the target's own choice at every guess, and one more after the last. If the guesses
# are A B C and its choices are A B X Y, it keeps A B and writes X. So a step always writes at least
# one token.
#
# The target always chooses the most likely token, which is called greedy decoding. Sampling would
# need another rule for accepting a guess.


def guess_nothing(token_ids, count):
    """Leave the target to write alone."""
    return []


def guess_with_draft(draft, token_ids, count):
    """Let the draft model write the next tokens."""
    guesses = []
    while len(guesses) < count:
        guesses += draft.choose(token_ids + guesses)
    return guesses


def guess_by_lookup(token_ids, count):
    """Find the last two tokens earlier in the text, and guess what followed them there."""
    for start in reversed(range(len(token_ids) - 2)):
        if token_ids[start : start + 2] == token_ids[-2:]:
            return token_ids[start + 2 : start + 2 + count]
    return []


def write(target, guess, prompt_ids):
    """Return the new tokens, and the number of guesses that each step checked."""
    written = []
    guesses_by_step = []
    while len(written) < NEW_TOKENS:
        text = prompt_ids + written
        room = NEW_TOKENS - len(written) - 1
        guesses = guess(text, min(GUESSES, room))
        choices = target.choose(text + guesses, count=len(guesses) + 1)
        accepted = count_matching(guesses, choices)
        written += choices[: accepted + 1]
        guesses_by_step.append(len(guesses))
    return written, guesses_by_step


###############################################################################
# What to expect
# --------------
#
# Suppose that every step costs what it takes to read the model's weights. Then a step of the target
# costs the same with guesses as without, and a guess of the draft costs its share of the target's
# bytes. Looking up is free.
#
# The acceptance rate is the share of the guesses that the target keeps. Each guess that it keeps
# saves a step. A guess after a wrong one is lost too, so the rate falls as ``GUESSES`` rises. The
# rate depends on the text, so we count it in one untimed run.

draft_cost = draft_path.stat().st_size / target_path.stat().st_size
GUESS_COSTS = {"alone": 0, "draft model": draft_cost, "prompt lookup": 0}
page.show(
    f"The target is {TARGET}, and the draft is {DRAFT}. A guess of the draft should cost "
    f"{draft_cost:.0%} of a step of the target."
)


def predict(guesses_by_step, guess_cost):
    """Return the acceptance rate, and the speed-up that follows from it."""
    target_steps = len(guesses_by_step)
    guessed = sum(guesses_by_step)
    accepted = NEW_TOKENS - target_steps
    acceptance_rate = accepted / guessed if guessed else None
    cost_in_steps = target_steps + guessed * guess_cost
    return acceptance_rate, NEW_TOKENS / cost_in_steps


###############################################################################
# The measurement
# ---------------
#
# ``bb.compare`` first checks that all three write exactly the same tokens. Then it times them in
# alternating rounds, for a ``budget`` in seconds. ``bb.isolate`` calls a function in a fresh
# process, which keeps PyTorch's threads out of this one.


def compare_on(prompt_ids, target, draft):
    """Return one task's comparison, with its predictions, and the tokens that were written."""
    guessers = {
        "alone": guess_nothing,
        "draft model": partial(guess_with_draft, draft),
        "prompt lookup": guess_by_lookup,
    }
    rates = {}
    predicted = {}
    for name, guess in guessers.items():
        written, guesses_by_step = write(target, guess, prompt_ids)
        rates[name], predicted[name] = predict(guesses_by_step, GUESS_COSTS[name])

    def tokens_written_with(guess):
        return lambda: write(target, guess, prompt_ids)[0]

    candidates = {name: tokens_written_with(guess) for name, guess in guessers.items()}
    result = bb.compare(candidates, budget=15)
    return result.with_columns(acceptance_share=rates, predicted_speedup=predicted), written


def measure():
    """Load both models, and return each task's comparison and text."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    target = Decoder(AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32))
    draft = Decoder(AutoModelForCausalLM.from_pretrained(DRAFT, dtype=torch.float32))
    results = {}
    texts = []
    for task, prompt_ids in prompts.items():
        results[task], written = compare_on(prompt_ids, target, draft)
        texts.append({"task": task, "text": tokenizer.decode(written)})
    return results, texts


results, texts = bb.isolate(measure)

###############################################################################
# The answer
# ----------
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def answer(results):
    """Say on which tasks any guessing is surely faster, and give the figures of each."""
    winning_tasks = []
    verdicts = []
    details = []
    for task, result in results.items():
        own_verdicts = [result.verdict("draft model"), result.verdict("prompt lookup")]
        verdicts += own_verdicts
        if "faster" in own_verdicts:
            winning_tasks.append(task)
        details.append(
            f"When {task}, the draft model is {result.in_words('draft model')}, and prompt lookup "
            f"is {result.in_words('prompt lookup')}."
        )
    if winning_tasks:
        lead = f"Yes, when {' and when '.join(winning_tasks)}."
    elif set(verdicts) <= {"slower", "same"}:
        lead = "No."
    else:
        lead = "Not clearly."
    return " ".join([lead, *details])


chart = page.plot(
    results, "speedup", predicted="predicted_speedup", label="speed-up over the target alone"
)
busy = any(result.busy for result in results.values())
page.finding(answer(results), chart, busy=busy)
for task, result in results.items():
    columns = result.select("speedup", "predicted_speedup", "acceptance_share", "median_s")
    page.show(f"When {task}:", columns)
page.show(page.table(texts))
page.download(results, "speculative_decoding.csv")

###############################################################################
# What the prediction leaves out
# ------------------------------
#
# It makes two assumptions that can flatter the guessing. A step that checks several tokens does
# several times the arithmetic, and a CPU has little of that to spare. Several tokens also need a
# matrix-matrix product, which may first repack the weights, while one token needs only a
# matrix-vector product. ``plot_batching.py`` shows the same limit for a batch of requests.
#
# And a draft's step can cost more than its share of the bytes. This draft has nearly as many layers
# as the target, so it runs nearly as many operators, each with its overhead in Python.
#
# Limits
# ------
#
# A draft pays best where it is tens of times smaller than its target, and on a GPU, which has
# arithmetic to spare. Neither holds here. A real request would also wait for the draft to read the
# prompt, and both models take memory. The acceptance rates come from one short text each. The
# candidates are timed in one process, so the intervals leave out the variance between processes.
#
# Checking several tokens at once rounds a little differently, so a near tie between two tokens can
# fall the other way. The output check would show that as a mismatch.
#
# Try it yourself
# ---------------
#
# Set ``GUESSES`` to 8, or put a request of your own in ``TASKS``. Choose one with a long answer,
# because this loop does not stop at the end of a reply. In Transformers, ``generate`` does the same
# with ``assistant_model=`` or ``prompt_lookup_num_tokens=``.
