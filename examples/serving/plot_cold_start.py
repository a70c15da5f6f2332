"""
How long until the first answer?
================================

Most benchmarks warm a model up, and then time it. A command-line tool, a test suite or a serverless
function never gets that far. It starts a process, imports a library, loads the model and answers a
few requests. That is a cold start, and a warm benchmark does not measure it.

This study times a cold start in PyTorch, ONNX Runtime and OpenVINO, and says where the time goes.
Then it counts the requests after which an engine that starts late but runs fast would catch up.
"""

###############################################################################
# The engines
# -----------
#
# The model is all-MiniLM-L6-v2, a sentence encoder by sentence-transformers. PyTorch loads it
# through Transformers, and the other two read Xenova's ONNX export. All compute in float32, on
# every core: benchbook's processes tell PyTorch and ONNX Runtime so, and OpenVINO is told below.
#
# Each engine has one function that imports it, and one that loads the model and returns a call that
# answers a request. A request is a paragraph's worth of tokens.

import importlib.util
import statistics
import sys
import time
from functools import partial

import numpy as np

import benchbook as bb
from benchbook import page

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
checkpoint = bb.hub_file(MODEL, "config.json").parent  # With no network, the study ends here.
bb.hub_file(MODEL, "model.safetensors")
onnx_path = bb.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

TOKENS = 128
input_ids = np.random.default_rng(0).integers(1000, 10000, (1, TOKENS))
INPUTS = {
    "input_ids": input_ids,
    "attention_mask": np.ones_like(input_ids),
    "token_type_ids": np.zeros_like(input_ids),
}
THREADS = bb.machine().cores
# A function that used ``page`` would make every fresh process import it, and so slow its start.
QUICK = page.quick()


def import_onnxruntime():
    """Import ONNX Runtime."""
    import onnxruntime

    return onnxruntime


def load_onnxruntime(onnxruntime):
    """Load the model, and optimize its graph."""
    session = onnxruntime.InferenceSession(onnx_path, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, INPUTS)[0].mean(axis=1)


def import_openvino():
    """Import OpenVINO without its converter, which would send telemetry."""
    if importlib.util.find_spec("openvino") is None:
        raise bb.Unavailable("OpenVINO is missing; benchbook's 'openvino' extra brings it")
    sys.modules["openvino.tools.ovc"] = None  # This blocks that import.
    import openvino

    return openvino


def load_openvino(openvino):
    """Compile the model for this CPU, with the same threads and precision as the others."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
    }
    model = openvino.Core().compile_model(onnx_path, "CPU", settings)
    return lambda: model(INPUTS)[0].mean(axis=1)


def import_pytorch():
    """Import the model's class, which imports PyTorch too."""
    if QUICK:
        raise bb.Unavailable("a quick build does not wait for PyTorch to start so many times")
    from transformers import BertModel

    return BertModel


def load_pytorch(model_class):
    """Load the checkpoint from its folder, so that nothing asks the network."""
    import torch

    torch.set_grad_enabled(False)
    model = model_class.from_pretrained(checkpoint)
    tensors = {name: torch.from_numpy(values) for name, values in INPUTS.items()}
    return lambda: model(**tensors).last_hidden_state.mean(dim=1).numpy()


ENGINES = {
    "ONNX Runtime": (import_onnxruntime, load_onnxruntime),
    "OpenVINO": (import_openvino, load_openvino),
    "PyTorch with Transformers": (import_pytorch, load_pytorch),
}


def start(engine):
    """Import an engine and load the model, and return the call that answers a request."""
    import_library, load = ENGINES[engine]
    return load(import_library())


###############################################################################
# Once it is warm
# ---------------
#
# First we time the engines in the usual way. ``bb.Isolated`` builds each in a process of its own.
# ``bb.compare`` checks that their embeddings agree, and then times them in alternating rounds, for
# a ``budget`` in seconds, and in several fresh ``processes`` each.

candidates = {engine: bb.Isolated(start, engine=engine) for engine in ENGINES}
warm = bb.compare(candidates, budget=6, processes=3)
page.show(warm.select("median_s", "speedup", "error"))

###############################################################################
# What to expect
# --------------
#
# A cold start should take the sum of four parts. ``bb.isolate`` calls a function in a fresh
# process, so with a function that only needs NumPy, it shows what a process costs. We time the
# other three parts inside such a process, and take the median of a few tries.

TRIES = 1 if QUICK else 3


def time_empty_process():
    """Return the seconds to start a process and hear back from it."""
    started = time.perf_counter()
    bb.isolate(lambda: np.zeros(1))
    return time.perf_counter() - started


