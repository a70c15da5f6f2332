"""A study that lacks something ends with its reason: in a script and in a notebook."""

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
