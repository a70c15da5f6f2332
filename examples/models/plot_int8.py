"""
Is an int8 sentence encoder faster, and does it rank the same?
==============================================================

Dynamic quantization stores a model's weights in 8 bits, and rounds its activations to 8 bits as
they come. The file shrinks, and the matrix multiplications can use the CPU's integer instructions.
How much that gains depends on which instructions it has, and the rounding takes time too.

A sentence encoder is used to rank texts by their similarity. So this study asks two things of
all-MiniLM-L6-v2: is int8 faster here, and does each sentence keep its nearest neighbour?
"""

###############################################################################
# The models
# ----------
#
# The weights are those of sentence-transformers, in Xenova's ONNX export. We quantize them in two
# ways: with one scale for a whole weight tensor, and with one for each of its output channels.
#
# VNNI is the x86 instruction for int8 dot products. Without it, ONNX Runtime adds pairs of products
# in 16 bits, which can overflow. ``reduce_range`` prevents that, by giving the weights only 7 bits.

import numpy as np
import onnx

import benchbook as bb
from benchbook import page

MODEL = "Xenova/all-MiniLM-L6-v2"
float_path = bb.hub_file(MODEL, "onnx/model.onnx")  # With no network, the study ends here.
tokenizer_path = bb.hub_file(MODEL, "tokenizer.json")
lacks_vnni = bb.int8_overflows()  # It tries a product that would overflow.


def quantize(path, per_channel):
    """Write an int8 copy of the model, and return its path."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(float_path), path, per_channel=per_channel, reduce_range=lacks_vnni)
    return path


# bb.isolate calls a function in a fresh process, which keeps the quantizer's log off this page.
folder = page.folder("int8")
paths = {
    "float32": float_path,
    "int8 per tensor": bb.isolate(quantize, path=folder / "tensor.onnx", per_channel=False),
    "int8 per channel": bb.isolate(quantize, path=folder / "channel.onnx", per_channel=True),
}

###############################################################################
# What to expect
# --------------
#
# With VNNI, or Arm's equivalent, one instruction does four times the multiply-adds of a float32
# one. Without it, those multiply-adds take three instructions, which leaves a gain of 4 / 3. Only
# the multiplications by weights are quantized. The attention scores, the softmax and the
# normalization stay in float32, so the whole model should gain less.

matmul_speedup = 4 / 3 if lacks_vnni else 4
page.show(f"On this CPU, expect the matrix multiplications to be {matmul_speedup:.1f}× as fast.")

###############################################################################
# The task
# --------
#
# A call encodes all the sentences as one batch. Each topic has several sentences, so that there are
# close neighbours to get wrong.

SENTENCES = [
    "The train to the coast leaves from platform four.",
    "Our flight was delayed by fog for three hours.",
    "She cycled to work because the buses were on strike.",
    "Tickets for the night ferry have sold out.",
    "Simmer the onions until they turn golden.",
    "This bread needs to rise overnight in a cool place.",
    "He added too much salt to the soup.",
    "Bake the tart for twenty minutes, then let it cool.",
    "The compiler rejected the program with a type error.",
    "A memory leak brought the server down at midnight.",
    "Please rebase your branch before you merge it.",
    "The new index made the slow query much faster.",
    "Heavy rain is expected across the north tomorrow.",
    "The first frost came early this autumn.",
    "A heat wave has dried out the rivers.",
    "Strong winds brought down several trees last night.",
    "The central bank left interest rates unchanged.",
    "Rents have risen faster than wages for a decade.",
    "Shares fell after the company cut its forecast.",
    "We are saving for a deposit on a flat.",
    "The keeper saved a penalty in the last minute.",
    "She broke the national record in the marathon.",
    "The match was called off because of the snow.",
    "Their coach resigned after a fifth straight defeat.",
]


def make_encoder(path):
    """Build a call that returns an embedding of length 1 for each sentence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(SENTENCES)
    input_ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    inputs = {
        "input_ids": input_ids,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(input_ids),
    }
    session = bb.ort_session(path)

    def encode():
        token_vectors = session.run(None, inputs)[0]
        without_padding = token_vectors * mask[:, :, None]
        pooled = without_padding.sum(axis=1)  # Once it is normalized, a sum equals a mean.
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return encode


