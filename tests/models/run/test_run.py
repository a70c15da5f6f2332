"""``benchbook run`` on ONNX files."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.engines import BUILT_IN
from benchbook._models.engines.sample_workload import workload
from benchbook._models.inference import Inference
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.prepare import prepare
from benchbook._models.run.gate import doubts, slower
from benchbook._models.variants import variant_for
from benchbook._models.workspace import temporary_workspace

QUICK = ("--budget", "0.02", "--processes", "1")


def test_with_no_flags_it_says_what_it_chose_and_writes_nothing(dense):
    (dense.parent / "torch.py").write_text("open('imported', 'w')")
    arguments = [sys.executable, "-B", "-m", "benchbook", "run", "net.onnx", "--budget", "0.3"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    out = subprocess.check_output(arguments, cwd=dense.parent, env=environment)
    for said in ("Engines: ort", "x 1×64 float32 (batch=1)", "generated inputs only", "p99"):
        assert said in " ".join(out.decode().split())
    assert sorted(os.listdir(dense.parent)) == ["net.onnx", "torch.py"]


def test_lossy_engines_show_size_speed_and_error_against_a_tolerance(dense, rows):
    plain, int8, fp16 = rows(dense, "--engines", "ort,ort-int8,ort-fp16")
    assert int8["size_bytes"] < fp16["size_bytes"] < plain["size_bytes"]
    assert 0 == plain["error"] < fp16["error"] < int8["error"] < 0.1
    assert int8["speedup_low"] <= int8["speedup"] <= int8["speedup_high"]
    _, strict = rows(dense, "--engines", "ort,ort-int8", "--tolerance", 1e-5, status=1)
    assert (strict["status"], strict["speedup"]) == ("mismatch", None)
    assert (strict["error"], strict["size_bytes"]) == (int8["error"], int8["size_bytes"])
    assert os.listdir(dense.parent) == ["net.onnx"]


@pytest.mark.usefixtures("steps_in_process")
def test_converting_takes_weights_from_constants_and_stores_no_computed_mask(write_model, rows):
    model = write_model(
        """(float[1, 1, 200, 200] x) => (float[1, 1, 200, 200] y) <int64[2] s = {200, 200}> {
            w = Constant<value = float[1, 1, 1, 1] {2}>() mask = ConstantOfShape(s)
            c = Conv(x, w) y = Add(c, mask)
        }"""
    )
    assert all(row["size_bytes"] < 9000 for row in rows(model, "--engines", "ort-int8,ort-fp16"))


@pytest.mark.usefixtures("steps_in_process")
def test_calibration_never_sees_the_samples_that_are_checked(dense, rows, tmp_path):
    x = np.random.default_rng(1).standard_normal((40, 1, 64))
    flags = ("--engines", "ort,ort-int8", "--inputs", tmp_path / "x.npz", "--calibrate")
    np.savez(tmp_path / "x.npz", x=x)
    assert rows(dense, *flags)[1]["error"] < 0.1
    x[2] *= 10  # A checked sample, far outside the range of those calibrated on.
    np.savez(tmp_path / "x.npz", x=x)
    assert "in sample 2, output 'y'" in rows(dense, *flags, status=1)[1]["message"]


@pytest.mark.usefixtures("steps_in_process")
def test_sizes_and_threads_are_swept_and_saved_with_a_page(dense, rows, tmp_path):
    renamed = dense.rename(dense.with_name("<b>.onnx"))
    flags = ("--dim", "batch=1", "--dim", "batch=4", "--threads", 1, "--threads", 2)
    table = rows(renamed, *flags, "-o", tmp_path / "run.json", "--html", tmp_path / "page.html")
    assert [(row["batch"], row["threads"]) for row in table] == [(1, 1), (1, 2), (4, 1), (4, 2)]
    assert bb.load(tmp_path / "run.json").table["median_s"].tolist() == [
        r["median_s"] for r in table
    ]
    page = (tmp_path / "page.html").read_text()
    assert all(part in page for part in ("data:image/png", "Where the time goes", "&lt;b&gt;.onnx"))
    assert "Gemm" in page or "MatMul" in page


@pytest.mark.usefixtures("steps_in_process")
def test_accelerators_report_what_is_left_on_the_cpu(write_model, rows):
    model = write_model("(float[n, 8] x) => (float[n, 8] y) { r = Relu(x) y = Sinh(r) }")
    cuda, _, npu = rows(model, "--engines", "ort-cuda,ort,ort-qnn")
    assert cuda["status"] == ("ok" if bb.machine().gpus else "unavailable")
    assert npu["placement"] == "1 on qnn, 1 on cpu (Sinh)"
    assert (npu["median_s"] is None) == (npu["status"] == "simulated")


@pytest.mark.usefixtures("steps_in_process")
def test_the_npu_is_checked_on_the_samples_that_fit_its_sizes(dense, rows, tmp_path):
    for number, batch in enumerate([1, 2, 1]):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).random((batch, 64)))
    (row,) = rows(dense, "--engines", "ort-qnn", "--inputs", tmp_path)
    assert 0 < row["error"] < 0.05


def test_a_conversion_that_dies_is_one_row(dense, rows, in_workers):
    in_workers(
        "import os, sys\n"
        "sys.addaudithook(lambda e, a: e == 'open' and 'fp16.onnx' in str(a[0]) and os.abort())"
    )
    table = rows(dense, "--engines", "ort,ort-fp16,ort-int8", status=1)
    assert [row["status"] for row in table] == ["ok", "killed", "ok"]


@pytest.mark.usefixtures("steps_in_process")
def test_weights_behind_links_convert_as_in_the_hubs_cache(dense, rows, tmp_path):
    onnx.save(onnx.load(dense), dense, save_as_external_data=True, location="weights.data")
    (tmp_path / "snapshot").mkdir()
    for file in dense.parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert rows(tmp_path / "snapshot", "--engines", "ort-int8")[0]["error"] < 0.1


@pytest.mark.usefixtures("steps_in_process")
def test_an_accelerator_is_timed_where_there_is_one(dense, rows, device):
    (row,) = rows(dense, "--engines", "ort" if device == "cpu" else "ort-cuda")
    assert row["status"] == "ok"
    assert row["placement"].endswith(f"on {device}")


@pytest.mark.whole
def test_two_real_releases_are_timed_in_the_same_rounds(dense, command, environment, tmp_path):
    old = environment(
        "onnxruntime==1.22.0", "numpy==1.25.2" if sys.version_info < (3, 12) else "numpy"
    )
    flags = ("--python", old, "--python", sys.executable, "-o", tmp_path / "run.json")
    status, out, _ = command("run", dense, *QUICK, *flags, "--fail-slower", 900)
    assert status == 0
    assert f"onnxruntime 1.22.0 → {onnxruntime.__version__}" in " ".join(out.split())
    table = bb.load(tmp_path / "run.json").table
    assert table["candidate"][0] == "ort #1 (onnxruntime 1.22.0)"
    assert table["status"].tolist() == ["ok", "ok"]
    assert table["rounds"].nunique() == 1


def test_the_gate_trips_only_when_a_whole_interval_is_beyond_it():
    def tripped(*engines, interpreters=1):
        rows = [
            CandidateRecord(
                str(n),
                "ok",
                samples=[[[t] for t in times]],
                counterpart=str(n - n % interpreters) if interpreters > 1 else None,
            )
            for n, times in enumerate(engines)
        ]
        return len(slower(ComparisonRecord(rows, 1, bb.machine(), ""), 3))

    assert tripped([1] * 6, [1.031, *[1.2] * 5]) == 1
    assert tripped([1] * 6, [1.029, *[1.2] * 5]) == 0
    assert tripped([1] * 6, [1] * 6, [2] * 6, [2] * 6, interpreters=2) == 0
    assert tripped([1] * 6, [1] * 6, [0.5] * 6, [0.6] * 6, interpreters=2) == 1


def test_the_gate_trips_when_an_upgrade_loses_a_device():
    rows = [
        CandidateRecord("old", "ok", samples=[[[1]] * 6]),
        CandidateRecord("new", "unavailable", counterpart="old"),
    ]
    assert "new no longer runs" in slower(ComparisonRecord(rows, 1, bb.machine(), ""), 3)[0]


@pytest.mark.usefixtures("steps_in_process")
def test_a_gate_that_compared_nothing_fails(dense, command):
    if bb.machine().gpus:
        pytest.skip("needs a machine with no NVIDIA GPU")
    status, _, err = command("run", dense, *QUICK, "--engines", "ort,ort-cuda", "--fail-slower", 3)
    assert status == 1
    assert "ort-cuda was not compared" in err
    assert "compared nothing" in err


def test_the_gate_says_when_an_interval_spans_its_limit():
    times = {"old": [1] * 6, "new": [1.01, *[1.2] * 5]}
    rows = [CandidateRecord(name, "ok", samples=[[[t] for t in times[name]]]) for name in times]
    (said,) = doubts(ComparisonRecord(rows, 1, bb.machine(), ""), 3)
    assert said == "new takes 1.0% to 20.0% longer than old, which may be beyond the 3% allowed"


@pytest.mark.usefixtures("steps_in_process")
def test_with_no_budget_the_gate_settles_in_five_processes_or_more(dense, write_model, command):
    chain = " ".join(f"h{n + 1} = Tanh(h{n})" for n in range(500))
    graph = f"(float[64, 64] h0) => (float[64, 64] h500) {{ {chain} }}"
    slow = write_model(graph, "slow.onnx")
    status, out, err = command("run", dense, slow, "--engines", "ort", "--fail-slower", 3, "--json")
    assert (status, "beyond the 3% allowed" in err) == (1, True)
    assert json.loads(out)[1]["processes"] >= 5


@pytest.mark.usefixtures("steps_in_process")
@pytest.mark.parametrize(("flags", "same_within"), [((), 0.05), (("--fail-slower", 900), 0.01)])
def test_with_no_budget_only_a_gate_looks_closer_than_five_percent(
    dense, write_model, command, tmp_path, flags, same_within
):
    chain = " ".join(f"h{n + 1} = Tanh(h{n})" for n in range(50))
    slow = write_model(f"(float[64, 64] h0) => (float[64, 64] h50) {{ {chain} }}", "slow.onnx")
    saved = tmp_path / "run.json"
    command("run", dense, slow, "--engines", "ort", "--processes", 1, "-o", saved, *flags)
    assert json.loads(saved.read_text())["same_within"] == same_within


@pytest.mark.usefixtures("steps_in_process")
def test_a_tripped_gate_exits_1_with_the_cause(dense, command, tmp_path):
    slow = tmp_path / "python"
    tracer = "import sys, time; "
    tracer += "sys.setprofile(lambda f, *_: f.f_code.co_name == 'run' and time.sleep(0.002))"
    slow.write_text(
        f'#!/bin/sh\ncode=$2; shift 2\nexec {sys.executable} -c "{tracer}; $code" "$@"\n'
    )
    slow.chmod(0o755)
    pythons = ("--python", sys.executable, "--python", slow)
    status, _, err = command("run", dense, *QUICK, *pythons, "--fail-slower", 3)
    assert status == 1
    assert "beyond the 3% allowed" in err


@pytest.mark.usefixtures("steps_in_process")
def test_every_kind_of_value_is_fed_and_checked(write_model, rows):
    model = write_model(
        """(string[n] s, bool[2] b, float16[2] h, bfloat16[2] brain, uint8[?, 3] u, int64 k,
            seq(float[2]) items, optional(float[2]) maybe, map(string, float[]) m)
        => (string[n] s2, bool[2] b2, float16[2] h2, bfloat16[2] brain2, uint8[?, 3] u2, int64 k2,
            seq(float[2]) items2, bool has, float[1, 2] v) {
            s2 = Identity(s) b2 = Not(b) h2 = Neg(h) brain2 = Identity(brain) u2 = Identity(u)
            k2 = Div(k, k) items2 = SequenceErase(items) has = OptionalHasElement(maybe)
            v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["the", "model"]>(m)
        }"""
    )
    assert rows(model)[0]["status"] == "ok"


@pytest.mark.usefixtures("steps_in_process")
def test_external_weights_work_from_another_folder_and_are_named_when_missing(dense, rows, refusal):
    onnx.save(onnx.load(dense), dense, save_as_external_data=True, location="weights.data")
    assert rows(dense, "--engines", "ort,ort-int8")[0]["size_bytes"] > 64 * 64 * 4
    assert sorted(os.listdir(dense.parent)) == ["net.onnx", "weights.data"]
    (dense.parent / "weights.data").unlink()
    assert "weights.data, which is missing" in refusal(dense)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"\x08\x63" + data[2:], "IR version is 99"),
    ],
)
@pytest.mark.usefixtures("steps_in_process")
def test_a_file_that_is_no_model_gets_its_cause(dense, refusal, change, said):
    dense.write_bytes(change(dense.read_bytes()))
    assert said in refusal(dense)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--engines ort,tvm", "no engine 'tvm'"),
        ("--engines eager", "runs PyTorch models"),
        ("--dim bacth=2", "choose from batch"),
        ("--dim batch=two", "whole numbers"),
        ("--shape x=1,5", "has the shape [batch, 64]"),
        ("--threads 0", "1 or more"),
        ("--budget nan", "positive"),
        ("--inputs nowhere.npz", "no file or folder nowhere.npz"),
        ("--python /no/python", "no interpreter"),
        ("--python /bin/true", "must be Python"),
        ("--fail-slower 3", "needs two"),
        ("--calibrate", "needs --inputs"),
        ("--html /", "is a folder"),
        ("--fast", "unrecognized"),
    ],
)
@pytest.mark.usefixtures("steps_in_process")
def test_a_wrong_flag_gets_one_message(dense, refusal, flags, said):
    assert said in refusal(dense, *flags.split())


def test_a_wrong_path_is_named_and_the_model_is_never_overwritten(dense, refusal):
    assert "no file or folder nowhere.onnx" in refusal("nowhere.onnx")
    assert "write to another file" in refusal(dense, "-o", dense)


@pytest.mark.usefixtures("steps_in_process")
def test_inputs_that_cannot_be_guessed_are_named_with_the_options(write_model, refusal, rows):
    model = write_model("(float[b, n] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }")
    assert all(part in refusal(model) for part in ("x 1×128 float32", "--shape", "--inputs"))
    assert rows(model, "--shape", "x=1,7")[0]["status"] == "ok"


@pytest.mark.usefixtures("steps_in_process")
def test_expected_outputs_are_the_reference_and_are_not_broadcast(write_model, rows, tmp_path):
    model, x = (
        write_model("(float[3, 1] x) => (float[3, 1] y) { y = Abs(x) }"),
        np.ones((3, 1), "f"),
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(x.ravel()), tmp_path / "output_0.pb")
    assert (
        "shape (3, 1), expected (3,)" in rows(model, "--inputs", tmp_path, status=1)[0]["message"]
    )


def check_without_timing(path):
    """Prepare a model and run it on the engine ort. A mismatch is raised."""
    with temporary_workspace(timeout=60) as workspace:
        model = prepare(identify(path), InputOptions(), ["onnx"], workspace)
        work = workload(
            BUILT_IN["ort"], model.file("onnx").path, model.samples_file, model.reference.names
        )
        outputs = snapshot(work.outputs(work()))
        variant = variant_for("ort", model, BUILT_IN["ort"], workspace)
        Inference([model]).check(variant, outputs, model.reference.outputs)


@pytest.mark.usefixtures("steps_in_process")
def test_every_real_model_passes_its_check_or_gets_its_message(corpus, rows, refusal, tmp_path):
    folder = shutil.copytree(corpus / "models", tmp_path / "models")
    before = sorted(folder.rglob("*"))
    for path in folder.rglob("*.onnx"):
        if "needs_extensions" in path.name:
            assert "cannot load it" in refusal(path)
        else:
            check_without_timing(path)
    for data in folder.glob("*/test_data_set_0"):
        rows(data.parent, "--inputs", data, status=int("forest" in data.parent.name))
    assert "--inputs" in refusal(folder / "silero_vad_if.onnx", "--shape", "input=1,1")
    assert sorted(folder.rglob("*")) == before
