"""Placement and the simulator, on the real providers."""

import platform
import sys

import numpy as np
import onnxruntime
import pytest

import benchbook as bb
from benchbook._core.errors import BadInput

X = np.random.default_rng(0).standard_normal((2, 8), np.float32)
MIXED = "(float[2, 8] x) => (float[2, 8] y) { r = Relu(x) y = Sinh(r) }"
SINH = "(float[2, 8] x) => (float[2, 8] y) { y = Sinh(x) }"
simulator = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs QNN's simulator")


def on(model, device, **options):
    session = bb.ort_session(model, device, **options)
    return lambda: session.run(None, {"x": X})[0]


def test_each_row_has_the_placement_of_the_sessions_that_it_ran(write_model, device):
    model = write_model("(float[2, 8] x) => (float[2, 8] y) { y = Neg(x) }")
    table = bb.compare({"runtime": on(model, device), "numpy": lambda: -X}, 0.02).table
    assert table["placement"].fillna("none").tolist() == [f"1 on {device}", "none"]


@simulator
def test_the_simulator_gives_an_error_and_a_placement_but_no_time(write_model, tmp_path):
    model = write_model(MIXED)
    npu = bb.Isolated(on, model=model, device="qnn", cpu_fallback=True)
    bb.compare({"cpu": on(model, "cpu"), "npu": npu}, 0.02, tolerance=0.01).save(tmp_path / "r")
    row = bb.load(tmp_path / "r").table.iloc[1]
    assert (row["status"], row["placement"]) == ("simulated", "1 on qnn, 1 on cpu (Sinh)")
    assert 0 < row["error"] < 0.01
    assert row[["median_s", "first_call_s", "speedup", "verdict"]].isna().all()


@simulator
def test_a_simulated_answer_is_still_checked_and_is_never_a_baseline(write_model):
    npu = on(write_model("(float[2, 8] x) => (float[2, 8] y) { y = Relu(x) }"), "qnn")
    result = bb.compare({"right": lambda: X, "npu": npu}, 0.02, expect={"npu": "mismatch"})
    assert result.table["status"][1] == "mismatch"
    with pytest.raises(bb.Unavailable, match="simulator"):
        bb.compare({"npu": npu}, 0.02)


@simulator
def test_a_runtime_that_reports_no_placement_still_gives_the_simulator_no_time(dense, monkeypatch):
    owner = onnxruntime.capi.onnxruntime_inference_collection.Session
    monkeypatch.delattr(owner, "get_provider_graph_assignment_info")
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    session = bb.ort_session(dense, "qnn", options=options)
    with pytest.raises(bb.Unavailable, match="simulator"):
        bb.compare({"npu": lambda: session.run(None, {"x": np.ones((1, 64), "f")})}, 0.02)


@simulator
def test_nodes_go_to_the_cpu_only_when_asked_and_never_all_of_them(write_model):
    with pytest.raises(Exception, match="fallback"):
        bb.ort_session(write_model(MIXED), "qnn")
    with pytest.raises(BadInput, match="takes none of the nodes: Sinh"):
        bb.ort_session(write_model(SINH), "qnn", cpu_fallback=True)


def test_an_error_in_a_run_is_not_retried_on_the_cpu(dense, device):
    assert not bb.ort_session(dense, device)._enable_fallback


@simulator
@pytest.mark.parametrize("cpu_fallback", [False, True])
def test_an_npu_with_no_float16_says_that_the_model_needs_quantizing(write_model, cpu_fallback):
    how = {"cpu_fallback": cpu_fallback, "provider_options": {"soc_model": 35}}  # The QCS6490.
    convolution = "(float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) { y = Conv(x, w) }"
    some_integers = """(float[2, 8] x, int32[4] i) => (float[2, 8] y, int32[4] j) {
        y = Relu(x) j = Add(i, i) }"""
    for graph in (MIXED, convolution, some_integers):
        weights = {"w": np.ones((2, 2, 1, 1))} if graph is convolution else {}
        with pytest.raises(Exception, match="no float16, so the model needs quantizing"):
            bb.ort_session(write_model(graph, **weights), "qnn", **how)
    quantized = """(float[2, 8] x) => (float[2, 8] y) <float s = {0.1}, uint8 z = {128}> {
        a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = Abs(b)
        d = QuantizeLinear(c, s, z) y = DequantizeLinear(d, s, z) }"""
    assert not bb.ort_session(write_model(quantized), "qnn", **how).placement.left
    if cpu_fallback:
        partly = write_model(quantized.replace("y = Deq", "e = Deq")[:-1] + "y = Sinh(e) }")
        assert "Sinh" in bb.ort_session(partly, "qnn", **how).placement.left
    with pytest.raises(Exception, match=r"fallback|none of the nodes") as refusal:
        bb.ort_session(write_model(SINH), "qnn", cpu_fallback=cpu_fallback)
    assert "quantizing" not in str(refusal.value)


@simulator
@pytest.mark.parametrize("cpu_fallback", [False, True])
def test_a_back_end_that_does_not_load_is_unavailable(write_model, cpu_fallback):
    how = {"cpu_fallback": cpu_fallback, "provider_options": {"backend_path": "libAbsent.so"}}
    with pytest.raises(bb.Unavailable):
        bb.ort_session(write_model(MIXED), "qnn", **how)


def test_where_qnn_has_no_wheel_the_reason_says_so(dense):
    def build():
        sys.modules["onnxruntime_qnn"], platform.libc_ver = None, lambda: ("glibc", "2.28")
        return on(dense, "qnn")

    row = bb.compare({"a": int, "npu": bb.Isolated(build)}, 0.01).table.iloc[1]
    assert (row["status"], "has no wheel for" in row["message"]) == ("unavailable", True)
