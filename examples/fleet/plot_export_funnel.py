"""
How many models reach the device, and where do the rest stop?
=============================================================

To leave its framework, a model has to export to ONNX, survive the optimizer, use only operators
that the device has, fit in float16, compile, and load again from the file that gets shipped. Each
stage can fail, and some fail in silence, with a file that gives other answers.

This study takes text, vision and speech architectures through that funnel, and checks their
outputs wherever this machine can run them.
"""

###############################################################################
# The models
# ----------
#
# Each is built small from its Transformers config, with random weights, so nothing is downloaded.
# The names are not Hub ids: each is the architecture's publisher, and then its model type.

import benchbook as bb
from benchbook import page

TRANSFORMER = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = TRANSFORMER | {"intermediate_size": 512}
CONVOLUTIONS = {"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 1, 1]}
WHISPER = {"d_model": 96, "encoder_layers": 2, "decoder_layers": 2, "max_source_positions": 200}

CONFIGS = {
    "google/bert": ENCODER,
    "microsoft/resnet": CONVOLUTIONS,
    "meta/wav2vec2": ENCODER | {"conv_dim": [64] * 7},
}
if not page.quick():  # A quick build of this site stops at those three.
    CONFIGS |= {
        "google/t5": {"d_model": 128, "d_ff": 512, "num_layers": 2, "num_heads": 4},
        "google/vit": ENCODER,
        "google/mobilenet_v2": {"depth_multiplier": 0.35, "initializer_range": 0.15},
        "huggingface/distilbert": {"dim": 128, "n_layers": 2, "n_heads": 4, "hidden_dim": 512},
        "meta/convnext": CONVOLUTIONS,
        "meta/llama": ENCODER | {"num_key_value_heads": 2},
        "microsoft/swin": {"embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4]},
        "openai/gpt2": TRANSFORMER,
        "openai/whisper": WHISPER,
    }

FOLDER = page.folder("funnel")
model_paths = {name: FOLDER / "models" / name for name in CONFIGS}


def save_models():
    """Save each model as a Hugging Face folder."""
    import torch
    from transformers import AutoConfig, AutoModel

    for name, sizes in CONFIGS.items():
        model_type = name.split("/")[1]
        config = AutoConfig.for_model(model_type, **sizes)
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(model_paths[name])


bb.isolate(save_models)  # A fresh process keeps PyTorch's threads out of this one.

###############################################################################
# The stages, and what to expect
# ------------------------------
#
# A model has to pass all six stages, so small losses multiply. As a yardstick, suppose that each
# stage passes 95% of the models that reach it. The keys here are the columns of the report.

STAGES = {
    "onnx_exported": "export to ONNX",
    "onnx_optimized": "graph optimization",
    "all_ops_supported": "operator support",
    "onnx_converted": "conversion to float16",
    "compiles": "compilation",
    "assembles": "loading the shipped file",
}
PASS_RATE = 0.95
page.show(f"At {PASS_RATE:.0%} a stage, only {PASS_RATE ** len(STAGES):.0%} would pass them all.")

###############################################################################
# The measurement
# ---------------
#
# ``bb.funnel`` takes each model through the stages in a process of its own. It writes a report with
# a row for each model, and returns that as a DataFrame. The target is Qualcomm's NPU. QNN, which is
# ONNX Runtime's backend for it, can compile with no NPU present, though nothing then runs on one.

report_path = FOLDER / "funnel.csv"
try:
    report = bb.funnel(model_paths.values(), report_path, target="qnn", budget=1)
    device = "Qualcomm's NPU"
except bb.Unavailable as reason:
    page.show(f"The target is the CPU, because {reason}.")
    report = bb.funnel(model_paths.values(), report_path, target="cpu", budget=1)
    device = "the CPU"

report["stopped_at"] = report["failed_stage"].map(STAGES)
error_lines = report["compiler_error"].astype("string").str.split("\n")
report["message"] = error_lines.str.get(0)  # The first line is a summary, whatever the stage.

###############################################################################
# The answer
# ----------
#
# A model that crashes or hangs counts as stopping at the stage that it was in. An operator that the
# device lacks has to be written another way in the model, or be left to the CPU.


def answer(report, device):
    """Count the models that pass every stage, and those that stop at each."""
    stops = report["stopped_at"].value_counts()
    if stops.empty:
        return f"All {len(report)} of them. Every model passes every stage for {device}."
    passed = len(report) - stops.sum()
    places = "; ".join(f"{count} at {stage}" for stage, count in stops.items())
    reasons = report["message"][report["stopped_at"].notna()].value_counts()
    return (
        f"{passed} of {len(report)} compile for {device}. The rest stop here: {places}. "
        f'The most common reason, for {reasons.max()} of them, is "{reasons.idxmax()}".'
    )


funnel = []
for number, (column, stage) in enumerate(STAGES.items(), start=1):
    passed = report[column].eq(True).sum()  # The other values are False and "not reached".
    yardstick = len(report) * PASS_RATE**number
    funnel.append({"stage": stage, "models": passed, "yardstick": yardstick})

chart = page.plot(
    funnel, "models", by="stage", predicted="yardstick", label=f"models that pass, for {device}"
)
page.finding(answer(report, device), chart)
page.show(page.table(report, "model_name", "task", "params", "stopped_at", "message"))

###############################################################################
# What an export gains on the CPU
# -------------------------------
#
# The funnel also checks and times each exported model on the CPU, whether or not it reaches the
# device. ONNX Runtime and eager PyTorch take alternating rounds, and the report has the speed-up
# and its verdict. A small model spends much of its time in Python, which flatters any runtime.


def describe_gains(report):
    """Count the verdicts, and say if other work on the machine may have swayed them."""
    verdicts = list(report["verdict"].dropna())
    text = (
        f"Of {len(verdicts)} models, ONNX Runtime is surely faster than PyTorch on "
        f"{verdicts.count('faster')}, and surely slower on {verdicts.count('slower')}."
    )
    if report["busy"].any():
        text += " The machine was busy, so measure again before you rely on this."
    return text


gains = report.sort_values("speedup", ascending=False)
page.show(
    describe_gains(report),
    page.plot(gains, "speedup", by="model_name", label="ONNX Runtime's speed-up over PyTorch"),
    f"Measured on {bb.machine()}.",
)

###############################################################################
# The dashboard
# -------------
#
# ``bb.dashboard`` turns the report into one page, which needs no server. It has every latency, and
# you can filter it or switch its baseline.

dashboard_path = FOLDER / "funnel.html"
bb.dashboard(report_path, dashboard_path, baseline="pytorch")
page.embed(dashboard_path)

temporary_paths = ["source", "artefacts"]
page.download(report.drop(columns=temporary_paths), "funnel.csv")

###############################################################################
# Why, and limits
# ---------------
#
# The yardstick treats the stages as alike, and they are not. The export and the optimizer are the
# same for every device, while an NPU has its own operators, and its compiler has its own limits.
#
# A model's operators do not depend on its size, so their support tends to carry over to the
# full-size models. Architectures that share code in Transformers can all stop at one operator. The
# other stages may not carry over: trained weights make larger activations, which is what overflows
# float16.
#
# Try it yourself
# ---------------
#
# Add ``"meta/roberta": ENCODER`` to ``CONFIGS``. For a folder of your own models, run ``benchbook
# funnel models --target qnn -o report.csv``, and then ``benchbook dashboard report.csv -o
# page.html``.
