"""
Which engine is fastest here, and at what error?
================================================

One set of weights can run in PyTorch, ONNX Runtime or OpenVINO, and each offers cheaper numbers
than float32: bfloat16, or int8 by quantization. Which wins depends on the instructions that the CPU
has, and on how near an engine gets to their limit.

This study times every engine on a text model and on a vision model, with real weights and real
inputs, and sets each time beside the least that this CPU allows.
"""

###############################################################################
# The models and their inputs
# ---------------------------
#
# DistilBERT scores reviews, padded to 64 tokens. ResNet-50 classifies crops of the photograph that
# comes with matplotlib. The inputs go into ``.npz`` files, in which the first axis counts the
# samples and the second is a batch of one.

import matplotlib.cbook
import numpy as np
from PIL import Image

import benchbook as bb
from benchbook import page

MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ResNet-50": "microsoft/resnet-50",
}
for repository in MODELS.values():
    bb.hub_file(repository, "model.safetensors")  # With no network, the study ends here.

TOKENS = 64
REVIEWS = [
    "A patient, funny film that trusts its audience and earns its ending.",
    "Two hours of noise, and not one scene that I would watch again.",
    "The cast does what it can with a script that never decides what it is about.",
    "I went in expecting little and came out wanting to phone my sister.",
]
INPUT_FILES = {name: page.folder("engines") / f"{name}.npz" for name in MODELS}


def tokenize_reviews():
    """Return DistilBERT's inputs."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODELS["DistilBERT"])
    encoded = tokenizer(
        REVIEWS, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np"
    )
    return {name: encoded[name][:, None] for name in ["input_ids", "attention_mask"]}


def crop_photograph():
    """Return ResNet-50's inputs: ever tighter crops, normalized as ImageNet's pictures were."""
    photograph = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    crops = []
    for margin in range(0, 160, 20):
        crops.append(photograph.resize((224, 224), box=(margin, margin, 512 - margin, 512)))
    pixels = (np.array(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    channels_first = pixels.transpose(0, 3, 1, 2).astype(np.float32)
    return {"pixel_values": channels_first[:, None]}


def prepare_models():
    """Save each model's inputs, and count the operations and the weights that one call uses."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode
    from transformers import AutoModel

    samples = {"DistilBERT": tokenize_reviews(), "ResNet-50": crop_photograph()}
    work = {}
    for name, inputs in samples.items():
        np.savez(INPUT_FILES[name], **inputs)
        model = AutoModel.from_pretrained(MODELS[name])
        first_sample = {key: torch.from_numpy(values[0]) for key, values in inputs.items()}
        with FlopCounterMode(display=False) as counter:
            model(**first_sample)
        # A call reads every weight, but only a few rows of an embedding table.
        weights = model.num_parameters(exclude_embeddings=True)
        work[name] = {"operations": counter.get_total_flops(), "weights": weights}
    return work


work = bb.isolate(prepare_models)  # A fresh process keeps PyTorch's threads out of this one.

###############################################################################
# What to expect
# --------------
#
# A call must do its arithmetic, and must read its weights. The slower of the two is a floor under
# its time. Narrow numbers always have fewer bytes, but they speed up the arithmetic only if the CPU
# has an instruction for them. ``INSTRUCTIONS`` gives each such CPU feature's gain over float32. The
# ``avx`` and ``amx`` features are x86's, and the others are Arm's.

INSTRUCTIONS = {
    "float32": {},
    "bfloat16": {"avx512_bf16": 2, "bf16": 4, "amx_bf16": 16},
    "int8": {
        "avx2": 4 / 3,
        "avx512_vnni": 4,
        "avx_vnni": 4,
        "asimddp": 4,
        "i8mm": 8,
        "amx_int8": 32,
    },
}
BYTES_PER_WEIGHT = {"float32": 4, "bfloat16": 2, "int8": 1}
limits = bb.limits()


def least_time(precision, operations, weights):
    """Return the floor under one call, in seconds."""
    features = bb.machine().features
    gains = [gain for feature, gain in INSTRUCTIONS[precision].items() if feature in features]
    arithmetic_time = operations / (limits.operations * max(gains, default=1))
    reading_time = weights * BYTES_PER_WEIGHT[precision] / limits.bandwidth
    return max(arithmetic_time, reading_time)


expected = []
for name in MODELS:
    row = {"model": name, **work[name]}
    for precision in BYTES_PER_WEIGHT:
        row[f"{precision}_floor_s"] = least_time(precision, **work[name])
    expected.append(row)
page.show(str(limits), page.table(expected))

###############################################################################
# The measurement
# ---------------
#
# ``bb.run`` converts a model for each engine, and checks its outputs against PyTorch's. It then
# times the engines in alternating rounds, for a ``budget`` in seconds, and in several fresh
# ``processes`` each. ``eager`` is plain PyTorch, ``inductor`` is ``torch.compile``, and ``ort`` is
# ONNX Runtime. Without an NVIDIA GPU, the ``cuda`` engines are rows that say so.
#
# The text model gets dynamic quantization, which finds the scales of its activations as it runs.
# Convolutions need static quantization, so half of the crops calibrate the vision model and the
# others check it. The tolerance is loose, so that a lossy engine is shown with its error.

