"""
Does compiling a LLAMA training step pay off?
=============================================

``torch.compile`` traces a model once, and hands its forward and backward graphs to a backend.
Inductor, the default, generates fused kernels. The ``ort`` backend, which comes with benchbook,
gives both graphs to ONNX Runtime and needs no C++ compiler.

Both make the first step much slower, in the hope of making every later step quicker. This study
measures both sides of that bargain, and counts the steps until they balance.
"""

###############################################################################
# The sizes
# ---------
#
# The model is a small LLAMA with random weights. A GPU gets a larger one, and also trains it in
# mixed precision: bfloat16, or float16 on a card from before compute capability 8.0. All three
# candidates hold their models on the card at once, so the size depends on its memory.

import benchbook as bb
from benchbook import page

SIZES = {
    "tiny": {"hidden": 64, "intermediate": 172, "batch": 2, "length": 64},
    "small": {"hidden": 256, "intermediate": 688, "batch": 2, "length": 256},
    "medium": {"hidden": 1024, "intermediate": 2752, "batch": 2, "length": 512},
    "large": {"hidden": 2048, "intermediate": 5504, "batch": 4, "length": 1024},
}
# A quick build of this site uses small sizes, only to show that the study runs.
QUICK = page.quick()
LAYERS = [2] if QUICK else [1, 2]
CPU_SIZE = SIZES["tiny" if QUICK else "small"]


def choose_size(device):
    """Return the sizes of the model and of its batch, for a ``torch.device``."""
    import torch

    if device.type == "cpu" or QUICK:
        return CPU_SIZE
    memory_gib = torch.cuda.get_device_properties(device).total_memory / 2**30
    return SIZES["large" if memory_gib >= 20 else "medium"]


def choose_half_precision(device):
    """Return the 16-bit type that the card computes in."""
    import torch

    if torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    return torch.float16


###############################################################################
# What to expect
# --------------
#
# A token takes six operations for each weight: two forward, and four backward. No compiler can
# avoid those matrix multiplications, so at the CPU's peak rate they are a floor under the step.
# Only the time above that floor can be saved, and not all of it: the floor leaves out attention's
# own multiplications, and real kernels stay below the peak.

attention_weights = 4 * CPU_SIZE["hidden"] ** 2
feed_forward_weights = 3 * CPU_SIZE["hidden"] * CPU_SIZE["intermediate"]
weights = max(LAYERS) * (attention_weights + feed_forward_weights)
tokens = CPU_SIZE["batch"] * CPU_SIZE["length"]
operations = 6 * weights * tokens

limits = bb.limits()
floor = operations / limits.operations
page.show(
    f"On the CPU, a step of {max(LAYERS)} layers has {operations / 1e9:.2f} billion operations. At "
    f"{limits.operations / 1e9:,.0f} billion a second, that is a floor of {page.duration(floor)}."
)

###############################################################################
# The step
# --------
#
# A step runs the model forward and backward, with the loss inside the compiled function. It returns
# the loss and every gradient, so that all of them are checked against eager mode. With
# ``fullgraph=True`` a graph break is an error, so no part can quietly run uncompiled.


def make_step(backend, device_name, layers, precision):
    """Build a training step. With no backend, it runs in eager mode."""
    import torch
    from transformers import LlamaConfig, LlamaModel

    device = bb.torch_device(device_name)  # It raises bb.Unavailable if the card cannot be used.
    size = choose_size(device)
    config = LlamaConfig(
        hidden_size=size["hidden"],
        intermediate_size=size["intermediate"],
        num_hidden_layers=layers,
        num_attention_heads=8,
        vocab_size=1024,
        use_cache=False,
    )
    torch.manual_seed(0)  # Every process must get the same weights and the same batch.
    model = LlamaModel(config).to(device)
    input_ids = torch.randint(config.vocab_size, (size["batch"], size["length"])).to(device)
    target = torch.randn(size["batch"], size["length"], size["hidden"]).to(device)

    mixed = precision == "mixed"
    half = choose_half_precision(device) if mixed else None
    # Unless they are scaled up, the gradients are too small for float16.
    loss_scale = 4096 if half == torch.float16 else 1

    def compute_loss(input_ids):
        with torch.autocast(device_name, half, enabled=mixed):
            hidden_states = model(input_ids).last_hidden_state
            return torch.nn.functional.mse_loss(hidden_states, target)

    if backend:
        compute_loss = torch.compile(compute_loss, backend=backend, fullgraph=True)

    def step():
        model.zero_grad()
        loss = compute_loss(input_ids)
        (loss * loss_scale).backward()
        gradients = {name: weight.grad for name, weight in model.named_parameters()}
        return {"loss": loss, **gradients}

    return step


###############################################################################
# The measurement
# ---------------
#
# ``bb.Isolated`` gives each backend a fresh process with empty compiler caches, so its first call
# is a cold compile. The payback is the extra time of that call, over the time that each later step
# saves. Only a backend that is surely faster has one.
#
# ``bb.sweep`` makes one comparison for each combination of arguments that ``bb.grid`` lists. The
# output check looks at the worst value in any gradient. In mixed precision the backends round at
# different places, and one value among millions can be far off, so there it needs a loose
# tolerance.

BACKENDS = {"eager": None, "Inductor": "inductor", "ONNX Runtime": "ort"}


