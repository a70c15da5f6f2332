import ast
import base64
import csv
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
# One process serves all, since it takes longer to start than a study takes to find no hub.
RUN_EACH = """
import runpy, sys
import benchbook as bb

for study in sys.argv[1:]:
    try:
        runpy.run_path(study, run_name="__main__")
    except bb.Unavailable as error:
        print(error.as_sentence("Nothing"))
"""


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


def test_the_contents_list_every_study():
    listed = (ROOT / "examples/contents.txt").read_text().split()
    assert sorted(ROOT / "examples" / name for name in listed) == STUDIES


def test_every_study_that_another_points_to_is_there():
    named = {name for study in STUDIES for name in re.findall(r"plot_\w+\.py", study.read_text())}
    assert named
    assert named <= {study.name for study in STUDIES}


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_each_of_a_studys_functions_has_a_docstring_of_one_line(study):
    functions = (n for n in ast.parse(study.read_text()).body if isinstance(n, ast.FunctionDef))
    docstrings = {function.name: ast.get_docstring(function) for function in functions}
    assert [name for name, text in docstrings.items() if not text or "\n" in text] == []


@pytest.mark.whole
@pytest.mark.timeout(900)
@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_a_study_runs_as_a_notebook_with_no_compiler(study, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = jupytext.read(study)
    # Every cell that measures nothing runs again, the last first.
    slow = r"bb\.(compare|sweep|run|generate|funnel|under_load|limits|isolate)\("
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells += [nbformat.v4.new_code_cell(c) for c in code[::-1] if not re.search(slow, c)]
    nbclient.execute(notebook, cwd=str(study.parent), kernel_name="python3")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert all(part in shown for part in ("<table>", "Measured", '.csv" href="data:'))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Warning" in output.get("text", "") for output in outputs)
    download = base64.b64decode(re.search(r'\.csv" href="data:[^,]*,([^"]*)', shown)[1]).decode()
    cells = [cell for row in csv.reader(download.splitlines(keepends=True)) for cell in row]
    assert [cell for cell in cells if re.match(r"[(\[{<]|nan$|None$|np\.", cell)] == []
    assert ("unavailable" in download) == ("unavailable" in shown.partition("<iframe")[0])
    assert ("needs a C++ compiler" in shown) == ("llama_training" in study.name)


@pytest.mark.whole
def test_a_study_runs_as_a_script():
    folder = ROOT / "examples" / "kernels"
    done = subprocess.run(
        [sys.executable, "plot_matmul.py"], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "GFLOP/s" in done.stdout
    assert Path(re.search("Plot: (.*)", done.stdout)[1]).read_bytes().startswith(b"\x89PNG")


def test_with_no_hub_a_study_says_so_and_ends(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    names = ["int8", "int8_rescue", "engines", "llama_generation", "padding", "threads"]
    names += ["kv_cache", "speculative_decoding", "batching", "preprocessing", "cold_start"]
    studies = [study for study in STUDIES if study.stem.removeprefix("plot_") in names]
    shown = subprocess.check_output([sys.executable, "-c", RUN_EACH, *studies], text=True)
    assert shown.count("Nothing was measured, because the hub cannot be reached") == len(names)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("study", "module", "words"),
    [
        ("kernels/plot_position_ids.py", "paddle", ["because Paddle is not"]),
        (
            "fleet/plot_export_funnel.py",
            "onnxruntime_qnn",
            ["'qnn' extra", "The target is the CPU"],
        ),
    ],
)
def test_a_study_goes_on_without_a_library_that_has_no_wheel(tmp_path, study, module, words):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / study],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(word in " ".join(done.stdout.split()) for word in words)
