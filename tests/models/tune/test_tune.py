"""The search, and the folder that it ends in."""

import errno
import os
import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import benchbook as bb
from benchbook._models.tune.split import halves
from benchbook._ort.int8_probe import int8_overflows

pytestmark = pytest.mark.usefixtures("steps_in_process")

INT8 = ("--engines", "ort,ort-int8", "--task", "labels")


def test_int8_keeps_a_sensitive_layer_in_float_and_the_folder_gives_the_same_labels(
    classifier, tuned, predict, command, browser, tmp_path
):
    model, inputs, x = classifier
    model = model.rename(model.with_name("<b>.onnx"))
    chosen, rows = tuned(model, "--inputs", inputs, *INT8, "--html", tmp_path / "page.html")
    assert (chosen["candidate"], chosen["spared"]) == ("ort-int8, 1 operator in float", ["logits"])
    assert (chosen["agreement"], chosen["samples"], chosen["held_out"]) == (1, 40, True)
    assert chosen["agreement_low"] == pytest.approx(0.025 ** (1 / 40), abs=1e-4)
    assert rows["ort-int8"]["agreement"] < 0.6
    assert not rows["ort-int8"]["held_out"]
    for row in rows.values():
        assert row["median_s"] * row["speedup"] == pytest.approx(rows["ort"]["median_s"])
    labels = np.argmax(predict([{"h0": row} for row in x]), -1).ravel()
    assert np.array_equal(labels, x.argmax(1))
    result = bb.load(tmp_path / "fast/result.json")
    assert result._rows() == list(rows.values())
    for said in ("changes none of 40 held-out labels", "too few to prove 99%", "smaller"):
        assert said in result.summary()
    beside = command("show", tmp_path / "fast", tmp_path / "fast/result.json")[1]
    assert (
        len(re.findall(r"^ort-int8, 1 operator in float  .*not clear", beside, re.MULTILINE)) == 1
    )
    assert ("int8_overflows" in (tmp_path / "fast/predict.py").read_text()) != int8_overflows()
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    assert "<b>.onnx" in page.inner_text("h1")
    assert page.inner_text(".bb-finding") == result.summary()
    assert "logits" in page.inner_text("section:last-child")
    assert page.evaluate("document.images[0].naturalWidth") > 0


def test_the_held_out_samples_veto_what_the_search_passed(classifier, tuned):
    model, inputs, x = classifier
    _, held_out = halves([1] * len(x), queries=None)
    x[held_out, 9] = 900  # This drowns the first layer's other inputs.
    np.savez(inputs, h0=x)
    chosen, rows = tuned(model, "--inputs", inputs, *INT8)
    assert chosen["candidate"] == "ort"
    assert "in the held-out samples" in rows["ort-int8, 1 operator in float"]["message"]
    summary = bb.load(inputs.with_name("fast") / "result.json").summary()
    assert "The nearest, ort-int8" in summary
    assert "true labels would settle it" in summary


def test_a_lower_goal_lists_the_samples_that_change(classifier, tmp_path):
    model, inputs, _ = classifier
    options = {"agree": 2, "task": "labels", "engines": "ort-int8", "budget": 0.4, "threads": 1}
    result = bb.tune(model, inputs=inputs, output=tmp_path / "fast", **options)
    assert result.summary().startswith(f"Ship {tmp_path / 'fast'} (ort-int8): it runs at")
    assert set(result.changes["part"]) == {"search", "held out"}
    assert result.changes["sample"][0] in repr(result)


def test_a_second_search_takes_its_conversions_from_the_cache(dense, tuned, caplog):
    caplog.set_level("DEBUG", "benchbook")
    for expected in ("miss", "hit"):
        caplog.clear()
        tuned(dense, "--engines", "ort-int8")
        (line,) = (line for line in caplog.messages if line.startswith("cache"))
        assert expected in line


def test_with_no_inputs_nothing_lossy_is_chosen_or_plotted(classifier, tuned, tmp_path):
    chosen, rows = tuned(classifier[0], *INT8, "--html", tmp_path / "page.html")
    assert not re.search(
        "that stay \\(higher|Samples that change", (tmp_path / "page.html").read_text()
    )
    assert (chosen["candidate"], rows["ort-int8"]["verdict"]) == ("ort", "faster")
    assert "only with --inputs" in rows["ort-int8"]["message"]


