"""Each study's answer, for outcomes that this machine may never give. The times are made up."""

import ast
import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchbook as bb
from benchbook import page
from benchbook._core.records import CandidateRecord, ComparisonRecord, PointRecord, SweepRecord, now
from benchbook._models.generate.record import DecoderRecord, GenerationRecord, QualityRecord

STUDIES = sorted((Path(__file__).parents[2] / "examples").glob("*/plot_*.py"))
# A candidate's seconds in each round, where the baseline's are 1.
WIN, LOSS, TIE = 0.5, 2, 1
NO_VERDICT = [0.8, 0.9, 0.95, 1.05, 1.1, 1.2]


def functions_of(name):
    """A study's functions and literal constants, with nothing of it run."""
    (path,) = (path for path in STUDIES if path.stem == f"plot_{name}")
    namespace = {"bb": bb, "page": page, "np": np}
    for node in ast.parse(path.read_text()).body:
        names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        is_literal = isinstance(node, ast.Assign) and names == node.targets
        if isinstance(node, ast.FunctionDef):
            node.args.defaults = [
                ast.copy_location(ast.Constant(None), d) for d in node.args.defaults
            ]
        if is_literal or isinstance(node, ast.FunctionDef):
            exec(compile(ast.Module([node], []), path, "exec"), namespace)
    return namespace


def answer(name, *arguments):
    text = functions_of(name)["answer"](*arguments)
    assert not re.search(r"\bnan\b|None(?! of)|not measured|\.\.|  ", text), text
    return text


def comparison(outcomes, errors=None, mib=None):
    """Each outcome is seconds, the seconds of six rounds, or a status."""
    records = []
    for number, (name, outcome) in enumerate(outcomes.items()):
        if isinstance(outcome, str):
            error = 0.02 if outcome == "simulated" else None
            records.append(CandidateRecord(name, outcome, "a cause", error=error))
            continue
        rounds = np.broadcast_to(outcome, 6).reshape(1, 6, 1).astype(float).tolist()
        known = {"error": (errors or {}).get(name, 0.02), "first_call_s": 1 + 350 * bool(number)}
        known["peak_memory_bytes"] = mib and mib[number] * 2**20
        records.append(CandidateRecord(name, "ok", samples=rounds, **known))
    return bb.Comparison(ComparisonRecord(records, 1, bb.machine(), now()))


def sweep(*points):
    """Each point is its parameters, and its comparison or None for a missing device."""
    records = []
    for point, result in points:
        status = "ok" if result else "unavailable"
        record = result and result._record
        records.append(PointRecord(point, status, bb.machine(), now(), comparison=record))
    return bb.Sweep(SweepRecord(records))


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_study_that_times_candidates_says_if_the_machine_was_busy(study):
    about_noise = study.stem == "plot_why_timings_lie"
    says_it_itself = study.stem == "plot_export_funnel"
    calls = (node for node in ast.walk(ast.parse(study.read_text())) if isinstance(node, ast.Call))
    (finding,) = (call for call in calls if ast.unparse(call.func) == "page.finding")
    passes_busy = "busy" in [keyword.arg for keyword in finding.keywords]
    assert passes_busy == (not about_noise and not says_it_itself)


@pytest.mark.parametrize(
    ("alarms", "lead"),
    [
        ((9, 3, 1), "Because the machine's speed drifts between"),
        ((1, 0, 2), "Because of drift and noise, though this run does not show"),
        ((1, 2, 0), "Because of drift and noise, though this run does not show"),
        ((0, 0, 0), "They lie when the machine's speed drifts, and in this run it held steady."),
    ],
)
def test_why_timings_lie(alarms, lead):
    counts = dict(zip(["timeit", "torch.utils.benchmark", "benchbook"], alarms, strict=True))
    text = answer("why_timings_lie", counts, dict(zip(counts, [25, 26, 27], strict=True)), 30)
    assert text.startswith(lead)
    assert [int(count) for count in re.findall(r"\d+", text)] == [30, *alarms, 25, 26, 27]