def time_parts(engine):
    """Return the seconds of each part of a start, in a process that has not started it yet."""
    import_library, load = ENGINES[engine]
    started = time.perf_counter()
    library = import_library()
    imported = time.perf_counter()
    call = load(library)
    loaded = time.perf_counter()
    call()
    answered = time.perf_counter()
    return {
        "import": imported - started,
        "load": loaded - imported,
        "first call": answered - loaded,
    }


process_time = statistics.median(time_empty_process() for _ in range(TRIES))
parts = []
predicted = {}
for row in warm.rows(status="ok"):
    engine = row["candidate"]
    tries = [bb.isolate(time_parts, engine=engine) for _ in range(TRIES)]
    medians = {"process": process_time}
    for part in tries[0]:
        medians[part] = statistics.median(times[part] for times in tries)
    predicted[engine] = sum(medians.values())
    parts += [{"engine": engine, "part": part, "time_s": medians[part]} for part in medians]

page.show(page.plot(parts, "time_s", by="part", group="engine"))

###############################################################################
# The measurement
# ---------------
#
# Now every timed call is a whole fresh process, which returns its first answer. So those answers
# are checked too, and each round has a new process for every engine.


def first_answer(engine):
    """Start an engine, and answer one request."""
    call = start(engine)
    return call()


candidates = {engine: partial(bb.isolate, first_answer, engine=engine) for engine in ENGINES}
cold = bb.compare(candidates, budget=30)
cold = cold.with_columns(predicted_s=predicted)

###############################################################################
# The answer
# ----------
#
# The quickest starter has a lead, and a rival that is faster once it is warm wins a little of that
# back with each request. Dividing the lead by the saving per request gives the number of requests
# at which they draw level. A rival that is not surely faster has no such number.
#
# ``in_words`` gives a speed-up with its 95% confidence interval. ``page.finding`` shows the answer,
# and ``busy`` adds a warning if other programs disturbed the timing.


def describe_race(cold, warm, quickest, rival):
    """Say how much later a rival starts, and after how many requests it catches up, if ever."""
    opening = f"The start of {rival} is {cold.in_words(rival, over=quickest)}"
    if cold.verdict(rival, over=quickest) != "slower":
        return f"{opening}."
    verdict = warm.verdict(rival, over=quickest)
    if verdict == "slower":
        return f"{opening}, and it never catches up."
    if verdict != "faster":
        return f"{opening}, and this run does not show that it ever catches up."
    lead = cold.time(rival) - cold.time(quickest)

    def requests_at(speedup):
        saving_per_request = warm.time(quickest) * (1 - 1 / speedup)
        return page.rounded(lead / saving_per_request, digits=2)

    requests = warm.speedup(rival, over=quickest).map(requests_at)  # It keeps the interval.
    return f"{opening}, but it catches up after {requests} requests."


def answer(cold, warm):
    """Give the quickest start, and then each rival's race against it."""
    quickest = cold.leaders()[0]
    sentences = [f"About {page.duration(cold.time(quickest))}, with {quickest}."]
    for row in cold.rows():
        if row["candidate"] != quickest:
            sentences.append(describe_race(cold, warm, quickest, row["candidate"]))
    return " ".join(sentences)


chart = cold.plot(predicted="predicted_s", label="time to the first answer")
page.finding(answer(cold, warm), chart, busy=cold.busy or warm.busy)
page.show(cold.select("median_s", "predicted_s", "speedup", "error", "rounds"))
page.download({"cold": cold, "warm": warm, "parts": parts}, "cold_start.csv")

###############################################################################
# Why, and limits
# ---------------
#
# An import's time grows with the Python code that it runs. Transformers and PyTorch have thousands
# of modules, while the other two are thin wrappers around a compiled library. Loading differs too.
# Transformers maps the file of weights into memory, and the first call reads it. The other two
# rewrite the graph and rearrange the weights as they load, which is part of why they can be faster
# later: ``plot_engines.py`` compares them when warm.
#
# The parts and the whole are timed in different processes, so they differ by the machine's drift.
# The whole also includes handing the answer back and stopping the process.
#
# These starts find every file in the operating system's cache. A new container also has to download
# its libraries and read them from a disk, so its start is longer still. There is no tokenizer here.
# The interval of the number of requests leaves out the uncertainty of the starts.
#
# Every engine loads from scratch. OpenVINO can keep its compiled model, if it is given a
# ``CACHE_DIR``, and ONNX Runtime can save its optimized graph. Try those if the load is what takes
# your time.
#
# Try it yourself
# ---------------
#
# Set ``TOKENS`` to 8 or to 512: the starts should hardly change, but the race can. On a CPU with
# bfloat16, give OpenVINO the hint ``"bf16"``, and both comparisons a ``tolerance`` of 0.2.
