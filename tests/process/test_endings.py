"""However a run ends, it does end, and leaves no process and no file."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from benchbook._process.cleanup import temporary_files_in

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, or POSIX signals")
ENDINGS = ["kill", *(pytest.param(name, marks=posix) for name in ("SIGTERM", "SIGINT"))]
NESTED = """
import os, subprocess, sys, tempfile, time, benchbook as bb
SLEEP = [sys.executable, "-c", "import time; time.sleep(600)"]
def note(pid):
    with open("pids", "a") as file:
        print(pid, file=file)
def idle():
    note(os.getpid())
    note(subprocess.Popen(SLEEP).pid)
    note(subprocess.Popen(SLEEP, start_new_session=sys.platform != "darwin").pid)
    return int
def busy():
    held = tempfile.NamedTemporaryFile(delete=False)
    note(os.getpid())
    time.sleep(600)
def study():
    note(os.getpid())
    bb.compare({"idle": bb.Isolated(idle), "busy": bb.Isolated(busy)})
bb.sweep(study, [{}])
"""
FORKING = """
import multiprocessing, os, pathlib, time, benchbook as bb
def build():
    pathlib.Path("worker").write_text(str(os.getpid()))
    return lambda: [1, 2]
pools = []
def pooled():
    pools[:] = pools or [multiprocessing.get_context("fork").Pool(2)]
    if os.environ.get("STALL"):
        os.kill(os.getpid(), 9) if os.fork() else time.sleep(60)
    return pools[0].map(abs, [-1, -2])
table = bb.compare({"isolated": bb.Isolated(build), "pool": pooled}, 0.05, processes=1).table
print(*table["status"])
"""
BUSY_STUDY = """
import os, pathlib, time
try:
    pathlib.Path({pid_file!r}).write_text(str(os.getpid()))
    time.sleep(600)
finally:
    os.mkdir({tidied!r})
"""


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


@pytest.fixture
def start(tmp_path, temporary):
    """Start Python, with its temporary files in a folder of their own."""
    environment = os.environ | temporary_files_in(str(temporary))
    del environment["BENCHBOOK_SCRATCH"]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    if os.name == "posix":  # A shell's background job ignores Ctrl+C.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        options["start_new_session"] = True

    def run(*arguments, **variables):
        command = [sys.executable, *map(str, arguments)]
        child = stack.enter_context(
            subprocess.Popen(command, env=environment | variables, **options)
        )
        stack.callback(child.kill)
        if os.name == "posix":
            stack.callback(sweep_up, child.pid)
        return child

    def sweep_up(group):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    with contextlib.ExitStack() as stack:
        yield run


def end(child, how):
    if how == "kill":
        child.kill()
    else:
        child.send_signal(getattr(signal, how))
    return child.wait(30)


@pytest.mark.parametrize("how", ENDINGS)
def test_nothing_outlives_the_parent_even_suspended(
    start, tmp_path, temporary, eventually, gone, how
):
    pids = tmp_path / "pids"
    pids.touch()
    parent = start("-c", NESTED)
    eventually(lambda: len(pids.read_text().split()) == 5, 120)
    assert not any(map(gone, pids.read_text().split()))
    assert any(path.is_file() for path in temporary.rglob("*"))
    end(parent, how)
    eventually(lambda: all(map(gone, pids.read_text().split())))
    eventually(lambda: not any(temporary.iterdir()))


@pytest.mark.parametrize("how", ENDINGS)
def test_a_run_that_is_ended_leaves_no_copy_of_the_model(start, dense, temporary, eventually, how):
    run = start("-m", "benchbook", "run", dense, "--engines", "ort,ort-fp16", "--budget", 100)
    eventually(lambda: any("fp16.onnx" in files for *_, files in os.walk(temporary)), 60)
    status = end(run, how)
    if how != "kill":  # It tidies up before it exits, since a container's end kills the watchdogs.
        assert (status, list(temporary.glob("bb-*"))) == (128 + getattr(signal, how), [])
    eventually(lambda: not any(temporary.glob("bb-*")))


@pytest.mark.parametrize("how", ENDINGS)
def test_a_gallery_that_is_ended_ends_its_study(start, tmp_path, temporary, eventually, gone, how):
    pytest.importorskip("sphinx_gallery")
    (tmp_path / "studies").mkdir()
    pid = tmp_path / "pid"
    pid.touch()
    study = BUSY_STUDY.format(pid_file=str(pid), tidied=str(tmp_path / "tidied"))
    (tmp_path / "studies/plot_busy.py").write_text(study)
    gallery = start("-m", "benchbook", "gallery", "studies", "-o", "site")
    eventually(pid.read_text, 120)
    end(gallery, how)
    eventually(lambda: gone(pid.read_text()) and not any(temporary.iterdir()))
    assert (tmp_path / "tidied").exists() == (how != "kill")


@posix
def test_a_local_candidate_may_fork_a_pool_beside_an_isolated_one(start):
    assert start("-c", FORKING).communicate(timeout=60)[0].split() == [b"ok", b"ok"]


@posix
def test_a_fork_keeps_no_worker_alive_after_its_parent(start, tmp_path, eventually, gone):
    assert start("-c", FORKING, STALL="1").wait(60) == -signal.SIGKILL
    eventually(lambda: gone((tmp_path / "worker").read_text()), 10)