@pytest.mark.parametrize(
    ("cached", "layer_s", "words"),
    [
        (WIN, 1000, "No. Against recomputing, caching is 2.00× faster. It saves 500 ms of a"),
        (WIN, 1, "Yes. "),
        (LOSS, 10, "No. Against recomputing, caching is 2.00× slower"),
        (TIE, 10, "No. Against recomputing, caching is as fast, within 1%"),
        (NO_VERDICT, 1, "This run cannot tell. "),
        ("failed", 1, "This run cannot tell. "),
        (NO_VERDICT, 1000, "No. Against recomputing, caching is not clearly faster or slower"),
    ],
)
def test_position_ids(cached, layer_s, words):
    positions = comparison({"recompute": 1, "cached": cached})
    text = answer("position_ids", positions, comparison({"encoder layer": layer_s}))
    assert text.startswith(words)


@pytest.mark.parametrize(
    ("pytorch", "gpu", "peak", "words"),
    [
        (WIN, None, 400, ["About 50% of", '200 GFLOP/s, by "PyTorch". Nothing was timed on CUDA']),
        (TIE, None, 50, ["All of the peak", "not clearly ahead of 1 of the others"]),
        (LOSS, "unavailable", 400, ['by "NumPy". Nothing was timed on CUDA']),
        (NO_VERDICT, 0.01, 400, ["On CUDA, with transfers, the best rate is 10,000 GFLOP/s."]),
        (WIN, 4, 400, ["the best rate is 25 GFLOP/s."]),  # Never the CPU's baseline.
    ],
)
def test_matmul(pytorch, gpu, peak, words):
    cuda = gpu and comparison({"NumPy on the CPU": 1, "PyTorch, CUDA": gpu})
    runs = sweep(
        ({"setting": "CPU"}, comparison({"NumPy": 1, "PyTorch": pytorch})),
        ({"setting": "CUDA, with transfers"}, cuda),
        ({"setting": "CUDA, no transfers"}, None),
    )
    text = answer("matmul", runs.with_rate("gflop_per_s", 100), peak)
    assert all(part in text for part in words), text


@pytest.mark.parametrize(
    ("cpu", "npu", "lead", "ending"),
    [
        (WIN, "simulated", "On this CPU, it gains speed", "no time, and a worst error of 2.00%."),
        (LOSS, WIN, "On this CPU, it loses both", "faster, and its worst value is off by 2.00%."),
        (TIE, LOSS, "On this CPU, it loses precision and gains no", "off by 2.00%."),
        (NO_VERDICT, "unavailable", "On this CPU, it loses precision and shows no", "able here."),
        ("mismatch", "failed", "On this CPU, it gives no usable result.", "not timed (failed)."),
    ],
)
def test_matmul_npu(cpu, npu, lead, ending):
    text = answer("matmul_npu", comparison({"CPU, float32": 1, "CPU, QDQ": cpu, "NPU, QDQ": npu}))
    assert text.startswith(lead)
    assert text.endswith(ending)


@pytest.mark.parametrize(
    ("ort", "int8", "lead", "detail"),
    [
        (WIN, 0.25, "Use ort-int8 for M.", "ort-int8 is 2.00× faster, with an error of 2.0%"),
        (WIN, 0.499, "Use ort for M.", "ort in float32 is 2.00× faster, and no"),
        (WIN, [0.4, 0.4, 0.45, 0.45, 0.5, 0.6], "Use ort for M.", "no lossy engine that ran"),
        (TIE, LOSS, "Use eager or ort for M.", "no engine is surely faster than eager."),
        (NO_VERDICT, "unavailable", "Use ort or eager for M.", "float32 is not clearly faster"),
        ("unavailable", WIN, "Use ort-int8 for M.", "against the best in float32 (eager),"),
    ],
)
def test_engines(ort, int8, lead, detail):
    result = comparison({"eager": 1, "ort": ort, "ort-int8": int8})
    precisions = {"eager": "float32", "ort": "float32", "ort-int8": "int8"}
    text = answer("engines", {"M": result}, precisions)
    assert text.startswith(lead)
    assert detail in text


