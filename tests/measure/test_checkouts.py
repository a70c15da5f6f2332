"""The manual's recipe for pull requests, in a real git repository, and the parts it is made of."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, now

MANUAL = (Path(__file__).parents[2] / "docs/regressions.md").read_text()
RECIPE = re.search(r"```py\n(.*?)```", MANUAL, re.DOTALL)[1]
LINEAR = "def unique_words(words):\n    return list(dict.fromkeys(words))\n"
QUADRATIC = "def unique_words(words):\n    return sorted(set(words), key=words.index)\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("old", "new", "status", "verdict"),
    [(LINEAR, QUADRATIC, 1, "slower"), (QUADRATIC, LINEAR, 0, "faster")],
    ids=["regression", "improvement"],
)
def test_the_recipe_fails_only_a_slower_commit(tmp_path, old, new, status, verdict):
    git(tmp_path, "init")
    briefly = RECIPE.replace("budget=20, processes=8", "budget=0.2, processes=1")
    (tmp_path / "test_speed.py").write_text(briefly)
    for code in (old, new):
        (tmp_path / "mypackage.py").write_text(code)
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-m", "Change")
    git(tmp_path, "worktree", "add", "--detach", "base", "HEAD~")
    git(tmp_path, "worktree", "add", "--detach", "head", "HEAD")

    summary = tmp_path / "summary.md"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_speed.py"],
        cwd=tmp_path,
        env=os.environ | {"GITHUB_STEP_SUMMARY": str(summary)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert ("beyond the 5% allowed" in done.stdout) == bool(status)
    assert re.search(rf"^\| head \|.* \| {verdict} \|", summary.read_text(), re.MULTILINE)


def test_a_build_that_takes_its_code_from_elsewhere_fails(tmp_path, monkeypatch):
    installed = tmp_path / "venv"
    installed.mkdir()
    (installed / "mypackage.py").write_text(LINEAR)
    monkeypatch.syspath_prepend(installed)

    def build():
        from mypackage import unique_words

        return lambda: unique_words("ab")

    with pytest.raises(bb.BaselineError, match="imported nothing from"):
        bb.compare({"head": bb.Isolated(build).in_checkout(tmp_path)}, 0.01)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/mypackage.py").write_text(LINEAR)
    with pytest.raises(bb.BaselineError, match="an installed mypackage"):
        bb.compare({"head": bb.Isolated(build).in_checkout(tmp_path)}, 0.01)
    with pytest.raises(ValueError, match="there is no folder"):
        bb.Isolated(build).in_checkout(tmp_path / "missing")


def against_one_second(seconds):
    rounds = np.broadcast_to(seconds, 6).reshape(1, 6, 1).astype(float).tolist()
    records = [
        CandidateRecord("base", "ok", samples=[[[1.0]] * 6]),
        CandidateRecord("@head|", "ok", samples=rounds),
        CandidateRecord("wrong", "mismatch", "output is 2"),
    ]
    return bb.Comparison(ComparisonRecord(records, 1, bb.machine(), now()))


def test_the_whole_interval_decides():
    against_one_second(1.049).assert_not_slower("@head|", percent=5)
    with pytest.raises(AssertionError, match=r"is 1\.05× slower, which is beyond the 5%"):
        against_one_second(1.051).assert_not_slower("@head|", percent=5)
    with pytest.warns(bb.ResultWarning, match="may be over 5% slower"):
        against_one_second([1, 1.1, 1.1, 1.1, 1.1, 1.2]).assert_not_slower("@head|", percent=5)


def test_a_candidate_with_no_time_fails_and_the_baseline_is_refused():
    with pytest.raises(AssertionError, match="output is 2"):
        against_one_second(1).assert_not_slower("wrong", percent=5)
    with pytest.raises(ValueError, match="is the baseline"):
        against_one_second(1).assert_not_slower("base", percent=5)


def test_names_stay_text_in_markdown():
    assert "| @\u2060head\\| |" in against_one_second(2).to_markdown()
