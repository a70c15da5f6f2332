"""
Which layers does int8 hurt, and what does keeping them in float cost?
======================================================================

Dynamic int8 quantization rounds a layer's weights in advance, and its input as it comes. The whole
input gets 256 steps, spread from its least value to its greatest. Where a few outliers are far
larger than the rest, the rest share a handful of steps. That happens in some layers and not in
others. So a model that loses too much may not have to give up int8. It can keep the sensitive
layers in float32, which is called mixed precision.

This study quantizes each layer of all-MiniLM-L6-v2 alone, ranks the layers by their sensitivity,
and then keeps more and more of them in float32.
"""

###############################################################################
# The model
# ---------
#
# The weights are those of sentence-transformers, in Xenova's ONNX export. It has six transformer
# blocks. A layer here is a MatMul with weights, and each block has six of them. Their nodes have
# names such as ``/encoder/layer.0/attention/self/query/MatMul``. The up and down projections are
# the two of the feed-forward network.

import itertools
import math
import random

import numpy as np
import onnx

import benchbook as bb
from benchbook import page

MODEL = "Xenova/all-MiniLM-L6-v2"
float_path = bb.hub_file(MODEL, "onnx/model.onnx")  # With no network, the study ends here.
tokenizer_path = bb.hub_file(MODEL, "tokenizer.json")

ROLES = {
    "attention/self/query": "query",
    "attention/self/key": "key",
    "attention/self/value": "value",
    "attention/output/dense": "output projection",
    "intermediate/dense": "up projection",
    "output/dense": "down projection",
}
# A quick build of this site tries only the last block, and leaves the others in float32.
BLOCKS = [5] if page.quick() else range(6)

graph = onnx.load(float_path).graph
tensor_sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
nodes = {node.name: node for node in graph.node}

node_names = {}
weight_counts = {}
for block in BLOCKS:
    for path_in_block, role in ROLES.items():
        layer = f"block {block}'s {role}"
        node = nodes[f"/encoder/layer.{block}/{path_in_block}/MatMul"]
        node_names[layer] = node.name
        weight_counts[layer] = tensor_sizes[node.input[1]]

###############################################################################
# Quantizing and encoding
# -----------------------
#
# ``per_channel`` gives each column of a weight matrix its own scale. An x86 CPU without VNNI, the
# instruction for int8 dot products, can overflow with 8-bit weights. There ``reduce_range`` gives
# them 7 bits.

FOLDER = page.folder("int8_rescue")
lacks_vnni = bb.int8_overflows()


def quantize(layers, file_name):
    """Write a copy of the model with only these layers in int8, and return its path."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        onnx.load(float_path),
        FOLDER / file_name,
        op_types_to_quantize=["MatMul"],
        nodes_to_quantize=[node_names[layer] for layer in layers],
        per_channel=True,
        reduce_range=lacks_vnni,
    )
    return FOLDER / file_name


def make_encoder(path, sentences):
    """Build a call that encodes the sentences one at a time, and returns their embeddings."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    tokenizer.no_padding()
    token_ids = [np.array([tokenizer.encode(sentence).ids]) for sentence in sentences]
    session = bb.ort_session(path)

    def embed(input_ids):
        inputs = {
            "input_ids": input_ids,
            "attention_mask": np.ones_like(input_ids),
            "token_type_ids": np.zeros_like(input_ids),
        }
        token_vectors = session.run(None, inputs)[0]
        return token_vectors.mean(axis=1)

    return lambda: np.concatenate([embed(input_ids) for input_ids in token_ids])


def relative_error(embeddings, expected):
    """Return how far the embeddings have moved, as a share of their length."""
    return np.linalg.norm(embeddings - expected) / np.linalg.norm(expected)


###############################################################################
# Each layer's sensitivity
# ------------------------
#
# A layer's sensitivity is the error of the embeddings when that layer alone is in int8. Half of the
# sentences rank the layers. The other half are held out, to judge the result.

WHO = ["The night train", "Our neighbour's dog", "A tired programmer", "The central bank"]
DID = ["arrived late again", "surprised everyone", "did nothing at all", "made a costly mistake"]
WHEN = ["", " on Monday", " after the storm had passed", ", and the papers wrote of little else"]
SENTENCES = [f"{who} {did}{when}." for who, did, when in itertools.product(WHO, DID, WHEN)]

shuffled = random.Random(0).sample(SENTENCES, len(SENTENCES))
ranking_sentences = shuffled[0::2]
held_out_sentences = shuffled[1::2]


def measure_sensitivities():
    """Return each layer's sensitivity, by its name."""
    encode_in_float = make_encoder(float_path, ranking_sentences)
    expected = encode_in_float()
    sensitivities = {}
    for layer in node_names:
        path = quantize([layer], "one_layer.onnx")
        encode = make_encoder(path, ranking_sentences)
        sensitivities[layer] = float(relative_error(encode(), expected))
    return sensitivities


