"""
Which layers does int8 hurt, and how much speed survives sparing them?
======================================================================

Dynamic int8 rounds a layer's whole input to 256 steps, spread from its least value to its
greatest. Where a few values are far larger than the rest, the rest share a handful of
steps. That happens in some layers and not in others, so a model that loses too much need
not give up int8: it can leave those layers in float.

This study rounds each layer of all-MiniLM-L6-v2 alone, ranks them by the harm that they
do, and then spares more and more of them.
"""

###############################################################################
# The model
# ---------
#
# The weights are those of sentence-transformers, in Xenova's ONNX export from the Hugging
# Face hub. A layer here is a matrix product with weights. The embedding table stays in
# float, as looking up a row takes next to no time.

import itertools
import math
import re

import numpy as np
import onnx

import benchbook as bb
from benchbook import page

FOLDER, here = page.folder("int8_rescue"), bb.machine()
SEVEN_BITS = "x86" in here.system and not any("vnni" in name for name in here.features)
WHO = ["The night train", "Our neighbour's dog", "A tired programmer", "The central bank"]
DID = ["arrived late again", "surprised everyone", "did nothing at all", "made a costly mistake"]
WHEN = ["", " on Monday", " after the storm had passed", ", and the papers wrote of little else"]
SENTENCES = [f"{who} {did}{when}." for who, did, when in itertools.product(WHO, DID, WHEN)]


def fetch():
    from huggingface_hub import hf_hub_download

    try:
        names = ("onnx/model.onnx", "tokenizer.json")
        return [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names]
    except Exception as error:
        raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None


WEIGHTS, lacking = {}, None
try:
    FLOAT, TOKENIZER = bb.isolate(fetch)
except bb.Unavailable as reason:
    lacking = str(reason)
else:
    graph = onnx.load(FLOAT).graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    products = (node for node in graph.node if node.op_type == "MatMul")
    WEIGHTS = {node.name: sizes[node.input[1]] for node in products if node.input[1] in sizes}
    WEIGHTS = dict([*WEIGHTS.items()][-6:]) if page.quick() else WEIGHTS


def quantized(layers, name):
    from onnxruntime.quantization import quantize_dynamic

    path, options = f"{FOLDER}/{name}.onnx", {"per_channel": True, "reduce_range": SEVEN_BITS}
    quantize_dynamic(onnx.load(FLOAT), path, ["MatMul"], nodes_to_quantize=layers, **options)
    return path


def encoder(path, sentences):
    from tokenizers import Tokenizer

    tokenizer, session = Tokenizer.from_file(TOKENIZER), bb.ort_session(path)
    tokenizer.no_padding()
    ids = [np.array([tokenizer.encode(sentence).ids]) for sentence in sentences]
    feeds = [{"input_ids": x, "attention_mask": x * 0 + 1, "token_type_ids": x * 0} for x in ids]
    return lambda: np.array([session.run(None, feed)[0][0].mean(axis=0) for feed in feeds])


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


###############################################################################
# Which layers does it hurt?
# --------------------------
#
# Each layer is rounded while all the others stay in float. Its harm is how far that moves
# the sentences' vectors. Half of the sentences rank the layers, and the other half will
# judge the result.

RANKING, JUDGING = np.random.default_rng(0).permutation(SENTENCES).reshape(2, -1).tolist()


def harms():
    right = encoder(FLOAT, RANKING)()
    return {n: error(encoder(quantized([n], "one"), RANKING)(), right) for n in WEIGHTS}


if not lacking:
    harm = bb.isolate(harms)
    parts = {name: re.search(r"layer\.(\d+)/(.*)/MatMul", name) for name in harm}
    layers = [{"block": int(p[1]), "layer": p[2], "error": harm[n]} for n, p in parts.items()]
    title = "The error with one layer in int8"
    page.show(page.plot(layers, "error", "block", by="layer", title=title))

###############################################################################
# How much survives?
# ------------------
#
# Two predictions can be worked out. Roundings in different layers are unrelated, so their
# errors should add as squares. And a product's work is in proportion to its weights, so
# sparing a share of the weights should give back that share of the time that int8 saved.
#
# All the files are then checked and timed in the same rounds.

if not lacking:
    worst = sorted(harm, key=harm.get, reverse=True)
    counts = [0, 2] if page.quick() else [0, 2, 6, 12, 24]
    names = {count: f"int8, {count} spared" if count else "int8" for count in counts}
    paths = {"float32": FLOAT}
    paths |= {names[n]: bb.isolate(quantized, layers=worst[n:], name=n) for n in counts}
    candidates = {
        name: bb.Isolated(encoder, path=p, sentences=JUDGING) for name, p in paths.items()
    }
    result = bb.compare(candidates, 0.5 if page.quick() else 30, check=error, tolerance=0.5)

    rows = {count: result.row(candidate=name) for count, name in names.items()}
    for count, row in rows.items():
        share = sum(WEIGHTS[layer] for layer in worst[:count]) / sum(WEIGHTS.values())
        row["spared_weights_share"] = share
        row["predicted_error"] = math.hypot(*(harm[layer] for layer in worst[count:]))
        row["predicted_speedup"] = 1 / (1 - (1 - 1 / rows[0]["speedup"]) * (1 - share))
    count = counts[len(counts) // 2]
    page.finding(
        f"Sparing the {count} most harmful of {len(harm)} layers takes the error from "
        f"{rows[0]['error']:.1%} to {rows[count]['error']:.1%}, and the speed from "
        f"{page.cell(rows[0], 'speedup')} that of float32 to {page.cell(rows[count], 'speedup')}.",
        page.tradeoff({"all-MiniLM-L6-v2": result}),
    )
    shown = ["speedup", "predicted_speedup", "error", "predicted_error", "spared_weights_share"]
    page.show(page.table(rows.values(), "candidate", *shown), result)
    page.download([result.row(candidate="float32"), *rows.values()], "int8_rescue.csv")
else:
    page.finding(f"Nothing was measured, because {lacking}.")

###############################################################################
# Why, and limits
# ---------------
#
# Sparing pays where the harm is in fewer layers than the time is. Where the layers' plot is
# flat, every layer that is spared buys little, and bfloat16 or plain float may be the
# better trade. The error is of the vectors, on sentences made for this page: whether it
# changes any answer depends on how close your own calls are.
#
# For your own model, ``benchbook tune MODEL --inputs samples.txt -o fast`` runs this search,
# counts the answers that change, and writes the file to ship.
