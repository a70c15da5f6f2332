"""The extension in a Sphinx project of the user's own."""

import os
import re
import subprocess
import sys

CONF = """
extensions = ["benchbook.sphinxext"]
sphinx_gallery_conf = {"examples_dirs": "../studies", "gallery_dirs": "gallery"}
"""
STUDY = '''"""
A question?
===========

See ``plot_one.py``, but not ``plot_none.py``.
"""
import os
import benchbook as bb
from benchbook import page

def study():
    return bb.compare({"a": lambda: 1, "b": lambda: 1}, 0.01)

page.show(f"Run {os.environ['RUN']}.")
if os.environ["RUN"] == "1":
    runs = bb.sweep(study, [{}])
    page.show(runs, runs.comparisons[0].plot())
    page.download(runs, "runs.csv", "runs.xlsx")
'''
FILES = {
    "docs/conf.py": CONF,
    "docs/index.rst": "Site\n====\n\n.. toctree::\n\n   gallery/index\n",
    "studies/GALLERY_HEADER.rst": "Studies\n=======\n",
    "studies/plot_one.py": STUDY,
}


def build(folder, **variables):
    """Run Sphinx, and return the study's page and the landing page."""
    command = [sys.executable, "-m", "sphinx", "-W", "docs", "site"]
    environment = os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    site = folder / "site"
    return (site / "gallery/plot_one.html").read_text(), (site / "index.html").read_text()


def test_every_build_measures_again_and_keeps_nothing_of_the_last(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    page, index = build(tmp_path, RUN="1", BENCHBOOK_QUICK="1")
    assert "Run 1." in page
    assert re.search(
        r'See <a class="reference internal"[^>]*>.*plot_one.py.*</a>, but not <c', page
    )
    assert "Quick build" in page
    assert "Quick build" in index
    assert "sphx_glr_plot_one_001.png" in page
    assert str(tmp_path) not in page
    links = re.findall(r'href="\.\./(_downloads/[^"]+)"', page)
    assert {link.rpartition(".")[2] for link in links} >= {"csv", "xlsx", "py", "ipynb"}
    assert all((tmp_path / "site" / link).stat().st_size for link in links)

    page, index = build(tmp_path, RUN="2", BENCHBOOK_QUICK="0")
    assert "Run 2." in page
    assert "Quick build" not in page
    assert "Quick build" not in index
    assert "sphx_glr_plot_one_001.png" not in page
