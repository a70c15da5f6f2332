"""The ort backend against eager and Inductor, on a LLAMA training step."""

import os
import statistics
import tempfile
import time

import psutil
from _common import report, target

import benchbook as bb
from benchbook import page

BACKENDS = {"Inductor": "inductor", "ort": "ort", "eager": None}


def make_step(backend, hidden=256, layers=2, cache=None):
    if cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TMPDIR"] = tempfile.tempdir = cache
    import torch
    from transformers import LlamaConfig, LlamaModel

    torch.manual_seed(0)
    sizes = {"hidden_size": hidden, "intermediate_size": hidden * 688 // 256, "vocab_size": 1024}
    model = LlamaModel(
        LlamaConfig(**sizes, num_hidden_layers=layers, num_attention_heads=8, use_cache=False)
    )
    tokens, wanted = torch.randint(1024, (2, 256)), torch.randn(2, 256, hidden)

    def loss_of(tokens):
        return torch.nn.functional.mse_loss(model(tokens).last_hidden_state, wanted)

    forward = torch.compile(loss_of, backend=backend, fullgraph=True) if backend else loss_of

    def step():
        model.zero_grad()
        (loss := forward(tokens)).backward()
        return loss, [weight.grad for weight in model.parameters()]

    return step


def steps(hidden, budget, limit):
    candidates = {n: bb.Isolated(make_step, backend=b, hidden=hidden) for n, b in BACKENDS.items()}
    page.show(result := bb.compare(candidates, budget, processes=5))
    inductor, ort, eager = result.table.itertuples()
    interval = f"{1 / ort.speedup_high:.3f} to {1 / ort.speedup_low:.3f}"
    peaks = (ort.peak_memory_bytes, eager.peak_memory_bytes)
    rows = [
        target(
            f"step at hidden {hidden}, over Inductor's", 1 / ort.speedup, limit, detail=interval
        ),
        ratio(
            f"peak memory at hidden {hidden}, over eager's", *(p / 2**20 for p in peaks), 1.2, "MiB"
        ),
    ]
    if hidden == 256:
        colds = (ort.first_call_s, inductor.first_call_s)
        rows.append(ratio("cold first step, over Inductor's", *colds, 0.2))
    return rows


def ratio(what, ours, theirs, limit, unit="s"):
    return target(what, ours / theirs, limit, detail=f"{ours:.1f} against {theirs:.1f} {unit}")


def first_step(**point):
    step = make_step(**point)
    start = time.perf_counter()
    step()
    first = time.perf_counter()
    step()
    return {"first_s": first - start, "compile_s": 2 * first - start - time.perf_counter()}


def warm_cache():
    with tempfile.TemporaryDirectory() as cache:
        table = bb.sweep(first_step, bb.grid(backend=["ort", "inductor"], cache=[cache]) * 4).table
    warm = table[2:].groupby("backend")["first_s"].median()
    return ratio("warm first step, over Inductor's", warm["ort"], warm["inductor"], 1.5)


def depth():
    table = bb.sweep(first_step, bb.grid(backend=["ort"], layers=[20, 2])).table
    return ratio("compile time at 20 layers, over 2", *table["compile_s"], 10)


def resident():
    step, sizes = make_step("ort"), []
    for _ in range(200):
        step()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return {"late": statistics.median(sizes[180:]), "early": statistics.median(sizes[20:40])}


if __name__ == "__main__":
    (memory,) = bb.sweep(resident, bb.grid()).table.itertuples()
    flat = ratio("memory at steps 180-200, over 20-40", memory.late, memory.early, 1.02, "MiB")
    # PyTorch's matrix kernel, which Inductor calls, is quicker on Intel's CPUs than on AMD's.
    small, large = (1.3, 1.15) if "Intel" in bb.machine().cpu else (1.0, 1.0)
    report([*steps(256, 40, small), *steps(1024, 120, large), warm_cache(), depth(), flat])
