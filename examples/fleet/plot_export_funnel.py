"""
How many models reach the device, and where do the rest stop?
=============================================================

To leave its framework, a model has to export, survive the optimizer, use only operators that
the device has, fit in float16, compile, and load again from the file that gets shipped. Each
step can fail, and some fail in silence, with a file that gives other answers.

This study takes text, vision and speech architectures through those stages, with a check at
each one. Expect the export to be the easy part, and the device's operators the hard one.
"""

###############################################################################
# The models
# ----------
#
# Each is built small from its config, with random weights, so nothing is downloaded. They
# are saved as Hugging Face folders, under the name of whoever published the architecture.

import tempfile
from pathlib import Path

import pandas as pd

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
folder = tempfile.TemporaryDirectory()
MODELS, REPORT = Path(folder.name, "models"), Path(folder.name, "funnel.csv")


def save():
    import torch
    from transformers import AutoConfig, AutoModel

    for name, sizes in CONFIGS.items():
        torch.manual_seed(0)
        config = AutoConfig.for_model(name.split("/")[1], **sizes)
        AutoModel.from_config(config).save_pretrained(MODELS / name)


bb.isolate(save)

###############################################################################
# The funnel
# ----------
#
# Each model gets a process of its own. The target is Qualcomm's NPU, whose provider compiles
# with no NPU present, or the CPU where that cannot run. Only real devices are timed.

TARGET, BUDGET = "qnn", 0.3 if page.quick() else 2
try:
    table = bb.funnel([MODELS], REPORT, target=TARGET, budget=BUDGET)
except ValueError as reason:
    page.show(f"The target is the CPU, because {reason}.")
    table = bb.funnel([MODELS], REPORT, target=(TARGET := "cpu"), budget=BUDGET)

STAGES = table.loc[:, "onnx_exported":"assembles"].columns
passed = pd.DataFrame({"stage": STAGES, "models": table[STAGES].eq(True).sum().to_numpy()})
stopped = table.rename(columns={"compiler_error": "message"})
page.show(
    page.plot(passed, "models", by="stage", title=f"Models that pass, for the {TARGET} target"),
    stopped[["model_name", "task", "params", "failed_stage", "message"]],
)

###############################################################################
# What they gain
# --------------
#
# A model's latencies come from the same rounds, after a check of each output. The whiskers
# here are wide on purpose: they set the ends of one interval against the other's.

CPU = "x86" if "x86_latency" in table else "arm"
ours, theirs = f"{CPU}_latency", "pytorch_latency"
table["speedup"] = table[theirs] / table[ours]
table["speedup_low"] = table[f"{theirs}_low"] / table[f"{ours}_high"]
table["speedup_high"] = table[f"{theirs}_high"] / table[f"{ours}_low"]
ranked = table.sort_values("speedup", ascending=False)

page.show(
    page.plot(ranked, "speedup", by="model_name", title="ONNX Runtime over PyTorch, on the CPU")
)
page.finding(
    f"Of {len(table)} models, {passed['models'].iloc[0]} export, and {passed['models'].iloc[-1]} "
    f"can be deployed to the {TARGET} target. On the CPU, ONNX Runtime is clearly faster "
    f"than PyTorch on {(table['speedup_low'] > 1.01).sum()} and clearly slower on "
    f"{(table['speedup_high'] < 1 / 1.01).sum()}."
)
page.show(f"Measured {table['measured_at'].max()[:10]} on {bb.machine()}.")

###############################################################################
# The dashboard
# -------------
#
# The same report as one page, which needs no server. Filter it, or switch the baseline.

bb.dashboard(REPORT, REPORT.with_suffix(".html"), baseline="pytorch")
page.embed(REPORT.with_suffix(".html"))
page.download(table.drop(columns=["source", "artefacts", "machine"]), "funnel.csv")
folder.cleanup()

###############################################################################
# How to read it
# --------------
#
# Operator support depends on the architecture, so it carries over to the full-size models.
# The rest may not. Trained weights make larger activations, which is what overflows float16,
# and a small model spends more of its time in Python, which flatters any runtime.
#
# For your own models, run ``benchbook funnel models/ -o report.csv``, and then
# ``benchbook dashboard report.csv -o page.html``.
