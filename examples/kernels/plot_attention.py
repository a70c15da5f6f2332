"""
What does fused attention save, as the text grows?
==================================================

Attention gives every token a score for every other token. Written out in PyTorch, that is three
operators, and between them lie tensors of n × n values for each head, where n is the text's length.

``scaled_dot_product_attention`` computes the same thing, and picks a fused kernel where it can, as
it does for these inputs. Such a kernel, of which FlashAttention is the best known, works on one
small tile of the scores at a time, which stays in the cache, and it corrects the softmax as it
goes. It saves no arithmetic, but the n × n scores are never written. This study predicts what that
is worth, in time and in memory, and measures both.
"""

###############################################################################
# The candidates
# --------------
#
# The sizes are those of one layer of a small transformer. Every token attends to every other, as in
# an encoder.

import benchbook as bb
from benchbook import page

HEADS = 8
HEAD_SIZE = 64
# A quick build of this site uses small sizes, only to show that the study runs.
LENGTHS = [512] if page.quick() else [64, 256, 1024, 4096]


def written_out(query, key, value):
    """Compute attention as its formula reads."""
    scaled_query = query / HEAD_SIZE**0.5
    scores = scaled_query @ key.transpose(-2, -1)
    probabilities = scores.softmax(dim=-1)
    return probabilities @ value


def make_attention(fused, length, device):
    """Build a call of attention, on inputs that are the same in every process."""
    import torch

    torch.manual_seed(0)
    shape = (1, HEADS, length, HEAD_SIZE)
    query, key, value = (torch.randn(shape).to(bb.torch_device(device)) for _ in range(3))
    attention = torch.nn.functional.scaled_dot_product_attention if fused else written_out
    return lambda: attention(query, key, value)


###############################################################################
# What to expect
# --------------
#
# Written out, attention holds two n × n tensors at once: the scores and the probabilities. That is
# the memory to be saved, and it grows with the square of the length. So its process should peak at
# the fused one's measured peak, plus those two tensors.
#
# Each of the two is written once and read once, and that is the time to be saved. Both ways also do
# two matrix multiplications, whose arithmetic grows with the same square. So the length cancels
# out, and the speed-up should be the same for every text. ``bb.limits`` measures this CPU's peak
# rate of arithmetic and its memory's bandwidth.


def count_score_bytes(length):
    """Count the bytes of one n × n tensor for all the heads, at four for a float32."""
    return 4 * HEADS * length**2


def count_operations(length):
    """Count the multiplications and additions in attention's two matrix multiplications."""
    multiply_adds = HEADS * length**2 * HEAD_SIZE
    per_matmul = 2 * multiply_adds
    return 2 * per_matmul


limits = bb.limits()
longest = max(LENGTHS)
arithmetic_time = count_operations(longest) / limits.operations
passes = 4  # Two tensors are each written and read.
scores_time = passes * count_score_bytes(longest) / limits.bandwidth
predicted_speedup = (arithmetic_time + scores_time) / arithmetic_time
page.show(
    f"At {longest:,} tokens, the arithmetic needs {page.duration(arithmetic_time)}, and writing "
    f"and reading the scores needs {page.duration(scores_time)}. So expect fused attention to be "
    f"{predicted_speedup:.2f}× faster, and to save {2 * count_score_bytes(longest) / 2**20:,.0f} "
    "MiB."
)

###############################################################################
# The measurement
# ---------------
#
# ``bb.Isolated`` builds each candidate in a process of its own, so each has its own peak memory.
# ``bb.compare`` checks that the two give the same output, and then times them in alternating
# rounds, for a ``budget`` in seconds, and in several fresh ``processes`` each. Speed-ups are over
# the first candidate. ``bb.sweep`` repeats that at each length. A GPU gets only the longest.