@pytest.mark.parametrize(
    ("outcome", "kept", "lacks_vnni", "lead"),
    [
        (
            WIN,
            (1, 0.54),
            True,
            "The more faithful int8 model is faster and keeps every nearest neighbour.",
        ),
        (
            LOSS,
            (0.9, 0.54),
            True,
            "The more faithful int8 model is slower and changes some neighbours.",
        ),
        (TIE, (1, 1), False, "The more faithful int8 model is no faster and keeps"),
        (NO_VERDICT, (1, 1), False, "The more faithful int8 model shows no clear gain and"),
        (
            "mismatch",
            (0.1, 0.2),
            False,
            "The more faithful int8 model shows no clear gain and changes",
        ),
    ],
)
def test_int8(outcome, kept, lacks_vnni, lead):
    names = ["int8 per channel", "int8 per tensor"]
    result = comparison({"float32": 1} | dict.fromkeys(names, outcome))
    result = result.with_columns(same_neighbour_share=dict(zip(names, kept, strict=True)))
    text = answer("int8", result, 100, lacks_vnni)
    assert text.startswith(lead)
    assert all(f"keeps {100 * share:.0f} of 100" in text for share in kept)
    assert ("no VNNI" in text) == lacks_vnni


@pytest.mark.parametrize(
    ("worst", "outcome", "lead", "speed"),
    [
        (9, WIN, "Most of all c, and then e.", "2.00× faster"),
        (1.1, LOSS, "No layer stands out, but c comes first.", "2.00× slower"),
        (9, TIE, "Most of all", "as fast"),
        (9, NO_VERDICT, "Most of all", "not clearly faster or slower"),
    ],
)
def test_int8_rescue(worst, outcome, lead, speed):
    sensitivities = dict.fromkeys("abcdef", 1) | {"c": worst, "e": 1.05}
    outcomes = {"float32": 1, "0 MatMuls in float": 0.4, "2 MatMuls in float": outcome}
    text = answer("int8_rescue", sensitivities, comparison(outcomes, {"0 MatMuls in float": 0.1}))
    assert text.startswith(lead)
    assert "from 10.0% to 2.0%" in text
    assert f"that model is {speed}" in text


@pytest.mark.parametrize(
    ("int4", "positions", "words"),
    [
        (WIN, 500, "ort-int4 is 2.00× faster, and it chooses float32's token 80% of the time."),
        (LOSS, 500, "ort-int4 is 2.00× slower, and"),
        (TIE, 500, "ort-int4 is as fast"),
        (NO_VERDICT, 20, "and the text is too short to judge its quality."),
        ("unavailable", 500, "ort-int4 is unavailable here."),
    ],
)
def test_llama_generation(int4, positions, words):
    timing = comparison({"eager": 4, "ort": 1, "ort-int4": int4})._record
    for number, each in enumerate(timing.candidates):  # A pass is a prefill and one token.
        passes = [[2 * turn for turn in process] for process in each.samples]
        timing.candidates[number] = dataclasses.replace(each, samples=passes, mix=2)
    decoders = {}
    for each in timing.candidates:
        lossy = each.name == "ort-int4"
        quality = QualityRecord(int(positions * (0.8 if lossy else 1)), positions, 0.1, 20)
        if each.samples:
            decoders[each.name] = DecoderRecord(lossy, quality, "", [100], True)
    result = bb.Generation(GenerationRecord(timing, [8], 1, decoders, "", 31, 1e9, 1))
    text = answer("llama_generation", result)
    assert text.startswith("About 1 tokens a second in float32")
    assert words in text
    if positions == 20:
        assert "less perplexity" not in result.summary()


@pytest.mark.parametrize(
    ("inductor", "ort", "gpu", "lead", "ending"),
    [
        (WIN, LOSS, None, "Only after about 700 steps, with Inductor. ", "unavailable here."),
        (LOSS, TIE, WIN, "No. ", "And on the GPU? Only after about 700 steps, with Inductor."),
        (NO_VERDICT, LOSS, LOSS, "Not clearly. ", "And on the GPU? No."),
        ("unavailable", LOSS, None, "Not with the one compiler that ran. ", "here."),
        ("unavailable", "unavailable", None, "No compiler could run here. ", "here."),
    ],
)
def test_llama_training(inductor, ort, gpu, lead, ending):
    count_steps = functions_of("llama_training")["count_payback_steps"]

    def with_paybacks(*outcomes):
        names = ["eager", "Inductor", "ONNX Runtime"]
        result = comparison(dict(zip(names, [1, *outcomes], strict=True)))
        return result.with_columns(payback_steps={n: count_steps(result, n) for n in names})

    point = {"precision": "float32", "layers": 2}
    runs = sweep(
        (point | {"device": "cpu"}, with_paybacks(inductor, ort)),
        (point | {"device": "cuda"}, gpu and with_paybacks(gpu, 3)),
    )
    text = answer("llama_training", runs, 2)
    assert text.startswith(lead)
    assert text.endswith(ending)


