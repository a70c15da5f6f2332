"""
Does compiling a LLAMA training step pay off?
=============================================

``torch.compile`` traces a model once, and hands its forward and backward graphs to a
backend. Inductor, the default, generates fused kernels. The ``ort`` backend, which comes
with benchbook, gives both graphs to ONNX Runtime and needs no C++ compiler.

Both make the first step much slower, in the hope of making every later one quicker. This
study measures both sides of the bargain, and counts the steps until they balance.
"""

###############################################################################
# What to expect
# --------------
#
# Forward and backward, a token takes six operations for each weight. No compiler spares those
# products, so at the CPU's peak rate they are a floor under the step: only the rest can be saved.
#
# A GPU also runs in mixed precision: bfloat16, or float16 on a card from before capability 8.0.
# All the backends share the card, so a small one gets a smaller model.

from collections import Counter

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
hidden, intermediate, (texts, length) = SIZES["cpu"]
WORK, limits = 6 * 2 * hidden * (4 * hidden + 3 * intermediate) * texts * length, bb.limits()
FLOOR_S = page.rounded(WORK / limits.operations)
page.show(
    f"At the CPU's hidden size of {hidden}, two layers take {WORK / 1e9:.2f} GOP. At its "
    f"{limits.operations / 1e9:,.0f} GOP/s, that is a floor of {page.duration(FLOOR_S)}."
    + f" The GPU has a hidden size of {SIZES['cuda'][0]}, and mixes in {HALF}."
    * ("half" in GPU)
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
# Each backend gets a fresh process at each point, with empty compiler caches, so its first call is
# a cold compile. Mixed precision needs a looser check, as engines round at different places.
#
# The payback is the extra time of the first call, over the time that each later step saves. The
# ends of the speed-up's interval give its range. Only a backend that is clearly faster has one.


def backends(device, precision, layers):
    if device == "cuda" and "lacking" in GPU:
        raise bb.Unavailable(GPU["lacking"])
    point = {"device": device, "layers": layers, "precision": precision}
    steps = {name: bb.Isolated(make_step, backend=b, **point) for name, b in BACKENDS.items()}
    return bb.compare(steps, BUDGET, tolerance=0.4 if precision == "mixed" else None)


def balanced(row):
    eager = runs.row(candidate="eager", **{key: row[key] for key in points[0]})
    step_s, first_s = (page.rounded(eager[name]) for name in ("median_s", "first_call_s"))
    row["saving_s"] = step_s - page.rounded(row["median_s"])
    row["extra_warm_up_s"] = extra_s = max(page.rounded(row["first_call_s"]) - first_s, 0)
    row["payback"] = "never pays back" if row["verdict"] == "slower" else "shows no clear gain"
    if row["verdict"] == "faster" and row["saving_s"] > 0:
        ends = (step_s * (1 - 1 / page.rounded(row[f"speedup_{end}"])) for end in ("high", "low"))
        steps, fewest, most = (page.rounded(extra_s / saved) for saved in (row["saving_s"], *ends))
        row["payback"] = f"pays back after {steps:,.0f} steps ({fewest:,.0f} to {most:,.0f})"
    return row


LAYERS = [2] if page.quick() else [1, 2]
points = bb.grid(device=["cpu", "cuda"], precision=["float32"], layers=LAYERS)
points += bb.grid(device=["cuda"], precision=["mixed"], layers=LAYERS)
runs = bb.sweep(backends, points, timeout=1800)

balance = [balanced(row) for row in runs.rows(status="ok") if row["verdict"] != "baseline"]
named = [row | {"point": "{device}, {precision}, depth {layers}".format(**row)} for row in balance]
page.finding(
    " ".join(
        f"On the {'CPU' if row['device'] == 'cpu' else 'GPU'}, {row['candidate']} trains 2 layers "
        f"at {page.cell(row, 'speedup')} eager's speed, and {row['payback']}."
        for row in balance
        if (row["layers"], row["precision"]) == (2, "float32")
    ),
    page.plot(named, "speedup", group="point", title="A training step, over eager's"),
)
shown = ["candidate", "saving_s", "extra_warm_up_s", "payback"]
page.show(runs, page.table(balance, *points[0], *shown))
page.download([*runs.rows(candidate="eager"), *balance], "llama_training.csv")

###############################################################################
# Why
# ---
#
# A compiler gains by fusing the small operators between the products, and loses if its own products
# are slower than eager's. ``ort_operators`` profiles the ``ort`` backend, and says which operators
# it left in PyTorch. ``mm`` and ``bmm`` are the matrix products.

operators = bb.isolate(lambda: bb.ort_operators(make_step("ort", "cpu", 2))).to_dict("records")
shares, left = Counter(), {row["operator"] for row in operators if row["engine"] == "PyTorch"}
for row in operators:
    shares[row["operator"]] += 100 * row["share"]
top = [{"operator": name, "percent": share} for name, share in shares.most_common(10)]
eager_s = page.rounded(runs.row(device="cpu", layers=2, candidate="eager")["median_s"])
page.show(
    f"The floor is {FLOOR_S / eager_s:.0%} of eager's step on the CPU. Of ONNX Runtime's "
    f"{sum(row['count'] for row in operators)} operators, these kinds stay in PyTorch: "
    f"{', '.join(sorted(left)) or 'none'}.",
    page.plot(top, "percent", by="operator", label="% of ONNX Runtime's step"),
)

###############################################################################
# Limits
# ------
#
# The payback is for a cold start, which happens once and so has no interval. Inductor keeps what it
# compiles on disk, so a second run warms up sooner, while a new input shape can make either backend
# compile again. A real step also updates the weights, which adds the same time to every candidate.
#
# A small model spends more of its step outside the matrix products than a large one does, so these
# ratios do not carry over. To try your own, build it in ``make_step``.
