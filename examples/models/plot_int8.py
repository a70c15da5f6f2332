"""
Is an int8 sentence encoder faster, and does it rank the same?
==============================================================

Dynamic quantization stores a model's weights in 8 bits, and converts its activations as
they come. The file shrinks, and the products can use the CPU's integer instructions. How
much that gains depends on which instructions it has, and the conversions cost time too.

An encoder is used to rank texts by their distance. So this study asks two things of
all-MiniLM-L6-v2, with its real weights: is int8 faster here, and is the ranking the same?
"""

###############################################################################
# The models, and what to expect
# ------------------------------
#
# The weights are those of sentence-transformers, in Xenova's ONNX export from the Hugging
# Face hub. One int8 model has a scale for each tensor, and the other for each channel.
# Without VNNI, an x86 CPU adds pairs of products in 16 bits, so the weights get only 7.
#
# A token takes a multiplication and an addition for each of 12 × 384² weights, in each of six
# layers. An instruction for dot products does four of those in int8 for one in float32.

import shutil

import numpy as np

import benchbook as bb
from benchbook import page

PATHS = {name: page.folder("int8") / name for name in ("float32", "int8", "int8 by channel")}
TOKENIZER, here = str(page.folder("int8") / "tokenizer.json"), bb.machine()
DOT = any("vnni" in name or name == "asimddp" for name in here.features)
SEVEN_BITS = "x86" in here.system and not DOT


def fetch():
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic

    for name, path in (("onnx/model.onnx", PATHS["float32"]), ("tokenizer.json", TOKENIZER)):
        try:
            cached = hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        except Exception as error:
            raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None
        shutil.copyfile(cached, path)
    for name in ("int8", "int8 by channel"):
        options = {"per_channel": "channel" in name, "reduce_range": SEVEN_BITS}
        quantize_dynamic(onnx.load(PATHS["float32"]), PATHS[name], **options)


try:
    bb.isolate(fetch)
except bb.Unavailable as reason:
    lacking, READY = str(reason), False
else:
    READY, floor_s = True, 2 * 12 * 384**2 * 6 / bb.limits().operations
    page.show(
        page.table([{f"{name}_bytes": path.stat().st_size for name, path in PATHS.items()}]),
        f"The weights get {7 if SEVEN_BITS else 8} bits. This CPU has {'an' if DOT else 'no'} "
        f"instruction for dot products, so a token's floor is {page.duration(floor_s)} in float32, "
        f"and {page.duration(floor_s / (4 if DOT else 1))} in int8.",
    )

###############################################################################
# The task
# --------
#
# A call encodes a batch of sentences, and returns the cosine distance of every pair. Each
# topic has several sentences, so that there are close calls to get wrong.

SENTENCES = """\
The train to the coast leaves from platform four.
Our flight was delayed by fog for three hours.
She cycled to work because the buses were on strike.
Tickets for the night ferry have sold out.
Simmer the onions until they turn golden.
This bread needs to rise overnight in a cool place.
He added too much salt to the soup.
Bake the tart for twenty minutes, then let it cool.
The compiler rejected the program with a type error.
A memory leak brought the server down at midnight.
Please rebase your branch before you merge it.
The new index made the slow query much faster.
Heavy rain is expected across the north tomorrow.
The first frost came early this autumn.
A heat wave has dried out the rivers.
Strong winds brought down several trees last night.
The central bank left interest rates unchanged.
Rents have risen faster than wages for a decade.
Shares fell after the company cut its forecast.
We are saving for a deposit on a flat.
The keeper saved a penalty in the last minute.
She broke the national record in the marathon.
The match was called off because of the snow.
Their coach resigned after a fifth straight defeat.""".splitlines()


def tokenized(batch):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(TOKENIZER)
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(SENTENCES[:batch])
    return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])


def encoder(name, batch):
    ids, mask = tokenized(batch)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    session = bb.ort_session(PATHS[name])

    def distances():
        vectors = (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return 1 - vectors @ vectors.T

    return distances


###############################################################################
# Is it faster?
# -------------
#
# The int8 models are lossy, so they get a tolerance, and their error is shown. With 7 bits
# a step is twice as coarse.


def speed(batch):
    if not READY:
        raise bb.Unavailable("there is no model")
    candidates = {name: bb.Isolated(encoder, name=name, batch=batch) for name in PATHS}
    tolerance = {"int8": 0.3 if SEVEN_BITS else 0.15, "int8 by channel": 0.15}
    return bb.compare(candidates, 0.5 if page.quick() else 6, tolerance=tolerance)


runs = bb.sweep(speed, bb.grid(batch=[2, 24] if page.quick() else [2, 8, 24]))
page.show(runs)

###############################################################################
# Does it rank the same?
# ----------------------
#
# Each sentence ranks all the others, once with each model. The table counts how often the
# nearest stays the nearest, how much of the nearest three stays, and how many of all the
# pairs keep their order.


def agreement(name):
    others = ~np.eye(count := len(SENTENCES), dtype=bool)
    theirs, ours = (encoder(n, count)()[others].reshape(count, -1) for n in ("float32", name))
    before, after = theirs.argsort().argsort(), ours.argsort().argsort()
    first, second = np.triu_indices(count - 1, 1)
    kept = (before[:, first] < before[:, second]) == (after[:, first] < after[:, second])
    return {
        "same_nearest_share": (after[before == 0] == 0).mean(),
        "nearest_three_share": (after[before < 3] < 3).mean(),
        "pairs_in_order_share": kept.mean(),
    }


if READY:
    ranks = {name: agreement(name) for name in ("int8", "int8 by channel")}
    rows = [row | ranks[name] for name in ranks for row in runs.rows(candidate=name)]
    whole = [row for row in rows if row["batch"] == len(SENTENCES)]
    best = max(whole, key=lambda row: (row["status"] == "ok", row["pairs_in_order_share"]))
    page.finding(
        f"On {best['batch']} sentences, {best['candidate']} runs at {page.cell(best, 'speedup')} "
        f"the speed of float32, and finds the same nearest sentence for "
        f"{best['same_nearest_share']:.0%} of them.",
        runs.plot("speedup", title="Over float32"),
    )
    tokens = tokenized(len(SENTENCES))[0].size
    page.show(
        page.table(whole, "candidate", *ranks["int8"]),
        f"Padded, the sentences have {tokens} tokens, so their floor in float32 is "
        f"{page.duration(tokens * page.rounded(floor_s))}.",
    )
    page.download([*runs.rows(candidate="float32"), *rows], "int8.csv")
else:
    page.finding(f"Nothing was measured, because {lacking}.")

###############################################################################
# Why, and limits
# ---------------
#
# Only the products get quicker. Attention and normalization stay in float, and every product first
# has to round its input, so the floors overstate what a large batch can gain. A small batch spends
# more of its time on reading the weights, where their size counts with or without the instruction.
#
# The agreement is with the float model, not with people, and comes from a few short
# sentences written for this page. A larger collection has more near ties, and more of them
# will flip. Dynamic quantization takes its scales from the whole batch, so a sentence's
# vector also depends a little on its neighbours there.
#
# For your own model and samples, run
# ``benchbook tune MODEL --inputs samples.txt -o fast``.
