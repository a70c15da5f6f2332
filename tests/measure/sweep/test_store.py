import functools
import logging
import os
import subprocess
import sys

import pandas as pd
import pytest

import benchbook as bb
from benchbook._core.arguments import quick
from benchbook._core.errors import BadInput
from benchbook._measure.sweep.fingerprint import fingerprint

DEFINITIONS = """
import dataclasses, enum, functools, os, re, time
import numpy as np
import benchbook as bb

SCALE = 1
NAMES = {"a", "b", "c", "d"}
WEIGHTS = np.arange(4)
PATTERN = re.compile("x")

class Kind(enum.Enum):
    ONE = 1

@dataclasses.dataclass
class Config:
    offset: int = 0
    @property
    def twice(self):
        return 2 * self.offset

@functools.cache
def helper(n):
    return n + 0 if n < 100 else helper(n - 1)

def build():
    import inner
    return lambda: inner.VALUE

def study(n, config, default=0):
    import outer
    while n == 2 and os.path.exists("wait"):
        open("waiting", "w").close()
        time.sleep(0.05)
    bb.compare({"a": bb.Isolated(build)}, 0.01, processes=1)
    return {"y": helper(n) * SCALE + len(NAMES) + WEIGHTS.sum() + config.twice + Kind.ONE.value
            + outer.VALUE + default + len(PATTERN.pattern)}

POINTS = bb.grid(n=[1], config=[Config()])
"""
SCRIPT = f"""{DEFINITIONS}
print(*(row["reused"] for row in bb.sweep(study, POINTS, store="store").rows()))
"""


@pytest.fixture
def project(tmp_path):
    for name, text in {"run": SCRIPT, "outer": "VALUE = 1\n", "inner": "VALUE = 1\n"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def run(project):
    return subprocess.check_output([sys.executable, "-B", "run.py"], cwd=project, text=True).strip()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_new_interpreter_reuses_a_result_until_anything_behind_it_changes(project):
    assert run(project) == "False"
    edit(project / "run.py", "SCALE = 1", "# A comment moves every line.\nUNUSED = 5\nSCALE = 1")
    assert run(project) == "True"
    for name in ("run", "outer", "inner"):
        edit(project / f"{name}.py", "= 1\n", "= 22\n")
        assert run(project) == "False", name


def fingerprint_of_script(text):
    namespace = {"__name__": "__main__"}
    exec(text, namespace)
    return fingerprint((namespace["study"], namespace["POINTS"]))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 1", "SCALE = 2"),
        ("n + 0", "n + 1"),
        ("arange(4)", "arange(1, 5)"),
        ("2 * self", "3 * self"),
        ("Config()]", "Config(1)]"),
        ("default=0", "default=1"),
    ],
)
def test_a_fingerprint_changes_with_anything_that_the_study_refers_to(old, new):
    original = fingerprint_of_script(DEFINITIONS)
    assert fingerprint_of_script(DEFINITIONS) == original
    assert fingerprint_of_script(DEFINITIONS.replace(old, new)) != original


def test_points_finished_before_a_kill_are_kept(project, eventually):
    edit(project / "run.py", "n=[1]", "n=[1, 2]")
    (project / "wait").touch()
    environment = os.environ | {"TMPDIR": str(project)}
    with subprocess.Popen([sys.executable, "run.py"], cwd=project, env=environment) as parent:
        try:
            eventually((project / "waiting").exists)
        finally:
            parent.kill()
    (project / "wait").unlink()
    assert run(project) == "True False"


def reused(store, study=dict, points=({"n": 1},)):
    return list(bb.sweep(study, points, store=store).table["reused"])


def test_a_reused_row_keeps_its_figures_and_shows_its_date(tmp_path):
    first, second = (bb.sweep(lambda: {"pid": os.getpid()}, [{}], tmp_path) for _ in range(2))
    pd.testing.assert_frame_equal(first.table.assign(reused=True), second.table)
    assert first.table["measured_at"][0] in repr(second)


