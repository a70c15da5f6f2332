import os
import re
import shutil
import subprocess
import sys

import pytest

CONF = """
extensions = ["benchbook.sphinxext"]
sphinx_gallery_conf = {"examples_dirs": "../studies", "gallery_dirs": "gallery"}
"""
STUDY = '''"""
A question?
===========
"""
import os
import benchbook as bb
from benchbook import page

def study():
    return bb.compare({"a": lambda: "1", "<img src=x>": lambda: os.environ["ANSWER"]}, 0.01)

runs = bb.sweep(study, [{}])
page.show(runs, f"Run {os.environ['RUN']}.", runs.comparisons[0].plot())
page.download(runs, "runs.csv", "runs.xlsx")
'''


@pytest.fixture
def build(tmp_path):
    for name, text in {
        "docs/conf.py": CONF,
        "docs/index.rst": "Site\n====\n\n.. toctree::\n\n   gallery/index\n",
        "studies/GALLERY_HEADER.rst": "Studies\n=======\n",
        "studies/plot_one.py": STUDY,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(**variables):
        command = [sys.executable, "-m", "sphinx", "-W", "docs", "site"]
        environment = os.environ | {"ANSWER": "1", "RUN": "1", "BENCHBOOK_QUICK": "0"} | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_every_build_measures_again_and_marks_its_mode(build, tmp_path):
    page = tmp_path / "site/gallery/plot_one.html"
    for run, quick in (("1", "1"), ("2", "0")):
        done = build(RUN=run, BENCHBOOK_QUICK=quick)
        assert done.returncode == 0, done.stderr
        assert f"Run {run}." in page.read_text()
        for each in (page, tmp_path / "site/index.html"):
            assert ("Quick build" in each.read_text()) == (quick == "1")
    links = re.findall(r'href="(\.\./_downloads/[^"]+)"', page.read_text())
    assert {link.rpartition(".")[2] for link in links} >= {"csv", "xlsx", "py", "ipynb"}
    assert all((page.parent / link).stat().st_size for link in links)
    assert "sphx_glr_plot_one_001.png" in page.read_text()
    assert str(tmp_path) not in page.read_text()
    (tmp_path / "studies/plot_one.py").write_text(STUDY.replace(", runs.comparisons[0].plot()", ""))
    assert build().returncode == 0
    assert "sphx_glr_plot_one_001.png" not in page.read_text()


def test_a_browser_shows_the_table_with_names_as_text(build, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    assert build().returncode == 0
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    address = (tmp_path / "site/gallery/plot_one.html").as_uri()
    shown = subprocess.run([browser, *flags, address], capture_output=True, text=True, timeout=120)
    assert '<td class="bb-text">&lt;img src=x&gt;</td>' in shown.stdout


def test_a_row_that_the_study_did_not_expect_fails_the_build(build):
    done = build(ANSWER="2")
    assert done.returncode != 0
    assert "mismatch: output is '2', expected '1'" in done.stderr
