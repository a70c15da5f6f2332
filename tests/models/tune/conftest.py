import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

PREDICT = """
import pickle, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from predict import predict
sys.stdout.buffer.write(pickle.dumps(predict(pickle.load(sys.stdin.buffer))))
"""


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    """Other tests keep the machine busy, for which every screening run would be repeated."""
    monkeypatch.setattr("benchbook._measure.busy.OtherWork.matters", lambda *_: False)


@pytest.fixture
def tuned(command, tmp_path):
    def run(model, *arguments, status=0):
        flags = ("-o", tmp_path / "fast", "--budget", 0.4, "--threads", 1, "--json")
        found, out, err = command("tune", model, *flags, *arguments)
        assert found == status, out + err
        rows = json.loads(out, parse_constant=pytest.fail)
        (chosen,) = (row for row in rows if row["chosen"])
        return chosen, {row["candidate"]: row for row in rows}

    return run


@pytest.fixture
def predict(tmp_path):
    def run(samples, absent=("benchbook", "torch")):
        command, given = [sys.executable, "-c", PREDICT, *absent], pickle.dumps(samples)
        return pickle.loads(subprocess.check_output(command, cwd=tmp_path / "fast", input=given))

    return run


@pytest.fixture
def classifier(write_model, tmp_path):
    """Far faster in int8, and right in it except for one layer, whose input has an outlier."""
    random, width = np.random.default_rng(0), 1536
    weights = {f"w{n}": np.eye(width) for n in range(6)}
    weights |= {"head": np.eye(width, 4), "offset": np.r_[np.zeros(width - 1), 900]}
    body = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(6))
    graph = f"""(float[n, {width}] h0) => (float[n, 4] logits) {{
        {body} far = Add(h6, offset) logits = MatMul(far, head) }}"""
    x = 0.1 * random.standard_normal((80, width)) + np.eye(4, width)[random.integers(0, 4, 80)]
    np.savez(tmp_path / "x.npz", h0=x)
    return write_model(graph, "model/net.onnx", **weights), tmp_path / "x.npz", x
