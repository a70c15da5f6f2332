"""Saved Paddle models, in both formats."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchbook._models.loaders.source import discover, identify

SAVE = """
import sys, paddle
from paddle.static import InputSpec

class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.table = paddle.nn.Conv2D(3, 8, 3), paddle.nn.Embedding(4, 8)

    def forward(self, image, ids):
        return self.conv(image).mean([2, 3]), self.table(ids)

inputs = [InputSpec([None, 3, 16, 16], "float32", "image"), InputSpec([None, 5], "int64", "ids")]
paddle.jit.save(Net(), sys.argv[1], input_spec=inputs)
"""
FORMATS = ["json", "pdmodel"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    (script := tmp_path_factory.mktemp("script") / "save.py").write_text(SAVE)
    for kind in FORMATS:
        variables = os.environ | {"FLAGS_enable_pir_api": str(int(kind == "json"))}
        subprocess.run(
            [sys.executable, script, folder / kind / "inference"], env=variables, check=True
        )
    return folder


@pytest.mark.parametrize("kind", FORMATS)
def test_it_runs_in_paddle_and_as_onnx_with_no_torch(saved, kind, rows, in_workers, tmp_path):
    in_workers("import os, sys; sys.addaudithook(lambda e, a: a[:1] == ('torch',) and os.abort())")
    random, before = np.random.default_rng(0), sorted(saved.rglob("*"))
    np.savez(tmp_path / "x.npz", random.random((2, 1, 3, 16, 16)), random.integers(0, 4, (2, 1, 5)))
    flags = ("--engines", "paddle,paddle-onednn,ort,openvino", "--inputs", tmp_path / "x.npz")
    table = rows(saved / kind, *flags, "--threads", 2)
    assert [(row["status"], row["threads"]) for row in table[:3]] == [("ok", 2)] * 3
    assert table[3]["status"] == "ok"
    assert sorted(saved.rglob("*")) == before


def test_paddle_works_on_the_threads_that_its_row_shows(saved):
    code = f"""
import numpy as np, threadpoolctl
from paddle import inference
from benchbook._models.engines.paddle import load

def watched(config, create=inference.create_predictor):
    (made := create(config)).register_output_hook(lambda *_: seen.update(
        pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "iomp" in pool["prefix"]
    ))
    return made

seen, inference.create_predictor = set(), watched
loaded = load({str(saved / "json/inference.json")!r}, 3)
loaded({{"image": np.ones((1, 3, 16, 16), "f"), "ids": np.ones((1, 5), "int64")}})
print(loaded.threads, *seen)
"""
    variables = os.environ | {"MKL_DYNAMIC": "FALSE"}
    said = subprocess.check_output([sys.executable, "-c", code], text=True, env=variables)
    assert said.split()[-2:] == ["3", "3"]


@pytest.mark.parametrize(
    ("absent", "said"),
    [("paddle2onnx", "pip install --no-deps paddle2onnx"), ("onnxruntime", "'cpu' extra")],
)
def test_without_the_converter_the_row_says_how_to_get_it(saved, rows, in_workers, absent, said):
    in_workers(f"import sys; sys.modules[{absent!r}] = None")
    paddle, ort = rows(saved / "json", "--dim", "batch=2")[:2]
    assert (paddle["status"], ort["status"]) == ("ok", "unavailable")
    assert said in ort["message"]


def test_what_onednn_and_the_converter_cannot_take_is_said(rows, tmp_path):
    (tmp_path / "save.py").write_text(
        "import paddle\ndef odd(x):\n    return paddle.digamma(x.abs() + 1).astype('float64')\n"
        "spec = [paddle.static.InputSpec([4], 'float64', 'x')]\n"
        "paddle.jit.save(paddle.jit.to_static(odd, spec, full_graph=True), 'odd')"
    )
    subprocess.run([sys.executable, "save.py"], cwd=tmp_path, check=True)
    plain, onednn, ort = rows(tmp_path, "--engines", "paddle,paddle-onednn,ort", status=1)
    assert (plain["status"], onednn["status"]) == ("ok", "unavailable")
    assert "paddle2onnx cannot convert it: Due to the unsupported operators" in ort["message"]


def test_no_file_of_a_model_is_written_over(saved, refusal):
    for name in ("inference.json", "inference.pdiparams"):
        for flag in ("-o", "--html"):
            assert "write to another file" in refusal(saved / "json", flag, saved / "json" / name)


def test_any_of_its_files_names_it(saved, tmp_path):
    for kind in FORMATS:
        for name in ("", "inference", f"inference.{kind}", "inference.pdiparams"):
            assert identify(saved / kind / name).location == str(saved / kind / f"inference.{kind}")
        shutil.copytree(saved / kind, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text("{}")
    assert [source.location for source in discover(tmp_path)] == [str(tmp_path / "inference.json")]
    shutil.copy(tmp_path / "inference.pdmodel", tmp_path / "v1.2.pdmodel")
    with pytest.raises(ValueError, match="2 Paddle models"):
        identify(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("json/inference.json", b'{"base_code": {"ma', "no model that Paddle can read"),
        ("pdmodel/inference.pdmodel", b"", "it is empty"),
        ("json/inference.pdiparams", b"version https://git-lfs.github.com", "git lfs pull"),
        ("json/inference.pdiparams", None, "inference.pdiparams, which is missing"),
    ],
)
def test_a_damaged_model_gets_its_cause(saved, refusal, tmp_path, file, content, said):
    path = shutil.copytree(saved, tmp_path / "copy") / file
    path.unlink() if content is None else path.write_bytes(content)
    assert said in refusal(path.parent)


def test_what_is_not_for_paddle_is_refused(saved, dense, refusal, tmp_path):
    assert "paddle runs Paddle models" in refusal(dense, "--engines", "paddle")
    assert "is a Paddle model" in refusal(saved / "json", "--engines", "eager")
    (tmp_path / "net.pdparams").touch()
    assert "paddle.jit.save" in refusal(tmp_path / "net.pdparams")


def test_the_funnel_finds_them_and_times_paddle_too(saved, command, tmp_path):
    assert command("funnel", saved, "-o", tmp_path / "report.csv", "--budget", 0.02)[0] == 0
    table = list(csv.DictReader((tmp_path / "report.csv").open()))
    assert [row["model_name"] for row in table] == ["json/inference", "pdmodel/inference"]
    assert all(row["assembles"] == "True" and row["params"] == "256" for row in table)
    assert all(float(row["paddle_latency"]) > 0 for row in table)


def test_a_paddle_winner_ships_in_its_own_format(saved, ship):
    assert {"model.json", "model.pdiparams"} < set(os.listdir(ship(saved / "json", "paddle")))
