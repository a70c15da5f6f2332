"""``benchbook run --batch``."""

import numpy as np
import pytest

import benchbook as bb

pytestmark = pytest.mark.usefixtures("steps_in_process")


def test_a_sweep_gives_samples_a_second_and_checks_the_last_batch_too(write_model, rows, tmp_path):
    weights = np.eye(64)
    model = write_model("(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=weights)
    x = np.random.default_rng(0).uniform(1, 2, (10, 64))
    x[9] *= 1000  # In int8 it drowns sample 9, which shares the last batch with it.
    np.savez(tmp_path / "x.npz", x=x)
    flags = (
        "--inputs",
        tmp_path / "x.npz",
        "--engines",
        "ort,ort-int8",
        "--batch",
        1,
        "--batch",
        4,
    )
    files = ("-o", tmp_path / "run.json", "--html", tmp_path / "page.html")
    *timed, drowned = rows(model, *flags, *files, status=1)
    assert [row["batch"] for row in [*timed, drowned]] == [1, 1, 4, 4]
    for row in timed:
        assert row["samples_per_s"] == pytest.approx(row["batch"] / row["median_s"])
    assert (drowned["status"], drowned["samples_per_s"]) == ("mismatch", None)
    assert "in sample 9" in drowned["message"]
    assert "samples a second" in repr(bb.load(tmp_path / "run.json"))


def test_a_batch_needs_samples(dense, refusal):
    assert "--batch needs --inputs" in refusal(dense, "--batch", 2)
