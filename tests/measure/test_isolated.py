import os
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import psutil
import pytest

import benchbook as bb


def constant(value=1):
    return lambda: value


def test_each_candidate_gets_fresh_processes_and_none_is_left(tmp_path):
    def build(name):
        (tmp_path / f"{name}-{os.getpid()}").touch()
        return int

    before = psutil.Process().children()
    result = bb.compare({n: bb.Isolated(build, name=n) for n in "ab"}, 0.1, processes=3)
    assert list(result.table["processes"]) == [3, 3]
    assert set(result.samples["process"]) == {0, 1, 2}
    assert len({path.name[2:] for path in tmp_path.iterdir()} - {str(os.getpid())}) == 6
    assert psutil.Process().children() == before


def test_a_slow_start_gets_one_process_and_the_page_says_so():
    result = bb.compare({"a": bb.Isolated(lambda: time.sleep(0.3) or int)}, 0.05)
    assert result.table["processes"][0] == 1
    assert "leaves out the spread between processes" in repr(result)


def test_the_others_are_suspended_during_a_turn(tmp_path):
    def first():
        (tmp_path / "pid").write_text(str(os.getpid()))
        return constant("stopped")

    def second():
        return psutil.Process(int((tmp_path / "pid").read_text())).status

    result = bb.compare({"a": bb.Isolated(first), "b": bb.Isolated(second)}, 0.05)
    assert list(result.table["status"]) == ["ok", "ok"]


def test_every_engine_gets_the_threads_of_the_callers_cpus(monkeypatch):
    def build():
        import torch

        from benchbook._core.threads import default_threads

        counts = [
            torch.get_num_threads(),
            default_threads(),
            int(os.environ["OPENBLAS_NUM_THREADS"]),
        ]
        return constant(counts)

    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        result = bb.compare({"a": bb.Isolated(build)}, 0.01, reference=[1, 1, 1])
    finally:
        os.sched_setaffinity(0, allowed)
    assert result.table["threads"][0] == 1
    assert os.environ["OMP_NUM_THREADS"] == "7"


def test_peak_memory_is_each_candidates_own():
    def build(megabytes):
        return lambda: bool(np.ones(megabytes * 2**17).any())

    ballast = np.ones(200 * 2**17)
    result = bb.compare({str(n): bb.Isolated(build, megabytes=n) for n in (1, 101)}, 0.01)
    small, large = result.table["peak_memory_bytes"] / 2**20
    assert small < ballast.nbytes / 2**20
    assert large - small == pytest.approx(100, abs=15)


def test_each_way_to_die_has_its_status_and_the_rest_are_timed():
    candidates = {
        "fine": constant(),
        "kill": bb.Isolated(lambda: lambda: os.kill(os.getpid(), signal.SIGKILL)),
        "exit": bb.Isolated(lambda: os._exit(3)),
        "hang": bb.Isolated(lambda: lambda: time.sleep(600)),
        "no callable": bb.Isolated(int),
        "no pickle": bb.Isolated(constant, value=threading.Lock()),
        "loud": bb.Isolated(lambda: print("x" * 10**7) or constant()),
    }
    with pytest.warns(bb.ResultWarning):
        table = bb.compare(candidates, 0.05, timeout=3, processes=1).table
    assert list(table["status"]) == ["ok", "killed", "failed", "timeout", "failed", "failed", "ok"]
    causes = ["SIGKILL", "status 3", "after 3 s", "return a callable", "cannot be sent"]
    assert all(cause in text for cause, text in zip(causes, table["message"][1:6], strict=True))


def test_a_baseline_that_differs_between_processes_is_told_to_seed():
    with pytest.raises(bb.BaselineError, match="seed its random numbers"):
        bb.compare({"a": bb.Isolated(lambda: constant(os.getpid()))}, 0.01, processes=2)


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_the_wait_for_a_device_is_inside_the_timed_span(framework):
    def build():
        queue = []

        def synchronize():
            while queue:
                time.sleep(queue.pop())

        space = types.SimpleNamespace
        sys.modules[framework] = space(
            cuda=space(is_initialized=lambda: True, synchronize=synchronize),
            xpu=space(is_initialized=lambda: False),
            backends=space(mps=space(is_available=lambda: False)),
            device=space(get_device=lambda: "gpu:0", synchronize=synchronize),
        )
        return lambda: queue.append(0.01)

    (row,) = bb.compare({"a": bb.Isolated(build)}, 0.01).table.itertuples()
    assert min(row.median_s, row.first_call_s) >= 0.01


def test_inductor_without_a_compiler_is_unavailable(monkeypatch):
    def build():
        import torch

        compiled = torch.compile(lambda x: (x.sin() + 1).sum())
        return lambda: compiled(torch.zeros(8))

    monkeypatch.setenv("CXX", "no-such-compiler")
    table = bb.compare({"a": constant(8.0), "b": bb.Isolated(build)}, 0.01).table
    assert table["status"][1] == "unavailable"
    assert "C++ compiler" in table["message"][1]


PARENT = """
import os, subprocess, sys, time, benchbook as bb
def note(pid):
    with open("pids", "a") as file:
        print(pid, file=file)
def idle():
    note(os.getpid())
    note(subprocess.Popen(["sleep", "600"]).pid)
    note(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    return int
def busy():
    note(os.getpid())
    time.sleep(600)
def study():
    note(os.getpid())
    bb.compare({"idle": bb.Isolated(idle), "busy": bb.Isolated(busy)})
bb.sweep(study, [{}])
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_descendant_outlives_the_parent_even_suspended(tmp_path, eventually, gone, number):
    pids = tmp_path / "pids"
    pids.touch()
    with subprocess.Popen(
        [sys.executable, "-c", PARENT],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            eventually(lambda: len(pids.read_text().split()) == 5)
            assert psutil.Process(int(pids.read_text().split()[1])).status() == "stopped"
        finally:
            parent.send_signal(number)
    eventually(lambda: all(map(gone, pids.read_text().split())))
