"""Engines that other packages add."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import benchbook as bb

GOOD = """
import benchbook as bb, numpy as np, onnxruntime
print("noise")

def load(path, threads):
    session, buffer = onnxruntime.InferenceSession(path), np.empty((1, 64), "f")
    def run(inputs):
        buffer[:] = session.run(None, inputs)[0]
        return {returned}
    return run

engine = bb.Engine(form="onnx", load=load, {more})
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(**modules):
        (about := tmp_path / "site/some-1.0.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: some\nVersion: 1.0\n")
        points = "".join(f"{name} = plug_{name}:engine\n" for name in modules)
        (about / "entry_points.txt").write_text(f"[benchbook.engines]\n{points}")
        for name, code in modules.items():
            (about.parent / f"plug_{name}.py").write_text(code)
        (other := about.with_name("malformed-1.dist-info")).mkdir()
        (other / "entry_points.txt").write_text("[benchbook.engines]\nno equals sign\n")
        monkeypatch.syspath_prepend(about.parent)

    return add


@pytest.mark.whole
def test_the_manuals_plug_in_installs_and_runs(dense, rows, command, tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/engines.md").read_text()
    (tmp_path / "package").mkdir()
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        (tmp_path / "package" / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "site"]
    subprocess.run([*pip, tmp_path / "package"], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    _, row = rows(dense, "--engines", "ort,ort-plain", "--threads", 1)
    assert (row["candidate"], row["status"], row["threads"]) == ("ort-plain", "ok", 1)
    assert re.search(r"ort-plain +onnx +exact +yes", command("engines")[1])


def test_a_broken_plug_in_costs_only_its_own_row(install, dense, rows, command):
    broken = {
        "raises": ("raise KeyError('oops')", "failed", "KeyError: 'oops'"),
        "exits": ("raise SystemExit(3)", "failed", "SystemExit"),
        "crashes": ("import os; os.abort()", "killed", "SIGABRT"),
        "needs": ("import plug", "unavailable", "needs plug,"),
        "other": ("engine = 3", "failed", "make it a benchbook.Engine"),
        "formless": ("import benchbook as b; engine = b.Engine('x', id)", "failed", "no form 'x'"),
    }
    install(ort="import os; os.abort()", **{name: code for name, (code, *_) in broken.items()})
    *bad, good = rows(dense, "--engines", ",".join([*broken, "ort"]), status=1)
    listed = {row["name"]: row for row in json.loads(command("engines", "--json")[1])}
    assert (good["status"], listed["ort"]["available"]) == ("ok", True)
    assert "name is taken" in listed["ort (plug_ort:engine)"]["message"]
    for row, (name, (_, status, said)) in zip(bad, broken.items(), strict=True):
        assert (row["status"], said in row["message"]) == (status, True), row
        assert listed[name]["message"] == row["message"]
    assert not [name for name in sys.modules if name.startswith("plug_")]


def test_a_plug_in_that_hangs_is_a_row(install, dense, rows):
    install(hangs="import time; time.sleep(999)")
    table = rows(dense, "--engines", "ort,hangs", "--timeout", 8, status=1)
    assert [row["status"] for row in table] == ["ok", "timeout"]


def test_a_plug_ins_outputs_are_checked_on_every_sample(install, dense, rows, refusal, tmp_path):
    absent = "require=lambda: (_ for _ in ()).throw(bb.Unavailable('plug the card in'))"
    kinds = {
        "reuses": ("[buffer]", "", "ok"),
        "wrong": ("[buffer * 1.02]", "", "mismatch"),
        "lossy": ("[buffer * 1.02]", "tolerance=0.05", "ok"),
        "twice": ("[buffer, buffer]", "", "mismatch"),
        "bare": ("buffer", "", "failed"),
        "false": ("[buffer]", "require=lambda: False", "unavailable"),
        "pops": ("[buffer + 0 * inputs.pop('x')]", "", "ok"),
        "absent": ("[buffer]", absent, "unavailable"),
    }
    install(**{name: GOOD.format(returned=r, more=m) for name, (r, m, _) in kinds.items()})
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).standard_normal((3, 1, 64)))
    table = rows(dense, "--engines", ",".join(kinds), "--inputs", tmp_path / "x.npz", status=1)
    assert [row["status"] for row in table] == [status for *_, status in kinds.values()]
    assert table[2]["error"] == pytest.approx(0.02, rel=1e-3)
    assert "a list of outputs, not ndarray" in table[4]["message"]
    assert "openvino-bf16, absent, bare" in refusal(dense, "--engines", "tvm")


@pytest.mark.parametrize("wrong", [{"form": "gguf"}, {"load": 3}, {"tolerance": -1}])
def test_an_engine_is_checked_as_it_is_made(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        bb.Engine(**{"form": "onnx", "load": id} | wrong)