@pytest.mark.parametrize(
    ("longest", "by_length", "singly", "lead"),
    [
        (0.8, WIN, 0.7, "Sort by length. Padding to the limit wastes 70% of the tokens"),
        (0.8, WIN, 0.499, "Sort by length."),
        (0.8, WIN, 0.25, "On this CPU, encode the texts one at a time."),
        (WIN, WIN, 0.7, "Pad each batch to its longest text."),
        (TIE, NO_VERDICT, LOSS, "No plan is surely faster than padding to the limit."),
        (TIE, LOSS, LOSS, "No plan is surely faster than padding to the limit."),
    ],
)
def test_padding(longest, by_length, singly, lead):
    outcomes = {"padded to the limit": 1, "padded to the longest": longest, "in buckets": 1}
    outcomes |= {"sorted by length": by_length, "one at a time": singly}
    text = answer("padding", comparison(outcomes).with_columns(padding_share=0.7))
    assert text.startswith(lead)
    assert ('Against sorting, "one at a time" is 2.00× faster.' in text) == (singly == 0.25)


@pytest.mark.parametrize(
    ("p99s", "lead"),
    [
        ((0.5, 0.2), "Use many. Within a p99 latency of 1.00 s, the highest rate met is 20 "),
        ((0.5, None), "Use one. "),
        ((0.5, 0.52), "At this latency limit, one and many tie. "),
        ((0.95, 3), "None of them, at this latency limit. No layout is surely within"),
    ],
)
def test_threads(p99s, lead):
    points = []
    for name, p99 in zip(["one", "many"], p99s, strict=True):
        figures = {"p99_s": p99, "p99_low_s": p99 and 0.9 * p99, "p99_high_s": p99 and 1.1 * p99}
        point = {"requests_per_s": 20, "candidate": name}
        points.append(
            PointRecord(point, "ok", bb.machine(), now(), figures=figures | {"limit_s": 1})
        )
    text = answer("threads", comparison({"one": 1, "many": WIN}), bb.Latencies(SweepRecord(points)))
    assert text.startswith(lead)
    assert text.endswith("The most capacity comes from many.")


@pytest.mark.parametrize(
    ("stops", "words"),
    [
        ([None, None], "All 2 of them."),
        (
            ["x", None, "y", "y"],
            "1 of 4 compile for the CPU. The rest stop here: 2 at y; 1 at x. "
            'The most common reason, for 2 of them, is "no y".',
        ),
        (["x"], "0 of 1 "),
    ],
)
def test_export_funnel(stops, words):
    report = pd.DataFrame({"stopped_at": stops, "message": [f"no {stop}" for stop in stops]})
    assert answer("export_funnel", report, "the CPU").startswith(words)


@pytest.mark.parametrize("busy", [False, True])
def test_the_funnels_gains_count_only_sure_verdicts_and_say_if_the_machine_was_busy(busy):
    verdicts = ["faster", "faster", "slower", "same", "inconclusive", None]
    report = pd.DataFrame({"verdict": verdicts, "busy": [*[False] * 4, busy, None]})
    text = functions_of("export_funnel")["describe_gains"](report)
    assert (
        "Of 5 models, ONNX Runtime is surely faster than PyTorch on 2, and surely slower on 1."
        in text
    )
    assert ("busy" in text) == busy


