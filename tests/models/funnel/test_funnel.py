"""The whole command: its rows, files and timings. test_stages.py has the stages' own rules."""

import csv
from pathlib import Path

import numpy as np
import onnx
import pytest
import transformers

import benchbook as bb
from benchbook._models.funnel.columns import STAGES

SAME = "(float[n, 4] x) => (float[n, 4] y)"
TROUBLE = """
import os, torch

class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

def branching():
    return Branching(), torch.ones(3)

def unexpected():
    torch.nn.Linear(1, 1).load_state_dict({f"layer.{n}.weight": 0 for n in range(99)})

def killed():
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def funnel(command, tmp_path):
    def run(*arguments):
        report = tmp_path / "report.csv"
        status, _, err = command("funnel", *arguments, "-o", report, "--budget", 0.02)
        assert status == 0, err
        return read_rows(report)

    return run


def read_rows(report):
    with report.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def stages(row):
    return "".join({"True": "+", "False": "x", "not reached": "."}[row[stage]] for stage in STAGES)


def test_each_model_gets_its_row_its_stage_and_its_own_files(write_model, funnel, tmp_path):
    write_model(f"{SAME} {{ y = Relu(x) }}", "zoo/good/model.onnx")
    write_model(f"{SAME} {{ y = Mul(x, w) }}", "zoo/heavy/model.onnx", w=[1e6, 1, 1, 1])
    write_model(f"{SAME} {{ y = custom.Magic(x) }}", "zoo/=1+1.onnx")
    rows = {row["model_name"]: row for row in funnel(tmp_path / "zoo")}
    assert {name: stages(row) for name, row in rows.items()} == {
        "'=1+1": "x.....",
        "heavy/model": "+++x..",
        "good/model": "++++++",
    }
    good = rows["good/model"]
    heavy = rows["heavy/model"]
    unloaded = rows["'=1+1"]
    assert "Magic" in unloaded["compiler_error"]
    assert "overflows float16" in heavy["compiler_error"]
    assert unloaded["x86_latency"] == good["compiler_error"] == "-"
    assert float(good["x86_latency"]) > 0
    assert float(heavy["x86_compute_latency"]) > 0
    assert (heavy["x86_precision"], heavy["params"]) == ("fp32", "4")
    assert good["artefacts"] != heavy["artefacts"]
    assert Path(good["artefacts"], "cpu.onnx").exists()
    assert Path(heavy["artefacts"], "optimized.onnx").exists()
    summary = bb.dashboard(tmp_path / "report.csv")
    assert (summary["stages"]["assembles"], summary["devices"]["x86"]) == (1, 2)


def test_two_shapes_are_two_rows_of_portable_files_and_a_store_resumes(
    write_model, funnel, tmp_path
):
    graph = "(float[n, 16, 8, 8] x) => (float[n, 16, 6, 6] y) { c = Conv(x, w) y = Relu(c) }"
    weights = np.random.default_rng(0).standard_normal((16, 16, 3, 3))
    write_model(graph, w=weights)
    flags = (tmp_path, "--dim", "n=1", "--dim", "n=2", "--store", tmp_path / "store")
    one, two = first = funnel(*flags)
    assert all(
        one[column] != two[column] for column in ("model_name", "hash", "artefacts", "inputs")
    )
    optimized = onnx.load(Path(two["artefacts"], "optimized.onnx"))
    assert [(node.domain, node.op_type) for node in optimized.graph.node] == [
        ("", "Conv"),
        ("", "Relu"),
    ]
    assert funnel(*flags) == first
    write_model(graph, w=weights + 1)
    assert funnel(tmp_path, "--store", tmp_path / "store", "--dim", "n=1")[0]["hash"] != one["hash"]


def test_qnn_compiles_with_no_npu_and_gets_no_latency(dense, funnel):
    (row,) = funnel(dense, "--target", "qnn")
    assert stages(row) == "++++++"
    assert any(file.stat().st_size for file in Path(row["artefacts"]).glob("*.bin"))
    assert "qnn_latency" not in row


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_gpu_target_times_on_its_own_device(dense, funnel, device):
    (row,) = funnel(dense, "--target", device)
    assert stages(row) == "++++++"
    assert float(row["nvidia_latency"]) > 0


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """The report's rows for the models of ``TROUBLE``, by their functions' names."""
    folder = tmp_path_factory.mktemp("trouble")
    (folder / "zoo.py").write_text(TROUBLE)
    names = ("branching", "unexpected", "killed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCHBOOK_CACHE", str(folder / "cache"))
        bb.funnel([f"{folder}/zoo.py:{name}" for name in names], folder / "report.csv", budget=0.02)
    return dict(zip(names, read_rows(folder / "report.csv"), strict=True))


def test_a_model_that_does_not_export_is_still_timed_in_its_framework(troubled):
    row = troubled["branching"]
    assert stages(row) == "x....."
    assert "the export failed" in row["compiler_error"]
    assert float(row["pytorch_latency"]) > 0


def test_a_killed_model_keeps_its_row(troubled):
    row = troubled["killed"]
    assert stages(row) == "x....."
    assert (row["failed_stage"], row["pytorch_latency"]) == ("onnx_exported", "-")
    assert "SIGKILL" in row["compiler_error"]


@pytest.mark.parametrize(
    ("name", "words"), [("branching", "return x if x.sum() > 0"), ("unexpected", "layer.98.weight")]
)
def test_the_report_keeps_the_whole_error_below_its_summary(troubled, name, words):
    summary, _, rest = troubled[name]["compiler_error"].partition("\n")
    assert len(summary) < 700
    assert words in rest
    assert "\x1b" not in rest


def test_a_hang_is_a_row(write_model, funnel):
    model = write_model(
        """(float[1] x) => (float[1] y) <int64 n = {1000000000000}, bool go = {1}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
                d = Identity(c) w = Neg(v) }> }"""
    )
    assert funnel(model, "--timeout", 1)[0]["compiler_error"] == "no result after 1 s"


def test_a_size_that_no_model_has_is_named(dense, command, tmp_path):
    flags = ("-o", tmp_path / "report.csv", "--dim", "bacth=2", "--budget", 0.02)
    status, _, err = command("funnel", dense, *flags)
    assert (status, "'bacth'" in err, (tmp_path / "report.csv").exists()) == (2, True, True)


def test_bad_input_stops_it_before_any_work(dense, command, tmp_path):
    (tmp_path / "empty").mkdir()
    for models, said in (("gone.onnx", "no file"), (tmp_path / "empty", "holds no .onnx file")):
        status, _, err = command("funnel", dense, models, "-o", tmp_path / "report.csv")
        assert (status, said in err) == (2, True)
    assert not (tmp_path / "report.csv").exists()


def test_a_transformer_assembles_and_is_timed_in_its_framework_too(funnel, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 50}
    config = transformers.BertConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.BertModel(config)
    model.save_pretrained(tmp_path / "ann/bert")
    (row,) = funnel(tmp_path / "ann")
    assert stages(row) == "++++++", row["compiler_error"]
    assert (row["author"], row["task"], int(row["params"])) == (
        "ann",
        "text",
        model.num_parameters(),
    )
    assert float(row["pytorch_latency_low"]) <= float(row["pytorch_latency"])
    low, speedup, high = (float(row[name]) for name in ("speedup_low", "speedup", "speedup_high"))
    assert speedup > 1  # A model this small spends nearly all of PyTorch's time in Python.
    assert low <= speedup <= high
    assert (row["verdict"] == "faster") == (low > 1.01)
