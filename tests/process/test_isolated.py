"""These run on Windows too, under Wine, which has no PyTorch."""

import contextlib
import ctypes
import gc
import importlib.util
import json
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import types
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest

import benchbook as bb
from benchbook._process import system

BEAT = "while True: open({!r}, 'a').write('.'); __import__('time').sleep(0.002)"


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


def test_the_others_and_their_children_are_suspended_during_a_turn(tmp_path, eventually):
    beats = [tmp_path / "thread", tmp_path / "child"]

    def moving():
        before = [path.stat().st_size for path in beats]
        time.sleep(0.05)
        return [path.stat().st_size > size for path, size in zip(beats, before, strict=True)]

    def awake():
        thread, child = (BEAT.format(str(path)) for path in beats)
        threading.Thread(target=exec, args=[thread], daemon=True).start()
        subprocess.Popen([sys.executable, "-c", child])
        eventually(lambda: all(path.exists() for path in beats))
        return lambda: eventually(lambda: all(moving())) or [False, False]

    candidates = {"a": bb.Isolated(awake), "b": bb.Isolated(lambda: moving)}
    assert list(bb.compare(candidates, 0.05, processes=1).table["status"]) == ["ok", "ok"]


def test_peak_memory_is_each_candidates_own():
    def build(megabytes):
        return lambda: bool(np.ones(megabytes * 2**17).any())

    ballast = np.ones(200 * 2**17)
    candidates = {
        "small": bb.Isolated(build, megabytes=1),
        "large": bb.Isolated(build, megabytes=101),
    }
    result = bb.compare(candidates, 0.01, processes=1)
    small, large = result.table["peak_memory_bytes"] / 2**20
    assert small < ballast.nbytes / 2**20
    assert large - small == pytest.approx(100, abs=15)


def test_each_way_to_die_has_its_status_and_the_rest_are_timed():
    def die():
        if sys.platform == "win32":  # As a crash in native code ends it.
            ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), 0xC0000005)
        os.kill(os.getpid(), signal.SIGKILL)

    candidates = {
        "fine": constant(),
        "kill": bb.Isolated(lambda: die),
        "exit": bb.Isolated(lambda: os._exit(3)),
        "no callable": bb.Isolated(int),
        "no pickle": bb.Isolated(constant, value=threading.Lock()),
        "loud": bb.Isolated(lambda: print("x" * 10**6) or constant()),
    }
    with pytest.warns(bb.ResultWarning):
        table = bb.compare(candidates, 0.05, processes=1).table
    assert list(table["status"]) == ["ok", "killed", "failed", "failed", "failed", "ok"]
    death = "access violation" if sys.platform == "win32" else "SIGKILL"
    causes = [death, "status 3", "return a callable", "cannot be sent"]
    assert all(cause in text for cause, text in zip(causes, table["message"][1:5], strict=True))


def test_a_candidate_that_hangs_times_out_and_the_rest_are_timed():
    candidates = {"fine": constant(), "hang": bb.Isolated(lambda: lambda: time.sleep(600))}
    with pytest.warns(bb.ResultWarning):
        table = bb.compare(candidates, 0.01, timeout=0.5, processes=1).table
    assert list(table["status"]) == ["ok", "timeout"]
    assert "after 0.5 s" in table["message"][1]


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
            ones=lambda *shape, **options: space(cos=lambda: None),
            float32=None,
            cuda=space(is_initialized=lambda: True, synchronize=synchronize),
            xpu=space(is_initialized=lambda: False),
            backends=space(mps=space(is_available=lambda: False)),
            device=space(get_device=lambda: "gpu:0", synchronize=synchronize),
        )
        return lambda: queue.append(0.01)

    (row,) = bb.compare({"a": bb.Isolated(build)}, 0.01, processes=1).table.itertuples()
    assert min(row.median_s, row.first_call_s) >= 0.01


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_inductor_without_a_compiler_is_unavailable(monkeypatch):
    def build():
        import torch

        compiled = torch.compile(lambda x: (x.sin() + 1).sum())
        return lambda: compiled(torch.zeros(8))

    monkeypatch.setenv("CXX", "no-such-compiler")
    table = bb.compare({"a": constant(8.0), "b": bb.Isolated(build)}, 0.01).table
    assert table["status"][1] == "unavailable"
    assert "C++ compiler" in table["message"][1]


def test_only_one_holder_has_the_machines_lock(eventually):
    def try_lock():
        try:
            os.close(system.lock_machine())
        except BlockingIOError:
            return {"free": False}
        return {"free": True}

    def hold():
        with contextlib.suppress(BlockingIOError):  # Another test may have it for a while.
            held.append(system.lock_machine())
        return held

    held = []
    eventually(hold, 200)
    try:
        assert not bb.sweep(try_lock, [{}]).table["free"][0]
    finally:
        os.close(*held)
    eventually(lambda: try_lock()["free"], 200)


def test_python_takes_an_environments_folder_and_runs_there(command, dense, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("env")  # There is a program of that name too.
    venv.create(folder)
    libraries = sysconfig.get_path("purelib", "venv", {"base": folder})
    Path(libraries, "ours.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--engines", "ort", "--budget", 0.05, "--processes", 1, "--json"]
    status, out, err = command("run", dense, "--python", folder, *flags)
    assert (status, err) == (0, "")
    assert json.loads(out)[0]["status"] == "ok"
    Path(libraries, "ours.pth").unlink()
    assert "with NumPy" in command("run", dense, "--python", folder, *flags)[2]


@pytest.mark.parametrize("own_threshold", [None, 1234])
def test_timed_calls_collect_garbage_as_usual_or_as_their_build_says(own_threshold):
    def build():
        if own_threshold:
            gc.set_threshold(own_threshold)
        return lambda: gc.get_threshold()[0]

    expected = own_threshold or bb.isolate(gc.get_threshold)[0]
    result = bb.compare({"a": bb.Isolated(build)}, 0.01, reference=expected, processes=1)
    assert result.row(candidate="a")["error"] == 0
