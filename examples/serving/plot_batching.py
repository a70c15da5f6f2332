"""
How large a batch is worth waiting for?
=======================================

A model reads all its layers' weights in every call, whether the call holds one request or a
hundred. So a server can hold requests back, run them as one batch, and share that reading among
them. Throughput rises, but every request now waits for the whole batch.

The gain has an end. Once the arithmetic takes much longer than the reading, a larger batch adds
only latency. That point is the knee of the curve. This study predicts the knee for a sentence
encoder, in float32 and in int8, and then finds it.
"""

###############################################################################
# The requests
# ------------
#
# The model is all-MiniLM-L6-v2, a sentence encoder by sentence-transformers, in Xenova's ONNX
# export. A request is a few words from the help that comes with Python, as short as a search query.
# All have the same length, so there is no padding: ``plot_padding.py`` is about that.

import math
from pydoc_data.topics import topics

import numpy as np
import onnx
from tokenizers import Tokenizer

import benchbook as bb
from benchbook import page

MODEL = "Xenova/all-MiniLM-L6-v2"
float_path = bb.hub_file(MODEL, "onnx/model.onnx")  # With no network, the study ends here.
tokenizer = Tokenizer.from_file(str(bb.hub_file(MODEL, "tokenizer.json")))

TOKENS = 8
# A quick build of this site uses small sizes, only to show that the study runs.
BATCH_SIZES = [1, 4] if page.quick() else [1, 2, 4, 8, 16, 32, 64]
REQUESTS = max(BATCH_SIZES)

words = [word for word in topics["execmodel"].split() if word.isalpha()]
texts = [" ".join(words[start : start + TOKENS]) for start in range(REQUESTS)]
tokenizer.no_padding()
tokenizer.enable_truncation(TOKENS)
input_ids = np.array([encoding.ids for encoding in tokenizer.encode_batch(texts)])

###############################################################################
# The models
# ----------
#
# VNNI is x86's instruction for int8 dot products. Without it, 8-bit weights can overflow, so
# ``reduce_range`` gives them 7 bits. ``plot_int8.py`` has more on that. ``bb.isolate`` calls a
# function in a fresh process, which keeps the quantizer's log off this page.

int8_path = page.folder("batching") / "int8.onnx"
lacks_vnni = bb.int8_overflows()