@pytest.mark.parametrize(("capability", "half"), [((7, 5), "float16"), ((8, 6), "bfloat16")])
def test_the_llama_step_mixes_in_a_precision_that_the_card_has(monkeypatch, capability, half):
    import torch

    study = functions_of("llama_training")
    study |= {"QUICK": True, "CPU_SIZE": study["SIZES"]["tiny"]}
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert study["choose_half_precision"]("cuda") == getattr(torch, half)
    exact, mixed = (study["make_step"](None, "cpu", 1, p)() for p in ("float32", "mixed"))
    for name in list(exact)[1:]:  # Every gradient survives, up to the loss's scale.
        assert torch.cosine_similarity(exact[name].ravel(), mixed[name].ravel(), 0, 1e-20) > 0.99


@pytest.mark.parametrize(
    ("times", "regimes"),
    [
        ([10, 19, 500, 20_000], ["overhead", "overhead", "compute", "memory"]),
        ([10, 150, 500, 20_000], ["overhead", "compute", "compute", "memory"]),
        ([10, 150, 1500, 20_000], ["overhead", "memory", "memory", "memory"]),
        ([10, 11, 12, 5000], ["overhead", "overhead", "overhead", "compute"]),
    ],
)
def test_the_regimes_follow_from_the_overhead_and_the_memorys_floor(times, regimes):
    times = dict(zip([1, 100, 1000, 10_000], times, strict=True))
    assert list(functions_of("bottlenecks")["find_regimes"](times, 1).values()) == regimes


@pytest.mark.parametrize(
    ("fused", "words"),
    [(WIN, "is 2.00× faster on the largest"), ("unavailable", "is unavailable here on the")],
)
def test_bottlenecks(fused, words):
    runs = sweep(
        ({"device": "cpu", "size": 1}, comparison({"e": 1, "Inductor": 4, "ONNX Runtime": WIN})),
        ({"device": "cpu", "size": 1000}, comparison({"e": 1, "Inductor": fused})),
        ({"device": "cuda", "size": 1000}, None),
    )
    text = answer("bottlenecks", runs, {1: "overhead", 10: "memory", 1000: "memory"}, 10)
    assert "overhead at first, then memory from 10 values." in text
    assert words in text
    assert text.endswith("it is 4.00× slower, and ONNX Runtime is 2.00× faster.")


@pytest.mark.parametrize(
    ("strided", "last", "converting", "lead", "ending"),
    [
        (LOSS, WIN, WIN, "Yes.", "even for one layer."),
        (NO_VERDICT, WIN, LOSS, "This run cannot tell.", "a whole model, just once."),
        (TIE, NO_VERDICT, LOSS, "Not in the way", "no sure reason to leave NCHW."),
    ],
)
def test_memory_layout(strided, last, converting, lead, ending):
    sums = comparison({"contiguous": 1, "stride 16": strided})
    layers = comparison({"NCHW": 1, "channels-last": last, "channels-last, converting": converting})
    text = answer("memory_layout", sums, layers)
    assert text.startswith(lead)
    assert text.endswith(ending)


@pytest.mark.parametrize(
    ("fused", "fused_mib", "gpu", "lead", "ending"),
    [
        (WIN, 100, None, "It saves time and memory. ", "CUDA is unavailable here."),
        (NO_VERDICT, 100, WIN, "It saves memory. ", "the longest text is 2.00× faster."),
        (WIN, 990, None, "It saves time. ", "here."),
        (LOSS, 990, None, "It shows no sure saving here. ", "here."),
        ("mismatch", 0, None, "This run cannot tell. ", "the output check failed."),
    ],
)
def test_attention(fused, fused_mib, gpu, lead, ending):
    outcomes = {"written out": 1, "fused": fused}
    runs = sweep(
        ({"device": "cpu", "length": 8}, comparison({"written out": 1, "fused": TIE})),
        ({"device": "cpu", "length": 64}, comparison(outcomes, mib=[1000, fused_mib])),
        ({"device": "cuda", "length": 64}, gpu and comparison({"written out": 1, "fused": gpu})),
    )
    text = answer("attention", runs, [8, 64])
    assert text.startswith(lead)
    assert text.endswith(ending)