def test_failed_points_are_done_again(tmp_path):
    def study(n):
        return {"size": (tmp_path / "needed").stat().st_size if n else 0}

    with pytest.warns(bb.ResultWarning):
        reused(tmp_path / "store", study, bb.grid(n=[0, 1]))
    (tmp_path / "needed").touch()
    assert reused(tmp_path / "store", study, bb.grid(n=[0, 1])) == [True, False]


def test_points_that_only_look_alike_are_kept_apart(tmp_path):
    reused(tmp_path)
    assert reused(tmp_path, points=bb.grid(n=[1, 1, 1.0, True, "1"])) == [True] + [False] * 4


def test_a_tensor_counts_by_value():
    import torch

    def model(seed):
        torch.manual_seed(seed)
        return torch.nn.Linear(2, 2)

    assert fingerprint(model(0)) == fingerprint(model(0)) != fingerprint(model(1))


def test_another_library_version_or_machine_is_not_served(tmp_path, monkeypatch):
    metadata = tmp_path / "site" / "thing-1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: thing\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert reused(tmp_path) + reused(tmp_path) == [False, True]
    metadata.write_text("Name: thing\nVersion: 2\n")
    assert reused(tmp_path) == [False]
    monkeypatch.setattr("platform.node", lambda: "another")
    assert reused(tmp_path) == [False]


def test_resuming_starts_no_process(tmp_path, monkeypatch):
    reused(tmp_path)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert reused(tmp_path) == [True]


def test_a_hit_is_logged_with_its_file(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "benchbook")
    reused(tmp_path)
    assert "store hit" not in caplog.text
    reused(tmp_path)
    (file,) = tmp_path.iterdir()
    assert f"store hit: {file}" in caplog.text


def test_a_store_that_is_no_folder_is_the_users_mistake():
    with pytest.raises(BadInput, match="must be a writable folder"):
        reused(__file__)


def test_a_damaged_entry_is_set_aside_and_a_newer_one_refused(tmp_path):
    reused(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_text("{")
    with pytest.warns(bb.ResultWarning, match="is damaged"):
        assert reused(tmp_path) == [False]
    assert entry.with_suffix(".damaged").read_text() == "{"
    edit(entry, '"format_version":1', '"format_version":99')
    with pytest.raises(ValueError, match="upgrade benchbook"):
        reused(tmp_path)


def test_a_wrapper_counts_with_its_own_state(tmp_path):
    def study(n):
        return {"y": n}

    first, second = (functools.update_wrapper(functools.partial(study, n), study) for n in (1, 2))
    assert [bb.sweep(f, [{}], tmp_path).table["y"][0] for f in (first, second)] == [1, 2]


def test_an_import_that_leads_to_another_file_is_measured_again(tmp_path, monkeypatch):
    def study():
        import checkout

        return {"y": checkout.VALUE}

    for value in (1, 2):
        folder = tmp_path / str(value)
        folder.mkdir()
        (folder / "checkout.py").write_text(f"VALUE = {value}")
        monkeypatch.syspath_prepend(folder)
        assert bb.sweep(study, [{}], tmp_path / "store").table["y"][0] == value


def test_quick_and_full_runs_keep_their_own_results(tmp_path, monkeypatch):
    def study():
        return {"size": 10 if quick() else 1000}

    found = []
    for setting in "1010":
        monkeypatch.setenv("BENCHBOOK_QUICK", setting)
        found += bb.sweep(study, [{}], store=tmp_path).table[["size", "reused"]].to_numpy().tolist()
    assert found == [[10, False], [1000, False], [10, True], [1000, True]]


def test_a_point_with_an_unavailable_candidate_runs_again(tmp_path):
    def study(device):
        def accelerated():
            if not os.path.exists(device):
                raise bb.Unavailable("no device")
            return 0

        return bb.compare({"cpu": int, "accelerated": accelerated}, 0.01)

    found = []
    device = tmp_path / "device"
    for _ in range(3):
        row = bb.sweep(study, [{"device": str(device)}], store=tmp_path / "store").table.iloc[1]
        found.append((row.status, row.reused))
        device.touch()
    assert found == [("unavailable", False), ("ok", False), ("ok", True)]
