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
lacks_vnni = bb.int8_overflows()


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
# With VNNI, one instruction does four int8 multiply-adds in the place of one in float32. Without
# it, those four take three instructions. Attention and normalization stay in float32, so the whole
# model should gain less than its matrix multiplications do.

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
        pooled = (token_vectors * mask[:, :, None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return encode


###############################################################################
# Is it faster?
# -------------
#
# ``bb.Isolated`` builds each encoder in a process of its own. ``bb.compare`` checks their outputs
# against float32's, and then times them in alternating rounds. int8 is lossy, so the check only
# has to catch a model that is broken.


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
kept = {name: np.mean(found == neighbours["float32"]) for name, found in neighbours.items()}
result = result.with_columns(
    same_neighbour_share=kept,
    file_size_bytes={name: path.stat().st_size for name, path in paths.items()},
)

###############################################################################
# The answer
# ----------


def answer(result, lacks_vnni):
    """Answer both questions, and give the figures of both int8 models."""
    models = ["int8 per channel", "int8 per tensor"]
    verdicts = [result.verdict(name) for name in models]
    shares = [result.value("same_neighbour_share", candidate=name) for name in models]
    if "faster" in verdicts:
        speed = "It is faster"
    elif "inconclusive" in verdicts:
        speed = "It is not clearly faster"
    else:
        speed = "It is not faster here"
    if min(shares) == 1:
        ranking = "every nearest neighbour stays"
    elif max(shares) == 1:
        ranking = "only one of its two forms keeps every nearest neighbour"
    else:
        ranking = "it does not rank the same"

    sentences = [f"{speed}, and {ranking}."]
    for name, share in zip(models, shares, strict=True):
        speedup = result.in_words(name)
        sentences.append(f"{name} is {speedup}, and keeps {share:.0%} of the nearest neighbours.")
    if lacks_vnni:
        sentences.append("This CPU has no VNNI, so the weights have only 7 bits.")
    return " ".join(sentences)


chart = result.plot(
    "speedup",
    note="same_neighbour_share",
    limits={"predicted for the matrix multiplications": matmul_speedup},
    label="speed-up over float32",
)
page.finding(answer(result, lacks_vnni), chart, busy=result.busy)
page.show(result.select("speedup", "same_neighbour_share", "error", "median_s", "file_size_bytes"))
page.download(result, "int8.csv")

###############################################################################
# Why, and limits
# ---------------
#
# One scale for a whole tensor has to reach its largest weight, and so rounds every other channel
# coarsely. A scale for each channel avoids that, for next to no time.
#
# The agreement is with the float model, not with people, and comes from a few short sentences. A
# larger collection has more near ties, and more of them will flip. Dynamic quantization takes its
# scales from the whole batch, so an embedding also depends a little on the rest of its batch.
#
# Try it yourself
# ---------------
#
# Put your own texts in ``SENTENCES``. For your own model, run
# ``benchbook tune MODEL --inputs samples.txt -o fast``.