def quantize():
    """Write an int8 copy of the model."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(float_path), int8_path, per_channel=True, reduce_range=lacks_vnni)


bb.isolate(quantize)

###############################################################################
# What to expect
# --------------
#
# A call reads the weights once, and then each token takes a multiplication and an addition for each
# weight. ``bb.limits`` measures how fast this CPU can do either. We add the two times, because a
# kernel works on a block of weights only once it has read it. int8 has a quarter of the bytes. With
# VNNI, or Arm's equivalent, its arithmetic is also four times as fast, so its knee should lie where
# float32's does. Without, the same work takes three instructions, which leaves a gain of 4 / 3.
#
# We take the knee to be the smallest batch that has 80% of the best throughput.

KNEE_SHARE = 0.8
BYTES_PER_WEIGHT = {"float32": 4, "int8": 1}
ARITHMETIC_GAINS = {"float32": 1, "int8": 4 / 3 if lacks_vnni else 4}

graph = onnx.load(float_path).graph
# The table of embeddings does not count, since a call only looks up a few of its rows.
multiplied = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
weights = sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.name in multiplied)
limits = bb.limits()


def predict_rate(variant, batch_size):
    """Return the requests a second that the weights and the arithmetic allow."""
    reading_time = weights * BYTES_PER_WEIGHT[variant] / limits.bandwidth
    operations = 2 * weights * TOKENS * batch_size
    arithmetic_time = operations / (limits.operations * ARITHMETIC_GAINS[variant])
    return batch_size / (reading_time + arithmetic_time)


def find_knee(rates):
    """Return the smallest batch size whose rate is near the best, given the rates by size."""
    enough = KNEE_SHARE * max(rates.values())
    return min(size for size, rate in rates.items() if rate >= enough)


predicted_knees = {}
for variant in BYTES_PER_WEIGHT:
    predicted_rates = {size: predict_rate(variant, size) for size in BATCH_SIZES}
    predicted_knees[variant] = find_knee(predicted_rates)
    page.show(f"In {variant}, expect the knee at a batch of {predicted_knees[variant]}.")

###############################################################################
# The measurement
# ---------------
#
# Every candidate encodes the same requests, in batches of its own size. ``bb.compare`` checks the
# embeddings against those of the float model, one request at a time. Then it times the candidates
# in alternating rounds, for a ``budget`` in seconds, and in several fresh ``processes`` each.
#
# The error is the cosine distance of the worst embedding. int8's tolerance only has to catch a
# broken model, and the table shows its real error. ``bb.sweep`` makes one comparison for each
# variant.

VARIANTS = {
    "float32": {"path": float_path, "device": "cpu", "tolerance": 1e-5},
    "int8": {"path": int8_path, "device": "cpu", "tolerance": 0.15},
    "float32 on CUDA": {"path": float_path, "device": "cuda", "tolerance": 1e-5},
}


def make_encoder(path, device, batch_size):
    """Build a call that encodes all the requests, in batches of this size."""
    options = {"use_tf32": 0} if device == "cuda" else None  # TF32 would round the operands.
    # Even on a GPU, ONNX Runtime leaves the small operators on shapes to the CPU.
    session = bb.ort_session(path, device, provider_options=options, cpu_fallback=True)

    def embed(batch):
        inputs = {
            "input_ids": batch,
            "attention_mask": np.ones_like(batch),
            "token_type_ids": np.zeros_like(batch),
        }
        return session.run(None, inputs)[0].mean(axis=1)

    batches = np.split(input_ids, REQUESTS // batch_size)
    return lambda: np.concatenate([embed(batch) for batch in batches])


def cosine_distance(embeddings, expected):
    """Return how far the worst embedding has turned: 0 for not at all, 1 for a right angle."""
    lengths = np.linalg.norm(embeddings, axis=1) * np.linalg.norm(expected, axis=1)
    similarities = (embeddings * expected).sum(axis=1) / lengths
    return abs(1 - similarities.min())


def compare_batch_sizes(variant):
    """Check and time one variant at every batch size."""
    path, device, tolerance = VARIANTS[variant].values()
    if device == "cuda" and not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    sizes = {f"batch of {size}": size for size in BATCH_SIZES}
    candidates = {
        name: bb.Isolated(make_encoder, path=path, device=device, batch_size=size)
        for name, size in sizes.items()
    }
    expected = make_encoder(float_path, "cpu", batch_size=1)()
    result = bb.compare(
        candidates,
        budget=9,
        reference=expected,
        check=cosine_distance,
        tolerance=tolerance,
        processes=3,
    )

    def latency(row):
        calls = REQUESTS // sizes[row["candidate"]]
        return result.time(row["candidate"]).map(lambda seconds: seconds / calls)

    result = result.with_rate("requests_per_s", REQUESTS)
    result = result.with_columns(batch_size=sizes, latency_s=latency)
    if device == "cuda":
        return result
    predicted = {name: predict_rate(variant, size) for name, size in sizes.items()}
    return result.with_columns(predicted_requests_per_s=predicted)


runs = bb.sweep(compare_batch_sizes, bb.grid(variant=VARIANTS))

###############################################################################
# The answer
# ----------
#
# We find the knee from each batch's speed-up over a batch of 1, which was timed in the same rounds.
# Only a batch that is surely faster counts. A circle marks it in the plot. If only the largest
# batch is near the best, the curve has not flattened, and the knee may lie beyond it. ``in_words``
# gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer, and ``busy``
# adds a warning if other programs disturbed the timing.


def find_knees(runs):
    """Return the row at the knee, for each variant that was timed."""
    knees = {}
    for variant in dict.fromkeys(row["variant"] for row in runs.rows(status="ok")):
        rows = runs.rows(variant=variant, status="ok")
        # A batch that is not surely faster than single requests is never worth the wait.
        worthwhile = [row for row in rows if row["verdict"] in ("baseline", "faster")]
        size = find_knee({row["batch_size"]: row["speedup"] for row in worthwhile})
        knees[variant] = runs.row(variant=variant, batch_size=size)
    return knees


def answer(runs):
    """Give each variant's knee, with what it gains and what it costs in latency."""
    knees = find_knees(runs)
    sizes = []
    for variant, knee in knees.items():
        is_the_largest = knee["batch_size"] == runs.rows(variant=variant)[-1]["batch_size"]
        or_more = " or more" if is_the_largest else ""
        sizes.append(f"{knee['batch_size']}{or_more} in {variant}")
    sentences = [f"A batch of {', and of '.join(sizes)}."]
    for variant, knee in knees.items():
        if knee["batch_size"] == 1:
            sentences.append(f"In {variant}, no batch surely gains enough to wait for.")
            continue
        result = runs.at(variant=variant)
        alone = result.value("latency_s", batch_size=1)
        sentences.append(
            f"In {variant}, that is {result.in_words(knee['candidate'])} than single requests, and "
            f"a call takes {page.duration(knee['latency_s'])} in place of {page.duration(alone)}."
        )
    return " ".join(sentences)


timed = runs.rows(status="ok")
chart = page.plot(
    timed,
    "requests_per_s",
    "batch_size",
    by="variant",
    predicted="predicted_requests_per_s",
    log="xy",
)
for knee in find_knees(runs).values():
    point = (knee["batch_size"], knee["requests_per_s"])
    chart.plot(*point, marker="o", markersize=16, color="0.1", markerfacecolor="none")
    chart.annotate("knee", point, xytext=(0, 12), textcoords="offset points", ha="center")
page.finding(answer(runs), chart, busy=runs.busy)
page.show(
    page.plot(timed, "latency_s", "batch_size", by="variant", log="xy"),
    runs.select("speedup", "requests_per_s", "predicted_requests_per_s", "latency_s", "error"),
)
page.download(runs, "batching.csv")

###############################################################################
# What the prediction leaves out
# ------------------------------
#
# The prediction counts only the matrix multiplications, at the CPU's peak. Attention, normalization
# and int8's rounding take time for every token too, which lowers the whole curve and moves the knee
# to a smaller batch. The quicker the multiplications, the more those count, so expect them to
# matter more in int8.
#
# A batch also shares the overhead of starting each operator, which moves the knee to a larger
# batch. And a model this small may stay in a large cache, so that its weights need not come from
# memory at all. ``plot_bottlenecks.py`` tells those costs apart.
#
# Limits
# ------
#
# The latency here is that of the call. A request also waits for its batch to fill, for up to the
# batch size over the rate of requests. So a real server sends off whatever it has after a short
# wait, and ``plot_threads.py`` shows what a queue does to the slowest answers.
#
# The knee is really a number of tokens, so one long text can be past it alone. A GPU has far more
# arithmetic for each byte, and so a much later knee, which may lie beyond these sizes. A knee that
# is close to the 80% line can move by a step from one run to the next.
#
# Try it yourself
# ---------------
#
# Set ``TOKENS`` to 64, and see whether the knee moves to a smaller batch. For your own model, run
# ``benchbook run model.onnx --inputs texts.txt --batch 1 --batch 8 --batch 32``.
