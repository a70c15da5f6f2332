"""What is written to be shared holds no home path, user name or host name."""

import subprocess
import sys

import pandas as pd
import pytest

import benchbook as bb
from benchbook._core.privacy import redacted


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "alice_smith"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LOGNAME", "alice_smith")
    monkeypatch.setattr("platform.node", lambda: "alices-laptop")
    return folder


def test_paths_lose_their_private_parts_and_other_words_stay(home):
    assert redacted(f"cannot read '{home}/a.onnx' in {home}.") == "cannot read '~/a.onnx' in ~."
    assert redacted("in /scratch/alice_smith/a") == "in /scratch/PRIVATE/a"
    assert redacted("/mnt/alices-laptop") == "/mnt/PRIVATE"
    for text in ("alice_smith/bert", "https://example.org/alice_smith", "/data/alice_smithy"):
        assert redacted(text) == text


def test_results_pages_and_reports_hold_none(home, dense, command, monkeypatch):
    model = dense.rename(home / "model.onnx")
    monkeypatch.chdir(home)
    quick = ("--engines", "ort", "--budget", 0.02, "--processes", 1)
    command("run", model, *quick, "-o", "result.json", "--html", "run.html")
    command("funnel", model, "--budget", 0.02, "-o", "report.csv", "--store", "store")
    command("dashboard", home / "report.csv", "-o", "dashboard.html")
    markdown = command("show", home / "result.json", "report.csv", "--markdown")[1]
    files = [
        *home.glob("*.html"),
        *home.glob("*.csv"),
        *home.glob("*.json"),
        *home.glob("store/*.json"),
    ]
    assert len(files) == 5
    assert (home / pd.read_csv("report.csv")["artefacts"][0] / "cpu.onnx").exists()
    for text in [markdown, *(path.read_text() for path in files)]:
        assert "alice" not in text


def test_a_stored_point_gives_its_paths_back_under_todays_label(home, monkeypatch):
    def sweep():
        return bb.sweep(lambda path: {"beside": f"{path}.txt"}, [{"path": home / "a"}], home).row()

    assert sweep()["machine"].startswith("machine-")
    monkeypatch.setenv("BENCHBOOK_MACHINE", "bench 3")
    row = sweep()
    assert (row["reused"], row["beside"], row["machine"]) == (True, f"{home}/a.txt", "bench 3")


def test_onnx_runtime_starts_no_telemetry(home, dense, monkeypatch):
    code = "import benchbook as bb, onnxruntime, sys; bb.ort_session(sys.argv[1])"
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.delenv("CI", raising=False)
    subprocess.run([sys.executable, "-c", code, dense], check=True)
    assert not list(home.rglob("*"))  # Its telemetry first saves an id for the device.
