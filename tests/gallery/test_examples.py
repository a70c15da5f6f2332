import os
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
STUDIES = sorted((ROOT / "examples").glob("*/plot_*.py"))


def files():
    return sorted((ROOT / "examples").rglob("*"))


@pytest.fixture(autouse=True)
def quick_and_tidy(monkeypatch, tmp_path):
    monkeypatch.setenv("BENCHBOOK_QUICK", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = files()
    yield
    assert files() == before


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_study_round_trips_through_jupytext_with_its_prose_as_markdown(study):
    notebook = jupytext.read(study)
    saved = nbformat.reads(nbformat.writes(notebook), as_version=4)
    assert jupytext.writes(saved, "py:sphinx") == study.read_text()
    assert sum(cell.cell_type == "markdown" for cell in notebook.cells) >= 4


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_study_runs_as_a_notebook_with_no_compiler(study, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = jupytext.read(study)
    nbclient.execute(notebook, cwd=str(study.parent), kernel_name="python3")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert all(part in shown for part in ("<table>", "Measured", '.csv" href="data:'))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Warning" in output.get("text", "") for output in outputs)
    assert ("needs a C++ compiler" in shown) == ("llama" in study.name)


def test_a_study_runs_as_a_script():
    folder = ROOT / "examples" / "kernels"
    done = subprocess.run(
        [sys.executable, "plot_matmul.py"], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "GOP/s" in done.stdout
    assert Path(re.search("Plot: (.*)", done.stdout)[1]).read_bytes().startswith(b"\x89PNG")


def test_with_no_hub_the_int8_study_says_so_and_goes_on(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    study = ROOT / "examples/models/plot_int8.py"
    shown = subprocess.check_output([sys.executable, study], text=True)
    assert "Nothing was measured, because the hub cannot be reached" in shown