def compare_at(device, length):
    """Check and time both ways at one length."""
    if device == "cuda" and not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    candidates = {
        "written out": bb.Isolated(make_attention, fused=False, length=length, device=device),
        "fused": bb.Isolated(make_attention, fused=True, length=length, device=device),
    }
    result = bb.compare(candidates, budget=3, processes=3)
    if device == "cuda":
        return result
    fused_peak = result.value("peak_memory_bytes", candidate="fused")
    return result.with_columns(
        predicted_speedup={"fused": predicted_speedup},
        predicted_peak_bytes={"written out": fused_peak + 2 * count_score_bytes(length)},
    )


points = bb.grid(device=["cpu"], length=LENGTHS) + bb.grid(device=["cuda"], length=[longest])
runs = bb.sweep(compare_at, points)

###############################################################################
# The answer
# ----------
#
# The plot shows the peak memory of each whole process, which includes PyTorch itself. ``in_words``
# gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer, and ``busy``
# adds a warning if other programs disturbed the timing.


def answer(runs, lengths):
    """Say what fusing saves on the longest text, and then on the shortest and on a GPU."""
    long = runs.at(device="cpu", length=max(lengths))
    short = runs.at(device="cpu", length=min(lengths))
    if long.row(candidate="fused")["status"] != "ok":
        return f"This run cannot tell. Fused attention is {long.in_words('fused')}."
    plain_mib = long.value("peak_memory_bytes", candidate="written out") / 2**20
    fused_mib = long.value("peak_memory_bytes", candidate="fused") / 2**20
    savings = []
    if long.verdict("fused") == "faster":
        savings.append("time")
    if fused_mib < 0.9 * plain_mib:
        savings.append("memory")
    lead = f"It saves {' and '.join(savings)}." if savings else "It shows no sure saving here."
    text = (
        f"{lead} At {max(lengths):,} tokens, fused attention is {long.in_words('fused')}, and its "
        f"process peaks at {fused_mib:,.0f} MiB, against {plain_mib:,.0f} MiB."
    )
    if len(lengths) > 1:
        text += f" At {min(lengths):,} tokens it is {short.in_words('fused')}."
    try:
        gpu = runs.at(device="cuda")
    except bb.Unavailable:
        return f"{text} CUDA is unavailable here."
    return f"{text} On the GPU, the longest text is {gpu.in_words('fused')}."


on_cpu = runs.rows(device="cpu")
chart = page.plot(
    on_cpu, "peak_memory_bytes", x="length", predicted="predicted_peak_bytes", log="x"
)
chart.set_xlabel("length in tokens")
page.finding(answer(runs, LENGTHS), chart, busy=runs.busy)
page.show(
    page.plot(
        runs.rows(device="cpu", candidate="fused"),
        "speedup",
        x="length",
        predicted="predicted_speedup",
        log="x",
    ),
    runs.select("speedup", "median_s"),
    page.table(on_cpu, "length", "candidate", "peak_memory_bytes", "predicted_peak_bytes"),
)
page.download(runs, "attention.csv")

###############################################################################
# What the prediction leaves out
# ------------------------------
#
# The prediction takes the scores to travel to main memory and back. A short text's scores fit in
# the cache, so writing them costs little, and any saving there is mostly the overhead of a few
# operators. A long text's scores need fresh pages from the operating system in every call, which
# the bandwidth leaves out. ``plot_bottlenecks.py`` explains those costs.
#
# The prediction also has the matrix multiplications at the CPU's peak, and the softmax for free.
# Both ways pay more than that, and not equally: the fused kernel multiplies small tiles, and has to
# rescale its sums. So the speed-up can lie on either side of the prediction.
#
# Limits
# ------
#
# The time of fused attention still grows with the square of the length, while its memory grows only
# in proportion. In a short text, attention is a small part of a model, whose time goes to the
# weights. While a language model decodes, there is only one new query, and so one row of scores:
# ``plot_kv_cache.py`` is about that.
#
# We measure only the host's memory, so a GPU reports only its times. It computes in float32 here,
# while PyTorch's quickest kernels for a GPU need 16 bits.
#
# Try it yourself
# ---------------
#
# Set ``HEAD_SIZE`` to 16. The scores stay as large while the arithmetic shrinks, so fusing should
# gain more. In a Transformers model, compare ``attn_implementation="eager"`` with ``"sdpa"``.