def test_by_default_it_tries_what_is_here_and_names_what_is_not(dense, tuned, predict, tmp_path):
    np.savez(tmp_path / "x.npz", x=(x := np.random.default_rng(0).random((20, 64))))
    _, rows = tuned(dense, "--inputs", tmp_path / "x.npz", "--threads", 2)
    assert {"ort-int8", "ort-int4", "ort-fp16", "openvino", "ort-cuda"} < rows.keys()
    assert any(name.endswith(", 1 thread") and row["threads"] == 1 for name, row in rows.items())
    assert (rows["ort-cuda"]["status"] == "unavailable") == (not bb.machine().gpus)
    floats = [row for name, row in rows.items() if name in ("ort", "ort, 1 thread")]
    assert max(row["speedup"] for row in floats if row["finalist"]) == 1
    by_dict, by_file = predict([{"x": x}, str(tmp_path / "x.npz")])
    assert by_dict.shape == by_file.shape == (20, 64)


def test_a_second_run_keeps_the_users_own_files(dense, tuned, tmp_path):
    tuned(dense, "--engines", "ort")
    (tmp_path / "fast/notes.txt").write_text("mine")
    (tmp_path / "fast/model.onnx").write_text("stale")
    tuned(dense, "--engines", "ort")
    assert sorted(os.listdir(tmp_path)) == ["dense", "fast"]
    assert (tmp_path / "fast/notes.txt").read_text() == "mine"
    assert (tmp_path / "fast/model.onnx").read_bytes() == dense.read_bytes()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_earlier_folder(how, dense, tuned, tmp_path, eventually):
    tuned(dense, "--engines", "ort")
    before = {path: path.read_bytes() for path in (tmp_path / "fast").iterdir()}
    flags = ["-o", "fast", "--engines", "ort", "--budget", "0.1"]
    with subprocess.Popen(
        [sys.executable, "-m", "benchbook", "tune", dense, *flags],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's & ignores it.
    ) as run:
        eventually(lambda: any(tmp_path.glob(".bb-*/new/predict.py")))
        run.send_signal(how)
    eventually(lambda: sorted(os.listdir(tmp_path)) == ["dense", "fast"])
    assert {path: path.read_bytes() for path in (tmp_path / "fast").iterdir()} == before


def test_a_folder_that_cannot_be_written_costs_no_result(dense, command, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", full)
    flags = ("-o", tmp_path / "fast", "--engines", "ort", "--budget", 0.05, "--threads", 1)
    status, out, err = command("tune", dense, *flags)
    assert (status, "time per call" in out, "Ship" in out) == (2, True, False)
    assert "No space left" in err


def test_a_folder_that_fails_its_check_is_not_delivered(dense, command, tmp_path, monkeypatch):
    def copy_with_other_weights(original, target):
        model = onnx.load(original)
        weights = model.graph.initializer[0]
        weights.raw_data = bytes(len(weights.raw_data))
        onnx.save(model, target)

    monkeypatch.setattr("shutil.copyfile", copy_with_other_weights)
    flags = ("-o", tmp_path / "fast", "--engines", "ort", "--budget", 0.05)
    status, _, err = command("tune", dense, *flags)
    assert (status, "its folder fails its check" in err) == (2, True)
    assert os.listdir(tmp_path) == ["dense"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-o dense", "holds the model itself"),
        ("-o mine", "tune did not write it"),
        ("-o mine/texts.txt", "is a file"),
        ("-o mine/texts.txt/within", "not a writable folder"),
        ("-o fast --agree 0.99", "a percentage"),
        ("-o fast --keep 98", "--keep needs --labels"),
        ("-o fast --labels y", "--labels needs --inputs"),
        ("-o fast --throughput", "--throughput needs --inputs"),
        ("-o fast --task dance", "choose from labels"),
        ("-o fast --task score", "fits none of the model's outputs"),
        ("-o fast --threshold 0.3", "needs --task tags"),
        ("-o fast --engines eager", "runs PyTorch models"),
        ("-o fast --html fast/result.json", "already in use"),
        ("-o fast --inputs mine/texts.txt", "not made from texts"),
    ],
)
def test_a_wrong_option_gets_one_message(flags, said, dense, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/texts.txt").write_text("A sentence.")
    status, out, err = command("tune", dense, *flags.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert said in err
    assert sorted(os.listdir()) == ["dense", "mine"]
