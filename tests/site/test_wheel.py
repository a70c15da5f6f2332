"""The package as a wheel, with its bundled studies."""

import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.whole
def test_the_wheel_with_only_the_cpu_extra(environment, dense, tmp_path, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    python = environment(f"{wheel}[cpu]", f"onnxruntime=={onnxruntime.__version__}")

    def benchbook(*arguments):
        done = subprocess.run(
            [python.with_name("benchbook"), *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stderr.partition("benchbook's ")[2].strip() or done.stderr

    assert benchbook("run", dense, "--engines", "ort,ort-int8,ort-fp16", "--budget", "0.05") == (
        0,
        "",
    )
    assert benchbook("dashboard", ROOT / "tests/models/funnel/format_1.csv", "-o", "page.html") == (
        0,
        "",
    )
    assert benchbook("run", "some/model") == (2, "'torch' extra")
    assert benchbook("gallery", "-o", "site") == (2, "'gallery' extra")
    assert benchbook("funnel", dense, "-o", "r.csv", "--target", "qnn") == (2, "'qnn' extra")
    assert benchbook("funnel", dense, "-o", "r.csv", "--scheduler", "x") == (2, "'cluster' extra")
    (package,) = python.parents[1].glob("lib/*/site-packages/benchbook")

    # The gallery's frameworks take gigabytes, so this borrows them from the tests' interpreter.
    monkeypatch.setenv(
        "PYTHONPATH", str(shutil.copytree(package, tmp_path / "lib/benchbook").parent)
    )
    flags = ["-o", "site", "--quick", "--only", "position_ids"]
    subprocess.run([sys.executable, "-m", "benchbook", "gallery", *flags], cwd=tmp_path, check=True)
    index = (tmp_path / "site/index.html").read_text()
    assert "Against recomputing, caching is" in index
    assert index.count('class="bb-study') == len(list(ROOT.glob("examples/*/plot_*.py")))
