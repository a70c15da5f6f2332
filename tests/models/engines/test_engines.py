"""The built-in engines, beyond ONNX Runtime's first ones."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import benchbook as bb
from benchbook._models.engines import BUILT_IN

NET = """
import torch

def make():
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    return torch.nn.Sequential(torch.nn.Linear(8, 32), layer), torch.randn(2, 5, 8)

def no_product():
    return torch.nn.ReLU(), torch.randn(4)

def elsewhere():
    return lambda x: torch.ones(2), torch.randn(4)
"""


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return f"{tmp_path}/net.py"


@pytest.fixture
def features(in_workers):
    code = "import benchbook._models.engines.engine as e; e.cpu_features = lambda: {!r}"
    return lambda *names: in_workers(code.format(names))


def test_the_list_says_what_each_absent_engine_needs(command, in_workers):
    in_workers("import sys; sys.modules['openvino'] = None; import os; os.environ['CXX'] = 'none'")
    listed = {row["name"]: row for row in json.loads(command("engines", "--json")[1])}
    assert list(listed) == list(BUILT_IN)
    assert all(row["available"] == (row["message"] is None) for row in listed.values())
    assert all(listed[name]["available"] for name in ("eager", "ort", "ort-int4", "paddle"))
    assert "'openvino' extra" in listed["openvino"]["message"]
    assert "C++ compiler" in listed["inductor"]["message"]


def test_no_other_part_names_an_engine():
    package = Path(bb.__file__).parent
    for path in [*package.glob("_models/**/*.py"), *package.glob("_measure/**/*.py")]:
        if path.parent.name != "engines":
            texts = {getattr(node, "value", None) for node in ast.walk(ast.parse(path.read_text()))}
            assert not texts & (BUILT_IN.keys() - {"paddle"}), path  # That is a format's name too.


def test_openvino_is_float32_on_the_given_threads_and_every_sample_is_checked(
    dense, rows, tmp_path
):
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).standard_normal((3, 1, 64)))
    flags = ("--inputs", tmp_path / "x.npz", "--threads", 1, "--html", tmp_path / "page.html")
    (row,) = rows(dense, "--engines", "openvino", *flags)
    assert (row["status"], row["threads"]) == ("ok", 1)
    assert row["error"] < 1e-5
    assert "FullyConnected" in (tmp_path / "page.html").read_text()


def test_openvino_takes_strings_unused_inputs_and_one_value_twice(write_model, rows):
    model = write_model(
        """(string[2] s, float[2] unused, float[2] x, int64 k)
        => (string[2] t, float[2] a, float[2] b, int64 n) {
            t = Identity(s) a = Identity(x) b = Identity(x) n = Neg(k) }"""
    )
    assert rows(model, "--engines", "openvino")[0]["status"] == "ok"


def test_openvino_names_an_operator_that_it_lacks(write_model, rows):
    model = write_model("(float[1, 2] x) => (float[1, 2] y) { y = ai.onnx.ml.Binarizer(x) }")
    _, row = rows(model, "--engines", "ort,openvino", status=1)
    assert row["message"].endswith("operations: ai.onnx.ml.Binarizer")


def test_openvinos_telemetry_is_never_imported(dense, rows, command, tmp_path, monkeypatch):
    mark = tmp_path / "imported"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(mark)!r}, 'w'); raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    assert rows(dense, "--engines", "openvino,openvino-bf16")[0]["status"] == "ok"
    command("engines")
    assert not mark.exists()
    subprocess.run([sys.executable, "-c", "import openvino"], check=True)
    assert mark.exists()


def test_bfloat16_is_unavailable_without_its_instructions(net, rows, features):
    features("avx512f")
    for row in rows(f"{net}:make", "--engines", "eager-bf16,openvino-bf16"):
        assert (row["status"], row["median_s"]) == ("unavailable", None)
        assert "bfloat16 instructions" in row["message"]


@pytest.mark.skipif("avx512f" not in bb.machine().features, reason="OpenVINO cannot emulate it")
def test_bfloat16_engines_compute_in_it_or_say_that_they_would_not(net, rows, features):
    features("avx512_bf16")
    engines = ("--engines", "eager-bf16,openvino-bf16,openvino")
    *halves, single = rows(f"{net}:make", *engines)
    assert all(1e-4 < row["error"] < 0.05 for row in halves)
    assert single["error"] < 1e-4
    (row,) = rows(f"{net}:no_product", "--engines", "eager-bf16")
    assert (row["status"], "out of bfloat16" in row["message"]) == ("unavailable", True)


def test_pytorchs_gpu_engines_give_no_cpu_time(net, rows, device):
    table = rows(f"{net}:make", "--engines", "eager-cuda,inductor-cuda")
    if device == "cuda":
        assert all(row["status"] == "ok" and row["error"] < 1e-4 for row in table)
    elif not bb.machine().gpus:
        assert all(row["status"] == "unavailable" and "cuda" in row["message"] for row in table)


def test_the_path_for_a_device_moves_the_model_and_refuses_work_done_elsewhere(net):
    def attempt(function, device):
        import torch

        from benchbook._models.engines.pytorch import load

        feed = {"input" if function == "make" else "x": np.ones((2, 5, 8), "f")}
        (output,) = load(f"{net}:{function}", 1, device=device)(feed)
        return output.shape, torch.backends.cudnn.allow_tf32

    assert bb.isolate(attempt, function="make", device="cpu") == ((2, 5, 32), False)
    with pytest.raises(NotImplementedError, match="copy out of meta"):  # It got that far.
        bb.isolate(attempt, function="make", device="meta")
    with pytest.raises(bb.Unavailable, match="takes its work off meta"):
        bb.isolate(attempt, function="elsewhere", device="meta")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(x, w)",
        "y = Gemm(x, w)",
        "y = Gemm<transB = 1>(x, w, b)",
        "g = Gemm<transB = 1>(x, w) i = ArgMax<axis = 1, keepdims = 0>(x) r = Gather(w, i) "
        "y = Add(g, r)",
    ],
)
def test_int4_covers_each_kind_of_product(write_model, rows, nodes):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((128, 128)), "b": 10 * random.standard_normal(128)}
    model = write_model(f"(float[n, 128] x) => (float[n, 128] y) {{ {nodes} }}", **weights)
    plain, int4 = rows(model, "--engines", "ort,ort-int4")
    assert 0.02 < int4["error"] < 0.12
    assert int4["size_bytes"] < plain["size_bytes"] * (1.25 if "Gather" in nodes else 0.25)


@pytest.mark.parametrize("kind", ["float16", "double", "int64"])
def test_a_quantized_engine_is_unavailable_where_it_quantizes_nothing(write_model, rows, kind):
    weights = f"<{kind}[2, 2] w = {{1, 2, 3, 4}}>"
    model = write_model(f"({kind}[1, 2] x) => ({kind}[1, 2] y) {weights} {{ y = MatMul(x, w) }}")
    for row in rows(model, "--engines", "ort-int4,ort-int8,ort-fp16"):
        assert (row["status"], row["size_bytes"]) == ("unavailable", None)


def test_every_real_model_gets_a_checked_time_or_a_short_cause(corpus, command):
    timed = 0
    for path in (corpus / "models").rglob("*.onnx"):
        if "needs_extensions" in path.name or len(onnx.load(path).graph.node) == 1:
            continue
        flags = ("--engines", "openvino,ort-int4", "--budget", 0.02, "--processes", 1, "--json")
        for row in json.loads(command("run", path, *flags)[1]):
            timed += row["status"] == "ok"
            assert row["status"] == "ok" or 0 < len(row["message"]) < 500, path
            assert row["status"] != "killed", path
    assert timed >= 8
    assert not [name for name in os.listdir(corpus / "models") if name.startswith("int4")]