sensitivities = bb.isolate(measure_sensitivities)  # It runs in a fresh process.
most_sensitive_first = sorted(sensitivities, key=sensitivities.get, reverse=True)

###############################################################################
# The measurement
# ---------------
#
# Each mixed model keeps some of the most sensitive MatMuls in float32, and quantizes the rest.
# ``bb.Isolated`` builds each in a process of its own. ``bb.compare`` checks them against float32,
# and times them in alternating rounds, for a ``budget`` in seconds. The tolerance is loose on
# purpose, because the error is what we want to see.

KEPT_IN_FLOAT = [0, 2] if page.quick() else [0, 2, 6, 12, 24]

int8_layers = {}
paths = {"float32": float_path}
for count in KEPT_IN_FLOAT:
    name = f"{count} MatMuls in float"
    int8_layers[name] = most_sensitive_first[count:]
    paths[name] = bb.isolate(quantize, layers=int8_layers[name], file_name=f"{count}.onnx")

candidates = {
    name: bb.Isolated(make_encoder, path=path, sentences=held_out_sentences)
    for name, path in paths.items()
}
result = bb.compare(candidates, budget=20, check=relative_error, tolerance=0.5, processes=5)

###############################################################################
# What we could have predicted
# ----------------------------
#
# The roundings in different layers are unrelated, so their errors should add as squares. And a
# MatMul's work is in proportion to its weights, so quantizing a share of the weights should save
# that share of the time that quantizing all of them saves. That saving is measured, so the first
# speed-up matches its prediction by construction.

full_saving = 1 - 1 / result.speedup("0 MatMuls in float")  # A share of float32's time.
all_weights = sum(weight_counts.values())
predicted_errors = {}
predicted_speedups = {}
for name, layers in int8_layers.items():
    squared_error = sum(sensitivities[layer] ** 2 for layer in layers)
    predicted_errors[name] = math.sqrt(squared_error)

    int8_weights = sum(weight_counts[layer] for layer in layers)
    saving = full_saving * int8_weights / all_weights
    predicted_speedups[name] = 1 / (1 - saving)

result = result.with_columns(predicted_error=predicted_errors, predicted_speedup=predicted_speedups)

###############################################################################
# The answer
# ----------
#
# The worst layer stands out if its squared error is more than twice the average layer's.
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def answer(sensitivities, result):
    """Name the most sensitive layers, and say what keeping two in float32 changes."""
    ranked = sorted(sensitivities, key=sensitivities.get, reverse=True)
    average = np.mean([error**2 for error in sensitivities.values()])
    worst, second_worst = ranked[:2]
    if sensitivities[worst] ** 2 > 2 * average:
        lead = f"Most of all {worst}, and then {second_worst}."
    else:
        lead = f"No layer stands out, but {worst} comes first."

    error_before = result.value("error", candidate="0 MatMuls in float")
    error_after = result.value("error", candidate="2 MatMuls in float")
    return (
        f"{lead} Of the {len(ranked)} MatMuls tried, keeping the worst two in float32 takes the "
        f"error from {error_before:.1%} to {error_after:.1%}. Against float32, that model is "
        f"{result.in_words('2 MatMuls in float')}, and the one with all {len(ranked)} in int8 is "
        f"{result.in_words('0 MatMuls in float')}."
    )


ranking = [{"layer": layer, "sensitivity": sensitivities[layer]} for layer in most_sensitive_first]
chart = page.plot(
    ranking[:10],
    "sensitivity",
    by="layer",
    label="relative error with this layer alone in int8",
    title="The most sensitive layers",
)
page.finding(answer(sensitivities, result), chart, busy=result.busy)
page.show(
    result.plot("speedup", predicted="predicted_speedup", note="error"),
    result.select("speedup", "predicted_speedup", "error", "predicted_error"),
)
page.download({"mixed precision": result, "sensitivity": ranking}, "int8_rescue.csv")

###############################################################################
# Why, and limits
# ---------------
#
# Mixed precision pays where the error comes from a few layers, while the time is spread over all of
# them. Where the sensitivities are alike, each layer that is kept in float32 buys little, and
# bfloat16 may be the better trade.
#
# The error here is that of the embeddings. Whether it changes a search result depends on how close
# the competing texts are. And the held-out sentences are made of the same phrases as the others, so
# they are an easy test.
#
# Try it yourself
# ---------------
#
# Add 4 to ``KEPT_IN_FLOAT``, or put your own texts in ``SENTENCES``. For your own model,
# ``benchbook tune model.onnx --inputs texts.txt -o fast`` runs this search, and writes the file to
# ship to the folder ``fast``.
