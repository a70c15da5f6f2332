"""Saved Paddle models, in both formats.

Paddle bundles an older OpenVINO, so it is imported only in other processes.
"""

import csv
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from benchbook._models.engines import BUILT_IN
from benchbook._models.loaders.discovery import discover
from benchbook._models.loaders.naming import short_names
from benchbook._models.loaders.source import identify

SAVE = """
import os, sys, paddle
from paddle.static import InputSpec

class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.table = paddle.nn.Conv2D(3, 8, 3), paddle.nn.Embedding(4, 8)

    def forward(self, image, ids):
        return self.conv(image).mean([2, 3]), self.table(ids)

inputs = [InputSpec([None, 3, 16, 16], "float32", "image"), InputSpec([None, 5], "int64", "ids")]
paddle.jit.save(Net(), sys.argv[1], input_spec=inputs)

def odd(x):  # Neither oneDNN nor paddle2onnx takes it.
    return paddle.digamma(x.abs() + 1).astype("float64")

if os.environ["FLAGS_enable_pir_api"] == "1":
    static = paddle.jit.to_static(odd, [InputSpec([4], "float64", "x")], full_graph=True)
    paddle.jit.save(static, sys.argv[2])
"""
SAMPLE = {"image": np.ones((1, 3, 16, 16), "f"), "ids": np.ones((1, 5), "int64")}
FORMATS = ["json", "pdmodel"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    script = folder / "save.py"
    script.write_text(SAVE)
    for kind in FORMATS:
        variables = os.environ | {"FLAGS_enable_pir_api": str(int(kind == "json"))}
        prefixes = [folder / "saved" / kind / "inference", folder / "odd/odd"]
        subprocess.run([sys.executable, script, *prefixes], env=variables, check=True)
    return folder


@pytest.fixture
def saved(models):
    return models / "saved"


@pytest.fixture
def export(tmp_path):
    """For a worker: open a model, and write it as ONNX while some modules are absent."""

    def open_and_export(path, *absent):
        from benchbook._models.loaders.paddle_model import open_model

        model = open_model(identify(path), tmp_path)
        with mock.patch.dict(sys.modules, dict.fromkeys(absent)):
            model.export([], tmp_path / "model.onnx")

    return open_and_export


def test_it_runs_in_paddle_and_as_onnx_with_no_torch(saved, rows, in_workers, tmp_path):
    in_workers("import os, sys; sys.addaudithook(lambda e, a: a[:1] == ('torch',) and os.abort())")
    random = np.random.default_rng(0)
    files_before = sorted(saved.rglob("*"))
    np.savez(tmp_path / "x.npz", random.random((2, 1, 3, 16, 16)), random.integers(0, 4, (2, 1, 5)))
    flags = ("--engines", "paddle-onednn,ort,openvino", "--inputs", tmp_path / "x.npz")
    table = rows(saved / "json", *flags, "--threads", 2)
    assert [(row["status"], row["threads"]) for row in table[:2]] == [("ok", 2)] * 2
    assert table[2]["status"] == "ok"
    assert sorted(saved.rglob("*")) == files_before


def test_onednn_runs_the_older_format_too(saved, in_worker):
    def outputs(engine_name):
        return BUILT_IN[engine_name].load(str(saved / "pdmodel/inference.pdmodel"), 1)(SAMPLE)

    pairs = zip(in_worker(outputs, "paddle-onednn"), in_worker(outputs, "paddle"), strict=True)
    for got, expected in pairs:
        assert got == pytest.approx(expected, abs=1e-3)


def test_paddle_works_on_the_threads_that_its_row_shows(saved, in_worker):
    def reported_and_seen_threads():
        import threadpoolctl
        from paddle import inference

        seen = set()
        create_predictor = inference.create_predictor

        def note_threads(*_):
            pools = threadpoolctl.threadpool_info()
            seen.update(pool["num_threads"] for pool in pools if "iomp" in pool["prefix"])

        def create_watched_predictor(config):
            predictor = create_predictor(config)
            predictor.register_output_hook(note_threads)
            return predictor

        with mock.patch.object(inference, "create_predictor", create_watched_predictor):
            engine = BUILT_IN["paddle"].load(str(saved / "json/inference.json"), 3)
            engine(SAMPLE)
        return engine.threads, seen

    assert in_worker(reported_and_seen_threads) == (3, {3})


def test_it_runs_without_onnx_runtime_whose_row_says_how_to_get_it(saved, rows, in_workers):
    in_workers("import sys; sys.modules['onnxruntime'] = None")
    paddle, ort = rows(saved / "json", "--dim", "batch=2")[:2]
    assert (paddle["status"], ort["status"]) == ("ok", "unavailable")
    assert "'cpu' extra" in ort["message"]


def test_without_the_converter_an_export_says_how_to_get_it(saved, export, failure_of):
    failure = failure_of(export, saved / "json", "paddle2onnx")
    assert failure.status == "unavailable"
    assert "pip install --no-deps paddle2onnx" in failure.message


def test_an_operator_that_the_converter_lacks_is_the_cause(models, export, failure_of):
    failure = failure_of(export, models / "odd")
    assert "paddle2onnx cannot convert it: Due to the unsupported operators" in failure.message


def test_onednn_is_unavailable_where_it_takes_no_operator(models, in_worker, failure_of):
    def run(engine_name):
        BUILT_IN[engine_name].load(str(models / "odd/odd.json"), 1)({"x": np.ones(4)})

    in_worker(run, "paddle")
    assert failure_of(run, "paddle-onednn").status == "unavailable"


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
        ("json/inference.pdiparams", b"other bytes", "cannot load"),
        ("json/inference.pdiparams", None, "inference.pdiparams, which is missing"),
    ],
)
def test_a_damaged_model_gets_its_cause(saved, export, failure_of, tmp_path, file, content, said):
    path = shutil.copytree(saved, tmp_path / "copy") / file
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    failure = failure_of(export, path.parent)
    assert failure.bad_input
    assert said in failure.message


def test_what_is_not_for_paddle_is_refused(saved, dense, refusal, tmp_path):
    assert "paddle runs Paddle models" in refusal(dense, "--engines", "paddle")
    assert "is a Paddle model" in refusal(saved / "json", "--engines", "eager")
    (tmp_path / "net.pdparams").touch()
    assert "paddle.jit.save" in refusal(tmp_path / "net.pdparams")


def test_both_formats_are_found_below_a_folder(saved):
    assert list(short_names(discover(saved)).values()) == ["json/inference", "pdmodel/inference"]


def test_the_funnel_exports_the_older_format_and_times_paddle_too(saved, command, tmp_path):
    report = tmp_path / "report.csv"
    assert command("funnel", saved / "pdmodel", "-o", report, "--budget", 0.02)[0] == 0
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert (row["model_name"], row["assembles"]) == ("pdmodel/inference", "True")
    assert row["params"] == "256"
    assert float(row["paddle_latency"]) > 0


def test_a_paddle_winner_ships_in_its_own_format(saved, ship):
    assert {"model.json", "model.pdiparams"} < set(os.listdir(ship(saved / "json", "paddle")))
