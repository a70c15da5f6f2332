"""OpenVINO's engines."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import benchbook as bb
from benchbook._models.engines import BUILT_IN


def test_it_is_float32_on_the_given_threads_and_every_sample_is_checked(dense, rows, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).standard_normal((3, 1, 64)))
    flags = ("--inputs", tmp_path / "x.npz", "--threads", 1, "--html", tmp_path / "page.html")
    (row,) = rows(dense, "--engines", "openvino", *flags)
    assert (row["status"], row["threads"]) == ("ok", 1)
    assert row["error"] < 1e-5
    assert "FullyConnected" in (tmp_path / "page.html").read_text()


def test_its_static_int8_is_small_and_right_on_a_cpu_without_vnni(
    write_model, rows, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    graph = "(float[n, 32, 8, 8] x) => (float[n, 64, 6, 6] y) { y = Conv(x, w) }"
    random = np.random.default_rng(0)
    model = write_model(graph, w=random.uniform(0.9, 1, (64, 32, 3, 3)))
    np.savez(tmp_path / "x.npz", x=random.uniform(0.8, 1, (8, 32, 8, 8)))
    flags = ("--inputs", tmp_path / "x.npz", "--calibrate")
    (row,) = rows(model, "--engines", "openvino-int8", *flags)
    assert 0 < row["error"] < 0.02
    assert row["size_bytes"] < model.stat().st_size / 2


def test_it_takes_strings_unused_inputs_and_one_value_twice(write_model, rows):
    model = write_model(
        """(string[2] s, float[2] unused, float[2] x, int64 k)
        => (string[2] t, float[2] a, float[2] b, int64 n) {
            t = Identity(s) a = Identity(x) b = Identity(x) n = Neg(k) }"""
    )
    # OpenVINO aborts when it frees a request with strings, so this cannot share a worker.
    assert rows(model, "--engines", "openvino")[0]["status"] == "ok"


def test_it_names_an_operator_that_it_lacks(write_model, check, failure_of):
    model = write_model("(float[1, 2] x) => (float[1, 2] y) { y = ai.onnx.ml.Binarizer(x) }")
    assert failure_of(check, model, "openvino").message.endswith("operations: ai.onnx.ml.Binarizer")


@pytest.mark.skipif("avx512f" not in bb.machine().features, reason="OpenVINO cannot emulate it")
def test_its_bfloat16_engine_computes_in_bfloat16(dense, check, in_worker):
    emulated = replace(BUILT_IN["openvino-bf16"], require=lambda: None)
    error, _ = in_worker(check, dense, emulated)
    assert 1e-4 < error < 0.05


def test_its_telemetry_is_never_imported(dense, tmp_path, monkeypatch):
    mark = tmp_path / "imported"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(mark)!r}, 'w'); raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    code = f"""
import contextlib, benchbook
from benchbook._models.engines.openvino import ENGINES
for engine in reversed(ENGINES.values()):
    with contextlib.suppress(benchbook.Unavailable):
        engine.require()
ENGINES["openvino"].load({str(dense)!r}, 1)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    code = f"""
import pathlib
from benchbook._models.convert.openvino_int8 import write
write(pathlib.Path({str(dense)!r}), pathlib.Path({str(tmp_path / "int8.xml")!r}), calibration=[])
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not mark.exists()
    subprocess.run([sys.executable, "-c", "import openvino"], check=True)
    assert mark.exists()
