"""
Does compiling a LLAMA training step pay off?
=============================================

``torch.compile`` traces a model once, and hands its forward and backward graphs to a
backend. Inductor, the default, generates fused kernels. The ``ort`` backend, which comes
with benchbook, gives both graphs to ONNX Runtime and needs no C++ compiler.

Both make the first step much slower, in the hope of making every later one quicker. Most
of a step is matrix products, which eager mode already runs well, so expect a modest gain.
This study measures both sides of the bargain, and counts the steps until they balance.
"""

###############################################################################
# The machine
# -----------
#
# A GPU also runs in mixed precision. That means bfloat16, or float16 on a card from before
# capability 8.0, which lacks it. All the backends share the card, so a small one gets a
# smaller model. ``torch_device`` runs a kernel to find out whether PyTorch can use it.

import math

import pandas as pd

import benchbook as bb
from benchbook import page


def card():
    if not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    import torch

    device = bb.torch_device("cuda")
    return {
        "half": "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16",
        "roomy": torch.cuda.get_device_properties(device).total_memory >= 20 * 2**30,
    }


try:
    GPU = bb.isolate(card)
except bb.Unavailable as reason:
    GPU = {"lacking": str(reason)}
HALF = GPU.get("half", "bfloat16")
BACKENDS = {"eager": None, "Inductor": "inductor", "ONNX Runtime": "ort"}
BUDGET = 1 if page.quick() else 30
# The hidden size, the intermediate size and the batch's shape.
SIZES = {"cpu": (256, 688, (2, 256)), "cuda": (1024, 2752, (2, 512))}
if GPU.get("roomy"):
    SIZES["cuda"] = (2048, 5504, (4, 1024))
if page.quick():
    SIZES = dict.fromkeys(SIZES, (64, 172, (2, 64)))
page.show(
    f"The hidden size is {SIZES['cpu'][0]} on the CPU"
    + (f", and {SIZES['cuda'][0]} on the GPU, which mixes in {HALF}." if "half" in GPU else ".")
)

###############################################################################
# The step
# --------
#
# A small LLAMA with random weights, the same in every process. A step runs it forward and
# backward, with the loss inside the compiled function. It returns the loss and every
# gradient, so that all of them are checked against eager mode. ``fullgraph=True`` makes it
# an error for any part to run uncompiled under a compiler's name.


def make_step(backend, device, layers, precision="float32"):
    import torch
    from transformers import LlamaConfig, LlamaModel

    hidden, intermediate, batch = SIZES[device]
    config = LlamaConfig(
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=8,
        vocab_size=1024,
        use_cache=False,
    )
    torch.manual_seed(0)
    model = LlamaModel(config).to(bb.torch_device(device))
    tokens = torch.randint(config.vocab_size, batch).to(device)
    target = torch.randn(*batch, hidden).to(device)
    mixed, half = precision == "mixed", getattr(torch, HALF)
    # Unless they are scaled up, the gradients are too small for float16.
    scale = torch.tensor(4096.0 if mixed and half == torch.float16 else 1.0).to(device)

    def loss_of(tokens):
        with torch.autocast(device, half, enabled=mixed):
            return torch.nn.functional.mse_loss(model(tokens).last_hidden_state, target)

    forward = torch.compile(loss_of, backend=backend, fullgraph=True) if backend else loss_of

    def step():
        model.zero_grad()
        loss = forward(tokens)
        loss.backward(scale)
        return {"loss": loss} | {name: weight.grad for name, weight in model.named_parameters()}

    return step


###############################################################################
# The measurement
# ---------------
#
# Each backend gets a fresh process at each point, with empty compiler caches, so its first
# call is a cold compile. In mixed precision, engines round at different places, and so
# need a looser check.


