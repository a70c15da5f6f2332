import subprocess
import sys
import time
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import proclimits
import psutil
import pytest

import benchbook as bb
from benchbook._models.run import gate
from benchbook._models.run.page import run_page

Times = namedtuple("Times", ["user", "idle", "steal"])
BUDGET_S = 0.5


def spin(seconds=0.005):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@pytest.fixture
def alone(monkeypatch):
    """A machine of two CPUs that runs only this test's processes, whatever the real one does."""
    process = psutil.Process()
    host = SimpleNamespace(stolen_share=0.0)

    def cpu_times(percpu):
        family = [process, *process.children(recursive=True)]
        used_s = sum(sum(member.cpu_times()[:4]) for member in family)
        now = time.monotonic()
        cpu = Times(user=used_s / 2, idle=now, steal=host.stolen_share * now)
        return [cpu, cpu]

    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 1])
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: None)
    return host


def test_beside_a_busy_process_every_report_warns(tmp_path):
    burn = [sys.executable, "-c", "while True: pass"]
    burners = [subprocess.Popen(burn) for _ in psutil.Process().cpu_affinity()]
    try:
        bb.compare({"a": spin, "b": spin}, BUDGET_S).save(tmp_path / "r.json")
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
            # Not spin, for which the worker would have to import this whole module.
            "isolated": bb.Isolated(lambda: lambda: sum(range(10**5))),
            "pool": lambda: pool.submit(spin).result(),
        }[where]
        result = bb.compare({"a": candidate}, BUDGET_S, processes=1)
    assert result.table["busy_share"][0] < 0.1
    assert "busy" not in repr(result) + result.summary()


def test_time_that_the_host_steals_counts(alone):
    alone.stolen_share = 0.3
    result = bb.compare({"a": spin}, BUDGET_S)
    assert result.table["busy_share"][0] == pytest.approx(0.3, abs=0.05)
    assert "The machine was busy" in result.summary()


@pytest.mark.parametrize("within", [0, 0.4])
def test_under_a_quota_only_work_in_the_container_counts_while_cpus_are_spare(
    alone, monkeypatch, within
):
    alone.stolen_share = 0.3
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 1)
    monkeypatch.setattr(
        proclimits, "get_cpu_usage", lambda: time.process_time() + within * time.monotonic()
    )
    result = bb.compare({"a": spin}, 0.2)
    assert result.value("busy_share") == pytest.approx(within, abs=0.05)
