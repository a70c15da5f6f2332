"""
How many models reach the device, and where do the rest stop?
=============================================================

To leave its framework, a model has to export, survive the optimizer, use only operators that
the device has, fit in float16, compile, and load again from the file that gets shipped. Each
step can fail, and some fail in silence, with a file that gives other answers.

This study takes text, vision and speech architectures through those stages, with a check at
each one.
"""

###############################################################################
# The models
# ----------
#
# Each is built small from its config, with random weights, so nothing is downloaded. They
# are saved as Hugging Face folders, under the name of whoever published the architecture.

from collections import Counter

import benchbook as bb
from benchbook import page

LAYERS = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = LAYERS | {"intermediate_size": 512}
STAGED = {"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 1, 1]}
SPEECH = {"d_model": 96, "encoder_layers": 2, "decoder_layers": 2, "max_source_positions": 200}
CONFIGS = {
    "google/bert": WIDE,
    "microsoft/resnet": STAGED,
    "meta/wav2vec2": WIDE | {"conv_dim": [64] * 7},
    "google/t5": {"d_model": 128, "d_ff": 512, "num_layers": 2, "num_heads": 4},
    "google/vit": WIDE,
    "google/mobilenet_v2": {"depth_multiplier": 0.35, "initializer_range": 0.15},
    "huggingface/distilbert": {"dim": 128, "n_layers": 2, "n_heads": 4, "hidden_dim": 512},
    "meta/convnext": STAGED,
    "meta/llama": WIDE | {"num_key_value_heads": 2},
    "microsoft/swin": {"embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4]},
    "openai/gpt2": LAYERS,
    "openai/whisper": SPEECH,
}
if page.quick():
    CONFIGS = dict(list(CONFIGS.items())[:3])
MODELS, REPORT = page.folder("funnel") / "models", page.folder("funnel") / "funnel.csv"


def save():
    import torch
    from transformers import AutoConfig, AutoModel

    for name, sizes in CONFIGS.items():
        torch.manual_seed(0)
        config = AutoConfig.for_model(name.split("/")[1], **sizes)
        AutoModel.from_config(config).save_pretrained(MODELS / name)


bb.isolate(save)

###############################################################################
# The stages, and what to expect
# ------------------------------
#
# A model has to pass all six, so small losses multiply. The table gives the share of models that
# would arrive, if every stage passed the same share of those that reach it.

STOPS = {
    "onnx_exported": "does not export",
    "onnx_optimized": "does not survive the optimizer",
    "all_ops_supported": "has an operator that the device lacks",
    "onnx_converted": "does not convert to float16",
    "compiles": "does not compile",
    "assembles": "does not load from its file",
}
odds = [{"each_stage_share": p, "arriving_share": p ** len(STOPS)} for p in (0.99, 0.95, 0.9, 0.8)]
page.show(page.table(odds))

###############################################################################
# The measurement
# ---------------
#
# Each model gets a process of its own. The target is Qualcomm's NPU, whose provider compiles
# with no NPU present, or the CPU where that cannot run. Only real devices are timed.

TARGET, BUDGET = "qnn", 0.3 if page.quick() else 2
try:
    report = bb.funnel([MODELS], REPORT, target=TARGET, budget=BUDGET)
except ValueError as reason:
    page.show(f"The target is the CPU, because {reason}.")
    report = bb.funnel([MODELS], REPORT, target=(TARGET := "cpu"), budget=BUDGET)

rows = report.to_dict("records")
for row in rows:
    stop = STOPS.get(row["failed_stage"])
    if row["failed_stage"] == "all_ops_supported" and "does not take" not in row["compiler_error"]:
        stop = "fails before its operators are placed"
    row["outcome"], row["message"] = stop or "can be deployed", stop and row["compiler_error"]
passed = [{"stage": stage, "models": sum(row[stage] is True for row in rows)} for stage in STOPS]
stops = Counter(row["outcome"] for row in rows if row["message"]).most_common(1)
page.finding(
    f"Of {len(rows)} models, {passed[0]['models']} export, and {passed[-1]['models']} can be "
    f"deployed to the {TARGET} target."
    + "".join(f" Most often ({count} of them), a model {why}." for why, count in stops),
    page.plot(passed, "models", by="stage", label=f"models that pass, for the {TARGET} target"),
)
firsts = [row | {"message": (row["message"] or "").partition("\n")[0]} for row in rows]
page.show(page.table(firsts, "model_name", "outcome", "task", "params", "message"))

###############################################################################
# What they gain
# --------------
#
# A model's latencies come from the same rounds, after a check of each output. The whiskers
# here are wide on purpose: they set the ends of one interval against the other's.

COLUMNS = ("pytorch_latency", "x86_latency" if "x86_latency" in report else "arm_latency")
gains = [row | page.speedup(row, row, COLUMNS) for row in rows]
gains = sorted((row for row in gains if row["speedup"]), key=lambda row: -row["speedup"])
page.show(
    f"On the CPU, ONNX Runtime is clearly faster than PyTorch on "
    f"{sum(row['speedup_low'] > 1.01 for row in gains)} models, and clearly slower on "
    f"{sum(row['speedup_high'] < 1 / 1.01 for row in gains)}. The latencies are in ms.",
    page.plot(gains, "speedup", by="model_name", title="ONNX Runtime over PyTorch, on the CPU"),
    page.table(gains, "model_name", "speedup", *COLUMNS),
    f"Measured {rows[0]['measured_at'][:10]} on {bb.machine()}.",
)

###############################################################################
# The dashboard
# -------------
#
# The same report as one page, which needs no server. Filter it, or switch the baseline.

bb.dashboard(REPORT, REPORT.with_suffix(".html"), baseline="pytorch")
page.embed(REPORT.with_suffix(".html"))
local = ("source", "artefacts", "machine", "message")
whole = [row | page.speedup(row, row, COLUMNS) for row in rows]
page.download([{k: v for k, v in row.items() if k not in local} for row in whole], "funnel.csv")

###############################################################################
# Why, and limits
# ---------------
#
# The stages are not alike, as the table of odds took them to be. The export and the optimizer are
# the same for every device, while an NPU has its own operators, and its compiler its own limits.
#
# Operator support depends on the architecture, so it carries over to the full-size models.
# The rest may not. Trained weights make larger activations, which is what overflows float16,
# and a small model spends more of its time in Python, which flatters any runtime.
#
# For your own models, run ``benchbook funnel models/ -o report.csv``, and then
# ``benchbook dashboard report.csv -o page.html``.
