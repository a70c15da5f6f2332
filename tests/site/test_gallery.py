"""``benchbook gallery``, and the package as a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
STUDY = """
import os
import benchbook as bb
from benchbook import page
from helper import ANSWER

result = bb.compare({"a": lambda: ANSWER, "b": lambda: open("data.txt").read()}, 0.01)
open("log.txt", "a").write("ran ")
page.finding(f"<b>Run {os.environ['RUN']}</b> of NAME.")
page.show(result, result.plot(), "An aside.")
print(os.path.expanduser("~/data"))
"""


def test_a_folder_of_scripts_becomes_a_site_and_one_can_be_run_again(
    command, tmp_path, monkeypatch
):
    studies, site = tmp_path / "my_studies", tmp_path / "site"
    files = {
        "helper.py": "ANSWER = '1'",
        "data.txt": "1",
        "plot_bare.py": STUDY.replace("NAME", "bare"),
    }
    files["plot_titled.py"] = '"""\nIs it quick?\n============\n"""' + STUDY.replace(
        "NAME", "titled"
    )
    studies.mkdir()
    for name, text in files.items():
        (studies / name).write_text(text)

    def build(run, *flags):
        monkeypatch.setenv("RUN", run)
        return command("gallery", studies, "-o", site, *flags)[0], (site / "index.html").read_text()

    monkeypatch.setenv("HOME", str(tmp_path))
    status, index = build("1", "--quick")
    assert status == 0
    files_in_site = (path for path in site.rglob("*") if path.is_file())
    assert [p for p in files_in_site if str(tmp_path).encode() in p.read_bytes()] == []
    assert all(part in index for part in ("Is it quick?", "&lt;b&gt;Run 1&lt;/b&gt; of bare."))
    status, index = build("2", "--only", "bare")
    assert all(part in index for part in ("Run 2&lt;/b&gt; of bare", "Run 1&lt;/b&gt; of titled"))
    marks = [
        "Quick build" in (site / f"studies/plot_{n}.html").read_text() for n in ("bare", "titled")
    ]
    assert marks == [False, True]
    assert sorted(os.listdir(studies)) == sorted(files)
    assert not (site / "studies/helper.html").exists()
    (studies / "data.txt").write_text("2")
    assert build("3") == (1, index)
    (studies / "data.txt").write_text("1")
    (studies / "plot_bare.py").write_text(files["plot_bare.py"] + "print('edited')")
    assert "Run 4&lt;/b&gt; of bare" in build("4", "--only", "titled")[1]
    assert (site / ".benchbook/scripts/log.txt").read_text() == "ran " * 5
    assert not any(path.is_symlink() for path in site.rglob("*"))


def test_each_folder_has_its_own_helpers_and_an_exit_is_no_success(command, tmp_path):
    for name in "ab":
        (folder := tmp_path / "studies" / name).mkdir(parents=True)
        (folder / "helper.py").write_text(f"NAME = {name!r}")
        (folder / f"plot_{name}.py").write_text(f"import helper\nassert helper.NAME == {name!r}")
    assert command("gallery", folder.parent, "-o", tmp_path / "site")[0] == 0
    (folder / "plot_b.py").write_text("raise SystemExit(0)")
    assert command("gallery", folder.parent, "-o", tmp_path / "site")[0] == 1


def test_a_folder_with_other_files_is_never_written_to(command, tmp_path):
    (tmp_path / "plot_a.py").write_text("")
    status, _, err = command("gallery", tmp_path, "-o", tmp_path.parent)
    assert (status, "holds" in err) == (2, True)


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