def count_payback_steps(result, name):
    """Return the steps after which a backend has won back its compile time, if it ever does."""
    if result.verdict(name) != "faster":
        return None
    first_call = result.value("first_call_s", candidate=name)
    eager_first_call = result.value("first_call_s", candidate="eager")
    compile_time = max(first_call - eager_first_call, 0)
    eager_time = result.time("eager")

    def steps_at(speedup):
        saving_per_step = eager_time - eager_time / speedup
        return compile_time / saving_per_step

    return result.speedup(name).map(steps_at)  # This carries the speed-up's interval along.


def compare_backends(device, precision, layers):
    """Check and time the backends on one model, for 15 seconds in all."""
    if device == "cuda" and not bb.machine().gpus:
        raise bb.Unavailable("no NVIDIA GPU")
    candidates = {
        name: bb.Isolated(
            make_step, backend=backend, device_name=device, layers=layers, precision=precision
        )
        for name, backend in BACKENDS.items()
    }
    tolerance = 0.4 if precision == "mixed" else None
    result = bb.compare(candidates, budget=15, tolerance=tolerance, processes=3)
    paybacks = {name: count_payback_steps(result, name) for name in BACKENDS}
    return result.with_columns(payback_steps=paybacks)


points = bb.grid(device=["cpu", "cuda"], precision=["float32"], layers=LAYERS)
points += bb.grid(device=["cuda"], precision=["mixed"], layers=LAYERS)
runs = bb.sweep(compare_backends, points, timeout=1800)

###############################################################################
# The answer
# ----------
#
# The answer is for the deepest model, in float32. A verdict is ``faster``, ``slower``, ``same``
# (within 1%) or ``inconclusive``, and ``in_words`` gives it with its figure and 95% confidence
# interval. ``page.finding`` shows the answer, and ``busy`` adds a warning if other programs
# disturbed the timing.


def judge(result):
    """Say in a few words whether any backend pays off, and which does so first."""
    compilers = [row for row in result.rows() if row["candidate"] != "eager"]
    verdicts = [row["verdict"] for row in compilers if row["status"] == "ok"]
    faster = [row for row in compilers if row["verdict"] == "faster"]
    if faster:
        first = min(faster, key=lambda row: row["payback_steps"])
        if first["payback_steps"] < 10:
            return f"Yes, almost at once with {first['candidate']}."
        steps = page.rounded(first["payback_steps"], digits=2)
        return f"Only after about {steps:,.0f} steps, with {first['candidate']}."
    if "inconclusive" in verdicts:
        return "Not clearly."
    if not verdicts:
        return "No compiler could run here."
    return "No." if len(verdicts) == len(compilers) else "Not with the one compiler that ran."


def answer(runs, layers):
    """Answer for the CPU with its figures, and then for the GPU."""
    cpu = runs.at(device="cpu", layers=layers)
    text = (
        f"{judge(cpu)} Against eager mode on the CPU, Inductor is "
        f"{cpu.in_words('Inductor')}, and ONNX Runtime is {cpu.in_words('ONNX Runtime')}."
    )
    try:
        gpu = runs.at(device="cuda", precision="float32", layers=layers)
    except bb.Unavailable:
        return f"{text} CUDA is unavailable here."
    return f"{text} And on the GPU? {judge(gpu)}"


chart = page.plot(
    runs, "speedup", group=["device", "precision", "layers"], label="speed-up over eager mode"
)
page.finding(answer(runs, max(LAYERS)), chart, busy=runs.busy)
page.show(runs.select("speedup", "verdict", "median_s", "first_call_s", "payback_steps", "error"))
page.download(runs, "llama_training.csv")

###############################################################################
# Why
# ---
#
# A compiler gains by fusing the small operators between the matrix multiplications, as
# ``plot_bottlenecks.py`` shows for one chain of them. The nearer eager mode already is to the
# floor, the less there is to gain.
#
# ``bb.ort_operators`` profiles the ``ort`` backend, and returns a DataFrame of its operators.
# ``mm`` and ``bmm`` are the matrix multiplications, and every other bar is time that more fusion
# could save.


def profile_onnxruntime():
    """Profile the deepest model's step on the CPU."""
    step = make_step("ort", "cpu", max(LAYERS), "float32")
    return bb.ort_operators(step)


operators = bb.isolate(profile_onnxruntime)
shares = operators.groupby("operator", as_index=False)["share"].sum()
left_in_pytorch = operators.query("engine == 'PyTorch'")["operator"].unique()
eager_time = runs.at(device="cpu", layers=max(LAYERS)).time("eager")
page.show(
    f"The floor is {floor / eager_time:.0%} of eager's step on the CPU. The operators that the ort "
    f"backend leaves to PyTorch are: {', '.join(left_in_pytorch) or 'none'}.",
    page.plot(shares.nlargest(10, "share"), "share", by="operator", label="share of ort's step"),
)

###############################################################################
# Limits
# ------
#
# The compile time is measured once, so the payback's interval reflects only the speed-up's. That
# comes from three processes for each backend, and so a gain of a few percent can stay inconclusive.
#
# Outside this study, Inductor keeps what it compiles on disk, so a second run warms up sooner. A
# new input shape can make either backend compile again. A real step also updates the weights, which
# adds the same time to every candidate.
#
# A small model spends more of its step outside the matrix multiplications than a large one does, so
# these ratios do not carry over.
#
# Try it yourself
# ---------------
#
# Set ``LAYERS`` to ``[1, 4]``, and see whether a deeper model pays back sooner. To measure your own
# model, build it with its batch and its loss in ``make_step``, and count its ``weights`` for the
# floor.
