"""A study that lacks something ends with its reason: in a script, a notebook and a site."""

import json
import subprocess
import sys

import nbclient
import nbformat
import pytest

CELL = "#" * 79
STUDY = f'''"""
Is it quick?
============
"""
import benchbook as bb
from benchbook import page

page.show("Before the end.")
ANSWER
raise bb.Unavailable("there is no <b>GPU</b>")

{CELL}
# Later prose.

print(never_defined)
'''
LACKING = STUDY.replace("ANSWER", "")
ANSWERED = STUDY.replace("ANSWER", 'page.finding("Yes. It is.", busy=True)')


@pytest.mark.parametrize(
    ("study", "status", "words"),
    [
        (LACKING, 0, "Nothing was measured, because there is no <b>GPU</b>."),
        (
            ANSWERED,
            0,
            "The machine was busy, so measure again before you rely on this.\n\nNothing more",
        ),
        (LACKING.replace("bb.Unavailable", "RuntimeError"), 1, "Traceback"),
    ],
    ids=["lacking", "answered", "another error"],
)
def test_a_script_says_why_it_ends(study, status, words):
    done = subprocess.run([sys.executable, "-c", study], capture_output=True, text=True)
    assert done.returncode == status
    assert words in (done.stderr if status else done.stdout)
    assert bool(done.stderr) == bool(status)


def test_a_notebook_stops_at_that_cell_with_the_reason_and_no_traceback():
    cells = [nbformat.v4.new_code_cell(source) for source in LACKING.split(CELL)]
    with pytest.raises(nbclient.exceptions.CellExecutionError):
        nbclient.execute(notebook := nbformat.v4.new_notebook(cells=cells), kernel_name="python3")
    ending, later = notebook.cells
    reason = "Nothing more was measured, because there is no <b>GPU</b>."
    assert (ending.outputs[-1].traceback, later.outputs) == ([reason], [])


def test_a_site_gives_the_reason_and_still_shows_the_prose_and_the_code(command, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    (studies / "plot_a.py").write_text(LACKING)
    (studies / "plot_b.py").write_text(ANSWERED)
    site = tmp_path / "site"
    assert command("gallery", studies, "-o", site)[0] == 0
    lacking, answered = json.loads((site / "results.json").read_text())["studies"]
    assert lacking["finding"] == "Nothing was measured, because there is no <b>GPU</b>."
    assert answered["finding"] == "Yes. It is."
    assert (site / "index.html").read_text().count("machine was busy") == 1
    assert (lacking["busy"], answered["busy"]) == (False, True)
    for name in "ab":
        html = (site / f"studies/plot_{name}.html").read_text()
        for part in ("Before the end.</p>", "no &lt;b&gt;GPU", "Later prose.", "never_defined"):
            assert part in html
        assert "Traceback" not in html
    assert "<strong>Yes. </strong>It is." in html
