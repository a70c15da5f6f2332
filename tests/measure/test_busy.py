import subprocess
import sys
import time
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

import benchbook as bb
from benchbook._measure import busy
from benchbook._models.run import gate
from benchbook._models.run.page import run_page

Times = namedtuple("Times", ["user", "idle", "steal"])


def spin(seconds=0.005):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@pytest.fixture
def alone(monkeypatch):
    """A machine of two CPUs that runs only this test's processes, whatever the real one does."""
    me, stolen = psutil.Process(), [0.0]

    def cpu_times(percpu):
        used = sum(sum(p.cpu_times()[:4]) for p in (me, *me.children(recursive=True)))
        return [Times(used / 2, time.monotonic(), stolen[0] * time.monotonic())] * 2

    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 1])
    monkeypatch.setattr(busy, "_container", lambda: (None, 0))
    return stolen


def test_beside_a_busy_process_every_outlet_warns(tmp_path):
    burn = [sys.executable, "-c", "while True: pass"]
    burners = [subprocess.Popen(burn) for _ in psutil.Process().cpu_affinity()]
    try:
        bb.compare({"a": spin, "b": spin}, 1).save(tmp_path / "r.json")
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    result = bb.load(tmp_path / "r.json")
    assert (result.table["busy_share"] > 0.2).all()
    assert "busy share" in repr(result)
    said = (result.summary(), repr(result), run_page(result), gate.doubts(result._record, 50)[-1])
    assert all("The machine was busy" in text for text in said)


@pytest.mark.parametrize("where", ["here", "isolated", "pool"])
def test_the_candidates_own_work_is_no_warning(alone, where):
    with ProcessPoolExecutor(1) as pool:
        pool.submit(int).result()
        candidate = {
            "here": spin,
            "isolated": bb.Isolated(lambda: spin),
            "pool": lambda: pool.submit(spin).result(),
        }[where]
        result = bb.compare({"a": candidate}, 1, processes=1)
    assert result.table["busy_share"][0] < 0.1
    assert "busy" not in repr(result) + result.summary()


def test_time_that_the_host_steals_counts(alone):
    alone[0] = 0.3
    result = bb.compare({"a": spin}, 1)
    assert result.table["busy_share"][0] == pytest.approx(0.3, abs=0.05)
    assert "The machine was busy" in result.summary()


@pytest.mark.parametrize("within", [0, 0.4])
def test_under_a_quota_only_work_in_the_container_counts_while_cpus_are_spare(
    alone, monkeypatch, within
):
    alone[0] = 0.3
    monkeypatch.setattr(
        busy, "_container", lambda: (1, time.process_time() + within * time.monotonic())
    )
    assert bb.compare({"a": spin}, 0.5).table["busy_share"][0] == pytest.approx(within, abs=0.05)