CPU_ENGINES = {
    "eager": "float32",
    "ort": "float32",
    "openvino": "float32",
    "inductor": "float32",
    "eager-bf16": "bfloat16",
    "openvino-bf16": "bfloat16",
    "ort-int8": "int8",
}
GPU_ENGINES = {"eager-cuda": "float32", "ort-cuda": "float32"}
timed_models = list(MODELS)
if page.quick():  # A quick build of this site times one model, and waits for no compiler.
    timed_models = ["ResNet-50"]
    del CPU_ENGINES["inductor"]
ENGINES = CPU_ENGINES | GPU_ENGINES

results = {}
for name in timed_models:
    has_convolutions = name == "ResNet-50"
    result = bb.run(
        MODELS[name],
        list(ENGINES),
        inputs=INPUT_FILES[name],
        calibrate=has_convolutions,
        tolerance=0.5,
        budget=15,
        processes=3,
    )
    floors = {}
    for engine, precision in CPU_ENGINES.items():
        floors[engine] = least_time(precision, **work[name])
    results[name] = result.with_columns(floor_s=floors)

###############################################################################
# The answer
# ----------
#
# A lossy engine wins only if it is surely faster than the best float32 engine. On a tie, there is
# no reason to accept its error. The answer is about the CPU, and any GPU has its rows in the plot.
#
# "Surely faster" means that the whole interval of the speed-up lies more than 1% above no change.
# ``leaders`` lists the fastest candidate, and any that it is not surely faster than. ``in_words``
# gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer, and ``busy``
# adds a warning if other programs disturbed the timing.


def judge(model, result, precisions):
    """Return the engine or engines that win on one model, and a sentence with the figures."""
    exact_engines = [engine for engine, precision in precisions.items() if precision == "float32"]
    best_exact, *tied = result.leaders(among=exact_engines)
    fastest = result.leaders(among=precisions)[0]
    if result.verdict(fastest, over=best_exact) == "faster":
        speed = result.in_words(fastest, over=best_exact)
        error = result.value("error", candidate=fastest)
        return fastest, (
            f"On {model}, against the best in float32 ({best_exact}), {fastest} is {speed}, with "
            f"an error of {error:.1%}."
        )

    winners = " or ".join([best_exact, *tied])
    if best_exact == "eager":
        return winners, f"On {model}, no engine is surely faster than eager."
    return winners, (
        f"On {model}, against eager, {best_exact} in float32 is {result.in_words(best_exact)}, and "
        "no lossy engine that ran is surely faster than that."
    )


def answer(results, precisions):
    """Name each model's winner, and then give the figures."""
    winners = []
    details = []
    for model, result in results.items():
        winner, detail = judge(model, result, precisions)
        winners.append(f"{winner} for {model}")
        details.append(detail)
    return f"Use {', and '.join(winners)}. {' '.join(details)}"


chart = page.plot(results, "speedup", note="error", label="speed-up over eager PyTorch")
busy = any(result.busy for result in results.values())
page.finding(answer(results, CPU_ENGINES), chart, busy=busy)
for name, result in results.items():
    page.show(f"{name}:", result.select("speedup", "verdict", "error", "median_s", "floor_s"))
page.download(results, "engines.csv")

###############################################################################
# Why this order?
# ---------------
#
# An engine wins in one of two ways. Its floor can be lower, which is the CPU's doing. Or it can
# come nearer to its floor, which is its own doing: fused operators, weights that are packed ahead
# of time, and no Python between the kernels. The diamonds are the floors.
#
# Neither is a sure gain. int8 also has to round its activations and rescale its results, which the
# floor leaves out. And Inductor leaves the large multiplications to the libraries that eager calls.

page.show(page.plot(results, "median_s", predicted="floor_s"))

###############################################################################
# Limits
# ------
#
# The floor counts only matrix multiplications and convolutions, all in the engine's precision. It
# assumes that the weights come from main memory, and that convolutions are computed directly. A
# large cache, or Winograd's method, can beat it. These are the times of a warm engine, and
# ``plot_cold_start.py`` has those of the first answer.
#
# A float32 engine's error is that of its worst value. A lossy engine's is the norm of the
# difference over the norm of the scores, in the worst sample. A few samples show the size of the
# error, but not how many labels would change. And the crops all come from one photograph, which
# flatters the calibration.
#
# Try it yourself
# ---------------
#
# Set ``TOKENS`` to 4, which cuts the reviews short. DistilBERT's arithmetic shrinks and its weights
# do not, so see whether the narrow numbers now gain more. For your own model, run ``benchbook run
# model.onnx --engines ort,openvino,ort-int8``.
