import os
import re
import subprocess
import sys
import types
from pathlib import Path

import jupytext
import nbclient
import nbformat
import pytest

import benchbook as bb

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


def test_the_contents_list_every_study_and_none_needs_pandas():
    listed = (ROOT / "examples/contents.txt").read_text().split()
    assert sorted(ROOT / "examples" / name for name in listed) == STUDIES
    assert not [
        study for study in STUDIES if re.search(r"pandas|(?<!page)\.table\b", study.read_text())
    ]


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
    assert ("needs a C++ compiler" in shown) == ("llama_training" in study.name)


@pytest.mark.whole
def test_a_study_runs_as_a_script():
    folder = ROOT / "examples" / "kernels"
    done = subprocess.run(
        [sys.executable, "plot_matmul.py"], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "GOP/s" in done.stdout
    assert Path(re.search("Plot: (.*)", done.stdout)[1]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "name", ["int8", "int8_rescue", "engines", "llama_generation", "padding", "threads"]
)
def test_with_no_hub_a_study_says_so_and_goes_on(name, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    (study,) = ROOT.glob(f"examples/*/plot_{name}.py")
    shown = subprocess.check_output([sys.executable, study], text=True)
    assert "Nothing was measured, because the hub cannot be reached" in shown


@pytest.mark.whole
@pytest.mark.parametrize(
    ("study", "module", "words"),
    [
        ("kernels/plot_position_ids.py", "paddle", ["unavailable", "because Paddle is not"]),
        ("fleet/plot_export_funnel.py", "onnxruntime_qnn", ["'qnn' extra", "to the cpu target"]),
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


@pytest.mark.parametrize(("capability", "half"), [((7, 5), "float16"), ((8, 6), "bfloat16")])
def test_the_llama_step_mixes_in_a_precision_that_the_card_has(monkeypatch, capability, half):
    import torch

    text = (ROOT / "examples/models/plot_llama_training.py").read_text()
    card = types.SimpleNamespace(gpus=["A card"], total_memory=2**34)
    monkeypatch.setattr(bb, "machine", lambda: card)
    monkeypatch.setattr(bb, "torch_device", lambda _: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(bb, "isolate", lambda function: function())
    exec(text.partition("# The measurement")[0], study := {})
    assert study["HALF"] == half
    exact, mixed = (study["make_step"](None, "cpu", 1, p)() for p in ("float32", "mixed"))
    for name in list(exact)[1:]:  # Every gradient survives, up to the loss's scale.
        assert torch.cosine_similarity(exact[name].ravel(), mixed[name].ravel(), 0, 1e-20) > 0.99