@pytest.mark.parametrize(
    ("cached", "words"),
    [
        (
            0.25,
            [
                "saves most of",
                "with it is 4.00× faster",
                "a cached prefix is 2.00× faster, and keeping it takes 3.00 MiB",
            ],
        ),
        (0.8, ["saves part of", "with it is 1.25× faster"]),
        (NO_VERDICT, ["no sure saving"]),
        ("mismatch", ["no sure saving", "the output check failed"]),
    ],
)
def test_kv_cache(cached, words):
    result = comparison({"no cache": 1, "KV cache": cached, "cached prefix": 0.125})
    text = answer("kv_cache", result, 3 * 2**20)
    assert all(part in text for part in words), text


@pytest.mark.parametrize(
    ("copying", "inventing", "lead"),
    [
        (WIN, TIE, "Yes, when copying. "),
        (WIN, WIN, "Yes, when copying and when inventing. "),
        (LOSS, TIE, "No. "),
        (NO_VERDICT, LOSS, "Not clearly. "),
        ("mismatch", LOSS, "Not clearly. "),
    ],
)
def test_speculative_decoding(copying, inventing, lead):
    results = {
        task: comparison({"alone": 1, "draft model": LOSS, "prompt lookup": lookup})
        for task, lookup in {"copying": copying, "inventing": inventing}.items()
    }
    assert answer("speculative_decoding", results).startswith(lead)


@pytest.mark.parametrize("seed", range(5))
def test_guesses_of_any_quality_leave_the_text_as_it_was_and_each_kept_one_saves_a_step(seed):
    study = functions_of("speculative_decoding")
    study["NEW_TOKENS"] = 30
    random = np.random.default_rng(seed)
    text = random.integers(0, 3, 100).tolist()

    class Target:
        def choose(self, token_ids, count):
            ends = range(len(token_ids) - count + 1, len(token_ids) + 1)
            return [text[end] if token_ids[:end] == text[:end] else -1 for end in ends]

    def always_right(token_ids, count):
        return text[len(token_ids) :][:count]

    for guess in (study["guess_nothing"], study["guess_by_lookup"], always_right):
        written, guesses_by_step = study["write"](Target(), guess, text[:20])
        assert written == text[20:50]
    assert guesses_by_step == [4] * 6
    assert study["predict"](guesses_by_step, 0.25) == (1, 2.5)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ([1, 0.3, 0.25], "A batch of 4 in float32. In float32, that is 3.33× faster than single"),
        ([1, 0.4, 0.25], "A batch of 16 or more in float32. "),
        ([1, 0.9, 2], "A batch of 1 in float32. In float32, no batch surely gains enough"),
        ([1, [0.3, 0.4, 0.5, 0.5, 0.6, 1.2], 2], "A batch of 1 in float32. "),
        ([1, 0.5, "mismatch"], "A batch of 4 in float32. "),
    ],
)
def test_batching(times, words):
    sizes = {f"batch of {size}": size for size in (1, 4, 16)}
    result = comparison(dict(zip(sizes, times, strict=True)))
    result = result.with_columns(batch_size=sizes, latency_s=sizes)
    runs = sweep(({"variant": "float32"}, result), ({"variant": "float32 on CUDA"}, None))
    assert answer("batching", runs).startswith(words)


@pytest.mark.parametrize(
    ("share", "lead"),
    [
        (0.7, "It is mostly the model."),
        (0.5, "It is both, about evenly."),
        (0.2, "It is mostly what comes before."),
    ],
)
def test_preprocessing(share, lead):
    outcomes = {"as it was": 1, "int8 model": "mismatch", "draft decoding": WIN, "both": 0.25}
    text = answer("preprocessing", comparison(outcomes), share)
    assert text.startswith(f"{lead} The model takes {share:.0%} of a request.")
    assert text.endswith("with both it is 4.00× faster.")


@pytest.mark.parametrize(
    ("cold", "warm", "ending"),
    [
        (6, WIN, "6.00× slower, but it catches up after 10 requests."),
        (6, LOSS, "and it never catches up."),
        (6, NO_VERDICT, "does not show that it ever catches up."),
        (TIE, WIN, "as fast, within 1%."),
        ("unavailable", "unavailable", "unavailable here."),
    ],
)
def test_cold_start(cold, warm, ending):
    text = answer("cold_start", comparison({"a": 1, "b": cold}), comparison({"a": 1, "b": warm}))
    assert text.startswith("About 1.00 s, with a. The start of b is ")
    assert text.endswith(ending)
