"""
Which engine is fastest here, and at what error?
================================================

One set of weights can run in PyTorch, ONNX Runtime or OpenVINO, and each offers cheaper
numbers than float32. Which wins depends less on the engine's name than on the CPU: on which
instructions it has, and on how near an engine gets to their limit.

This study works out that limit for a text model and for a vision model, and then times every
engine against it, in the same rounds and on real inputs.
"""

###############################################################################
# The models
# ----------
#
# DistilBERT scores reviews, padded to 64 tokens. ResNet-50 classifies crops of the photograph
# that comes with matplotlib. Both have their real weights, from the Hugging Face hub. A process
# of its own saves their inputs, and counts the work in one call.

import warnings

import numpy as np

import benchbook as bb
from benchbook import page

MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ResNet-50": "microsoft/resnet-50",
}
REVIEWS = [
    "A patient, funny film that trusts its audience and earns its ending.",
    "Two hours of noise, and not one scene that I would watch again.",
    "The cast does what it can with a script that never decides what it is about.",
    "I went in expecting little and came out wanting to phone my sister.",
]
FOLDER = page.folder("engines")


def survey(name, path):
    import matplotlib.cbook
    import torch
    import transformers
    from PIL import Image
    from torch.utils.flop_counter import FlopCounterMode

    try:
        if name == "DistilBERT":
            model = transformers.AutoModelForSequenceClassification.from_pretrained(MODELS[name])
            tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
            encoded = tokenizer(REVIEWS, padding="max_length", max_length=64, return_tensors="np")
            inputs = {key: encoded[key][:, None] for key in ("input_ids", "attention_mask")}
        else:
            model = transformers.ResNetForImageClassification.from_pretrained(MODELS[name])
            photo = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
            crops = [photo.resize((224, 224), box=(n, n, 512 - n, 512)) for n in range(0, 160, 20)]
            pixels = (np.array(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            inputs = {"pixel_values": np.float32(pixels.transpose(0, 3, 1, 2)[:, None])}
    except OSError as error:
        raise bb.Unavailable(f"the hub cannot be reached ({type(error).__name__})") from None
    np.savez(path, **inputs)
    with FlopCounterMode(display=False) as counter:
        model(**{key: torch.from_numpy(values[0]) for key, values in inputs.items()})
    # A call reads every weight, but only a few rows of an embedding.
    return counter.get_total_flops(), model.num_parameters(exclude_embeddings=True)


try:
    work = {name: bb.isolate(survey, name=name, path=FOLDER / name) for name in MODELS}
except bb.Unavailable as error:
    work = {}
    page.finding(f"Nothing was measured, because {error}.")

###############################################################################
# What to expect
# --------------
#
# A call must do its arithmetic, and must read its weights. The slower of the two is a floor
# under its time. Narrow numbers lower the first only if the CPU has an instruction for them.
# Where one instruction does a float32 multiply-add, AVX-512 BF16 does two in bfloat16, VNNI
# does four in int8, and AMX's tiles do many more. int4 saves bytes alone: its kernel unpacks
# the weights to int8.

limits, features = bb.limits(), bb.machine().features
INSTRUCTIONS = {
    "bf16": {"amx_bf16": 16, "bf16": 4, "avx512_bf16": 2},
    "int8": {"amx_int8": 32, "i8mm": 8, "avx512_vnni": 4, "avx_vnni": 4, "asimddp": 4},
}
BYTES = {"float32": 4, "bf16": 2, "int8": 1, "int4": 0.5}


def floor(name, engine):
    operations, weights = work[name]
    precision = next((each for each in BYTES if engine.endswith(each)), "float32")
    known = INSTRUCTIONS.get(precision.replace("int4", "int8"), {})
    instruction = next((each for each in known if each in features), "float32 FMA")
    compute_s = operations / (limits.operations * known.get(instruction, 1))
    read_s = weights * BYTES[precision] / limits.bandwidth
    return max(compute_s, read_s), instruction if compute_s > read_s else "memory"


page.show(str(limits))
for name, (operations, weights) in work.items():
    single, narrow = floor(name, "float32")[0], floor(name, "int8")[0]
    page.show(
        f"{name} does {operations / 1e9:.1f} billion operations on {weights / 1e6:.0f} million "
        f"weights. Its floor is {page.duration(single)} in float32, and {page.duration(narrow)} "
        "in int8."
    )

###############################################################################
# The measurement
# ---------------
#
# ``benchbook engines`` lists the names that can go here. int8 is dynamic for the text model.
# Convolutions need fixed scales, so half of the crops calibrate the vision model, and the others
# check it. It gets no int4, which leaves convolutions alone. An engine that is beyond its
# tolerance shows its error, and gets no time.

ENGINES = ["eager", "eager-bf16", "ort", "ort-int8", "ort-int4", "openvino", "openvino-bf16"]
ENGINES += ["ort-cuda"] if page.quick() else ["inductor", "eager-cuda", "ort-cuda"]
TIMING = {"budget": 0.5, "processes": 1} if page.quick() else {"budget": 20, "processes": 3}

results = {}
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*: mismatch: ", bb.ResultWarning)  # The row says it.
    for name in work:
        vision = name == "ResNet-50"
        engines = [engine for engine in ENGINES if not (vision and engine == "ort-int4")]
        options = {"inputs": FOLDER / f"{name}.npz", "calibrate": vision}
        results[name] = bb.run(MODELS[name], engines, **options, **TIMING)

if results:
    best = {n: max(r.rows(status="ok"), key=lambda row: row["speedup"]) for n, r in results.items()}
    sentences = (
        f"{name} is fastest in {row['candidate']}, at {page.cell(row, 'speedup')} eager's speed "
        f"and an error of {page.cell(row, 'error')}."
        for name, row in best.items()
    )
    page.finding(" ".join(sentences), page.tradeoff(results))
for name, result in results.items():
    page.show(f"{name}:", result)
    page.download(result, f"engines_{name.lower()}.csv")

###############################################################################
# Why this order?
# ---------------
#
# Each time is its floor, divided by the share of that limit which the engine reaches. So an
# engine wins by a lower floor, which is the CPU's doing, or by a larger share, which is its own:
# fused operators, weights that are packed ahead of time, and no Python between the kernels.

for name, result in results.items():
    rows = [row for row in result.rows(status="ok") if not row["candidate"].endswith("cuda")]
    for row in rows:
        row["floor_s"], row["limited_by"] = floor(name, row["candidate"])
        row["limit_share"] = row["floor_s"] / row["median_s"]
    rows.sort(key=lambda row: row["median_s"])
    shown = page.table(rows, "candidate", "limit_share", "median_s", "floor_s", "limited_by")
    page.show(f"On {name}, {rows[0]['candidate']} is limited by {rows[0]['limited_by']}.", shown)

###############################################################################
# Limits
# ------
#
# The floor counts only products, and takes all of them to be in the engine's precision. It also
# takes the weights to come from main memory, and the convolutions to be done directly: a large
# cache, or Winograd's method, can beat it.
#
# An exact engine's error is that of its worst value. A lossy one's is the norm of the difference
# over the norm of the scores, in the worst sample. A few samples show its order of magnitude,
# not how many labels would change. Both models run one sample at a time, and larger batches
# would favour arithmetic over bytes.
#
# For your own model, run ``benchbook run model.onnx --engines ort,openvino,ort-int8``.