def backends(device, precision, layers):
    if device == "cuda" and "lacking" in GPU:
        raise bb.Unavailable(GPU["lacking"])
    point = {"device": device, "layers": layers, "precision": precision}
    steps = {name: bb.Isolated(make_step, backend=b, **point) for name, b in BACKENDS.items()}
    return bb.compare(steps, BUDGET, tolerance=0.4 if precision == "mixed" else None)


points = bb.grid(device=["cpu", "cuda"], precision=["float32"], layers=[1, 2])
points += bb.grid(device=["cuda"], precision=["mixed"], layers=[1, 2])
runs = bb.sweep(backends, points, timeout=1800)
page.show(runs)
page.download(runs, "llama_training.csv")

###############################################################################
# Time per step, and warm-up
# --------------------------
#
# The warm-up is the first step. It happens once, so it has no interval.

for (device, precision), rows in runs.table.groupby(["device", "precision"]):
    if (rows["status"] == "ok").any():
        title = f"{device.upper()}, {precision}"
        page.show(
            page.plot(rows, "median_s", "layers", label="time per step", title=title),
            page.plot(rows, "first_call_s", "layers", label="warm-up", title=title),
        )

###############################################################################
# When has compiling paid for itself?
# -----------------------------------
#
# Divide the extra warm-up by the time that each step saves. The ends of the speed-up's
# interval give a range. Only a backend that is clearly faster gets a number.


def payback(row, eager):
    if row.verdict != "faster":
        return "never pays back" if row.verdict == "slower" else "shows no clear gain"
    extra_s = max(row.first_call_s - eager.first_call_s, 0)
    steps, fewest, most = (
        math.ceil(extra_s / (eager.median_s * (1 - 1 / speedup)))
        for speedup in (row.speedup, row.speedup_high, row.speedup_low)
    )
    return f"pays back after {steps:,} steps ({fewest:,} to {most:,})"


balance = []
for _, rows in runs.table.query("status == 'ok'").groupby(["device", "precision", "layers"]):
    eager, *compiled = rows.itertuples()
    balance += [row._asdict() | {"payback": payback(row, eager)} for row in compiled]
balance = pd.DataFrame(balance)
deepest = balance.query("device == 'cpu' and layers == layers.max()")

page.show(
    balance[["device", "precision", "layers", "candidate", "speedup", "verdict", "payback"]],
)
page.finding(
    " ".join(
        f"On the CPU, {row['candidate']} trains {row['layers']} layers at {row['speedup']:.2f}× "
        f"eager's speed ({row['speedup_low']:.2f}× to {row['speedup_high']:.2f}×), and "
        f"{row['payback']}."
        for row in deepest.to_dict("records")
    ),
)

###############################################################################
# Where the time goes in ONNX Runtime
# -----------------------------------
#
# The backend leaves any operator that it cannot translate in PyTorch. ``ort_operators``
# says where each one ran, and profiles it. ``mm`` and ``bmm`` are the matrix products.


def profile():
    return bb.ort_operators(make_step("ort", "cpu", layers=2))


operators = bb.isolate(profile)
by_operator = operators.groupby(["operator", "engine"], as_index=False)[["count", "share"]].sum()
by_operator = by_operator.sort_values("share", ascending=False)
left = by_operator.query("engine == 'PyTorch'")
top = by_operator.head(10).assign(percent=lambda rows: 100 * rows["share"])

page.show(
    f"Of {operators['count'].sum()} operators in a step, {left['count'].sum()} stay in PyTorch"
    + (f": {', '.join(left['operator'])}." if len(left) else "."),
    page.plot(
        top, "percent", by="operator", label="% of the step", title="The costliest operators"
    ),
)

###############################################################################
# How to read it
# --------------
#
# The payback is for a cold start. Inductor keeps what it compiles on disk, so a second run
# of the same model warms up sooner, while a new input shape can make either backend compile
# again. A real step also updates the weights, which adds the same time to every candidate.
#
# A small model spends more of its step outside the matrix products than a large one does,
# so these ratios do not carry over. To try your own, build it in ``make_step``.
