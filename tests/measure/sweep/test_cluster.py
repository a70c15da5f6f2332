import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

import benchbook as bb
from benchbook._core.errors import BadInput

# A real worker, which reports the host name that it is given.
WORKER = """
import os, platform, sys
name = os.environ["BENCHBOOK_MACHINE"] = sys.argv.pop(1)
os.environ["PYTHONHASHSEED"] = "6640"  # As a nanny does.
platform.node = lambda: name
from distributed.cli.dask_worker import main
main()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(
                [sys.executable, *arguments, *loopback, f"--scheduler-file={folder / 'address'}"],
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": "65536"},
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)

        start("-m", "distributed.cli.dask_scheduler", "--port=0")
        for name in ["left", "left", "right"]:
            start("-c", WORKER, name, "--no-nanny", "--nthreads=2")
        with distributed.Client(scheduler_file=folder / "address", timeout=60) as client:
            client.wait_for_workers(3, timeout=60)
        yield json.loads((folder / "address").read_text())["address"]


def test_a_machine_times_one_point_at_once_even_for_two_sweeps(cluster):
    def span(n):
        start = time.time()
        time.sleep(0.2)
        return {"start": start, "end": time.time()}

    with ThreadPoolExecutor() as pool:
        sweeps = list(
            pool.map(lambda _: bb.sweep(span, bb.grid(n=range(2)), scheduler=cluster), "ab")
        )
    assert set(sweeps[0].table["machine"]) == {"left", "right"}
    # The workers share this host, whatever they call it, so no two points may overlap.
    spans = sorted(tuple(row) for runs in sweeps for row in runs.table[["start", "end"]].to_numpy())
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(spans))


def test_a_comparison_stays_whole_without_dasks_tuning_and_is_stored(cluster, tmp_path):
    def build():
        tuning = os.environ.get("MALLOC_TRIM_THRESHOLD_") or os.environ.get("PYTHONHASHSEED")
        return lambda: (os.environ["OMP_NUM_THREADS"], tuning)

    def study(cores):
        pair = {n: bb.Isolated(build) for n in "ab"}
        return bb.compare(pair, 0.02, reference=(str(cores), None), processes=1)

    points = bb.grid(cores=[bb.machine().cores])
    first, second = (bb.sweep(study, points, tmp_path, scheduler=cluster).table for _ in range(2))
    assert list(first["status"]) == ["ok", "ok"]
    assert first["machine"].nunique() == 1
    assert list(second["reused"]) == [True, True]


def test_a_killed_client_leaves_no_point_running(cluster, tmp_path, eventually, gone):
    code = (
        "import os, pathlib, time, benchbook as bb\n"
        f"def study(): pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch(); time.sleep(600)\n"
        f"bb.sweep(study, [{{}}], scheduler={cluster!r})"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as client:
        try:
            eventually(lambda: any(tmp_path.iterdir()))
        finally:
            client.kill()
    eventually(lambda: gone(next(tmp_path.iterdir()).name))


def test_a_lost_workers_point_is_redone(cluster, tmp_path):
    def study():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            os.kill(os.getppid(), signal.SIGKILL)  # The worker that this test's fixture started.
            time.sleep(600)
        return {"attempt": 2}

    assert list(bb.sweep(study, [{}], scheduler=cluster).table["attempt"]) == [2]


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_is_a_clear_error(listening, monkeypatch):
    monkeypatch.setattr("benchbook._measure.sweep.cluster.CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listening:
            ours.listen()
        with pytest.raises(BadInput, match="cannot reach a Dask scheduler at tcp://127") as caught:
            bb.sweep(dict, [{}], scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert isinstance(caught.value, ConnectionError)