###############################################################################
# Is it faster?
# -------------
#
# ``bb.Isolated`` builds each encoder in a process of its own. ``bb.compare`` checks their outputs
# against float32's, and then times them in alternating rounds, for a ``budget`` in seconds. The
# table's error is the cosine distance. Its tolerance is loose, because this check only has to catch
# a broken model, and the next section judges the quality.


def cosine_distance(embeddings, expected):
    """Return how far the worst embedding has turned: 0 for not at all, 1 for a right angle."""
    similarities = (embeddings * expected).sum(axis=1)
    return 1 - similarities.min()


candidates = {name: bb.Isolated(make_encoder, path=path) for name, path in paths.items()}
result = bb.compare(candidates, budget=10, check=cosine_distance, tolerance=0.3)

###############################################################################
# Does it rank the same?
# ----------------------
#
# With each model, we find every sentence's nearest neighbour among the others.


def nearest_neighbours(path):
    """Return the index of each sentence's most similar sentence."""
    encode = make_encoder(path)
    embeddings = encode()
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -np.inf)  # A sentence is not its own neighbour.
    return similarities.argmax(axis=1)


neighbours = {name: nearest_neighbours(path) for name, path in paths.items()}
kept_shares = {}
file_sizes = {}
for name, path in paths.items():
    is_the_same = neighbours[name] == neighbours["float32"]
    kept_shares[name] = is_the_same.mean()
    file_sizes[name] = path.stat().st_size

result = result.with_columns(same_neighbour_share=kept_shares, file_size_bytes=file_sizes)

###############################################################################
# The answer
# ----------
#
# The first sentence is about the int8 model that keeps more neighbours, and the figures of both
# follow. A verdict is ``faster``, ``slower``, ``same`` (within 1%) or ``inconclusive``, and
# ``in_words`` gives it with its figure and 95% confidence interval. ``page.finding`` shows the
# answer, and ``busy`` adds a warning if other programs disturbed the timing.


def answer(result, sentence_count, lacks_vnni):
    """Answer both questions for the more faithful int8 model, and give the figures of both."""
    models = ["int8 per channel", "int8 per tensor"]
    shares = {name: result.value("same_neighbour_share", candidate=name) for name in models}
    best = max(models, key=shares.get)

    speeds = {"faster": "is faster", "slower": "is slower", "same": "is no faster"}
    speed = speeds.get(result.verdict(best), "shows no clear gain")
    ranking = "keeps every nearest neighbour" if shares[best] == 1 else "changes some neighbours"
    sentences = [f"The more faithful int8 model {speed} and {ranking}."]

    for name in models:
        kept = round(shares[name] * sentence_count)
        speed = result.in_words(name)
        sentences.append(f"{name} is {speed}, and keeps {kept} of {sentence_count} neighbours.")
    if lacks_vnni:
        sentences.append("This CPU has no VNNI, so the weights have only 7 bits.")
    return " ".join(sentences)


chart = result.plot(
    "speedup",
    note="same_neighbour_share",
    limits={"predicted for the MatMuls": matmul_speedup},
    label="speed-up over float32",
)
page.finding(answer(result, len(SENTENCES), lacks_vnni), chart, busy=result.busy)
page.show(result.select("speedup", "same_neighbour_share", "error", "median_s", "file_size_bytes"))
page.download(result, "int8.csv")

###############################################################################
# Why, and limits
# ---------------
#
# Every call has to find the range of each activation, round it, and scale the result back. That can
# cancel a small gain. And this batch is limited by its arithmetic. One sentence at a time is
# limited more by reading the weights, so there the smaller weights can gain more than they do here.
#
# One scale for a whole tensor has to reach its largest weight, and so rounds every other channel
# coarsely. A scale for each channel avoids that, and the multiplication itself stays the same. If
# that is not enough, ``plot_int8_rescue.py`` finds the layers to leave in float32.
#
# The agreement is with the float model, not with people, and comes from a few short sentences. A
# larger collection has more near ties, and more of them will flip. Dynamic quantization takes its
# scales from the whole batch, so an embedding also depends a little on the rest of its batch.
#
# Try it yourself
# ---------------
#
# Put a few dozen texts of your own in ``SENTENCES``. The tokenizer cuts each at 128 tokens. For
# your own model, ``benchbook tune model.onnx --inputs texts.txt -o fast`` tries int8 on your texts,
# and writes the fastest form that keeps their answers to the folder ``fast``.
