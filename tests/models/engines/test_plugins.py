"""Engines that other packages add."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import benchbook as bb
from benchbook._models.engines import availability, plugins

# Its outputs are 2% too large.
PLUG_IN = """
import benchbook as bb
print("noise")

def load(path, threads):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: [1.02 * session.run(None, inputs)[0]]

def no_card():
    raise bb.Unavailable("plug the card in")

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


def test_a_broken_plug_in_costs_only_its_own_row(install, dense, rows):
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
    assert good["status"] == "ok"
    for row, (_, status, said) in zip(bad, broken.values(), strict=True):
        assert (row["status"], said in row["message"]) == (status, True), row
    assert not [name for name in sys.modules if name.startswith("plug_")]


def test_the_list_says_what_is_wrong_with_each_plug_in(install, command, monkeypatch):
    monkeypatch.setattr(availability, "RUNTIMES", [])  # Their imports are slow.
    install(
        ort="import os; os.abort()",
        raises="raise KeyError('oops')",
        absent=PLUG_IN.format(more="require=no_card"),
        lossy=PLUG_IN.format(more="tolerance=0.05"),
    )
    listed = {row["name"]: row for row in json.loads(command("engines", "--json")[1])}
    assert "name is taken" in listed["ort (plug_ort:engine)"]["message"]
    assert listed["raises"]["message"].endswith("did not load: KeyError: 'oops'")
    assert listed["absent"]["message"] == "plug the card in"
    assert (listed["lossy"]["available"], listed["lossy"]["tolerance"]) == (True, 0.05)
    assert not [name for name in sys.modules if name.startswith("plug_")]


def test_a_plug_in_that_hangs_is_broken(install):
    install(hangs="import time; time.sleep(999)")
    assert plugins.stand_in("plug_hangs:engine", timeout=1).failure.status == "timeout"


def test_what_a_plug_in_raises_is_not_benchbooks_error(install):
    install(raises="raise KeyError('oops')")
    assert not plugins.stand_in("plug_raises:engine", timeout=60).failure.unexpected


def test_a_plug_in_brings_its_tolerance_and_its_requirement(install, dense, rows, refusal):
    install(
        lossy=PLUG_IN.format(more="tolerance=0.05"),
        false=PLUG_IN.format(more="require=lambda: False"),
    )
    lossy, false = rows(dense, "--engines", "lossy,false")
    assert (lossy["status"], false["status"]) == ("ok", "unavailable")
    assert lossy["error"] == pytest.approx(0.02, rel=1e-3)
    assert "openvino-int8, false, lossy" in refusal(dense, "--engines", "tvm")


@pytest.fixture
def check_function(dense, check, tmp_path):
    """For a worker: check, on three samples, an engine that returns ``finish(output, inputs)``."""
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).standard_normal((3, 1, 64)))

    def check_on_samples(finish):
        def load(path, threads):
            session = bb.ort_session(path)
            buffer = np.empty((1, 64), "f")

            def run(inputs):
                buffer[:] = session.run(None, inputs)[0]
                return finish(buffer, inputs)

            return run

        return check(dense, bb.Engine("onnx", load), inputs=tmp_path / "x.npz")

    return check_on_samples


def test_a_plug_in_may_reuse_its_buffer_and_change_its_dict_of_inputs(check_function, in_worker):
    in_worker(check_function, lambda buffer, inputs: [buffer])
    in_worker(check_function, lambda buffer, inputs: [buffer + 0 * inputs.pop("x")])


def test_a_plug_ins_outputs_are_checked_on_every_sample(check_function, failure_of):
    factors = [1, 1, 1.02]
    failure = failure_of(check_function, lambda buffer, inputs: [buffer * factors.pop(0)])
    assert failure.status == "mismatch"


@pytest.mark.parametrize(
    ("finish", "status", "said"),
    [
        (lambda buffer, inputs: [buffer, buffer], "mismatch", "gives 2 outputs, expected 1"),
        (lambda buffer, inputs: buffer, "failed", "a list of outputs, not ndarray"),
    ],
)
def test_a_plug_in_must_return_a_list_of_the_outputs(
    check_function, failure_of, finish, status, said
):
    failure = failure_of(check_function, finish)
    assert (failure.status, failure.unexpected) == (status, False)
    assert said in failure.message


def test_a_plug_ins_load_must_return_a_function(dense, check, failure_of):
    failure = failure_of(check, dense, bb.Engine("onnx", lambda path, threads: None))
    assert failure.message == "load must return a function, not NoneType"
