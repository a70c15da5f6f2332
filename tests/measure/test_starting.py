import os
import sys
import time

import benchbook as bb


def test_a_users_builds_run_one_at_a_time(tmp_path):
    def build(log):
        with open(log, "a", buffering=1) as file:
            print("start", file=file)
            time.sleep(0.2)
            print("end", file=file)
        return int

    pair = {name: bb.Isolated(build, log=tmp_path / "log") for name in "ab"}
    bb.compare(pair, 0.05, processes=1)
    assert (tmp_path / "log").read_text().split() == ["start", "end"] * 2


def test_a_setting_made_before_an_import_still_comes_first():
    def build():
        os.environ["MODE"] = str("onnxruntime" in sys.modules)
        import onnxruntime  # noqa: F401

        return lambda: os.environ["MODE"]

    pair = {name: bb.Isolated(build) for name in "ab"}
    assert list(bb.compare(pair, 0.05, reference="False", processes=1).table.status) == ["ok"] * 2


def test_an_import_that_fails_costs_only_its_row():
    def build():
        import numpy.absent  # noqa: F401

    pair = {"a": bb.Isolated(lambda: int), "b": bb.Isolated(build)}
    row = bb.compare(pair, 0.05, expect={"b": "failed"}, processes=1).table.iloc[1]
    assert "No module named 'numpy.absent'" in row.message
