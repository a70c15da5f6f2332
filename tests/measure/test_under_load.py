import os
import time

import pytest

import benchbook as bb


def sleeper(seconds):
    return lambda: time.sleep(seconds) or 1


def test_workers_run_at_once_and_latency_includes_the_queue():
    layouts = {"one": (1, 1), "four": (4, 1)}
    worker = bb.Isolated(sleeper, seconds=0.004)
    capacity, latency = bb.under_load(worker, layouts, [0.12, 0.5], limit=5, requests=500)
    # Sleeping takes no CPU, so this holds on a busy machine too.
    assert 2 < capacity.row(candidate="four")["speedup"] < 6
    one, four, overloaded, busy = latency.rows()
    assert one["p99_high_s"] >= one["p99_s"] >= one["p99_low_s"] > one["p50_s"] > four["p50_s"]
    assert min(four["p50_s"], busy["p50_s"]) > 0.004
    assert (overloaded["message"], overloaded["p99_s"]) == ("it cannot keep up", None)
    assert capacity.value("requests_per_s", candidate="one") < 250
    assert [row["within_limit"] for row in latency.rows()] == [True, True, False, True]
    assert latency.leaders() == ["four"]
    assert "requests a second, by four, with a p99 of " in latency.summary()
    assert latency.summary(limit=0.004).startswith("No layout is surely within")


def test_a_queue_that_cannot_reach_its_steady_state_has_no_latency():
    worker = bb.Isolated(sleeper, seconds=0.001)
    row = bb.under_load(worker, {"one": (1, 1)}, [0.95], requests=500)[1].row()
    assert (row["p99_s"], row["p50_s"]) == (None, None)
    assert "to reach a steady state" in row["message"]


def test_a_layout_that_is_wrong_or_dies_gets_no_figures():
    def build():
        threads, calls = os.environ["OMP_NUM_THREADS"], iter(range(10**9))
        return lambda: os._exit(3) if threads == "3" and next(calls) > 200 else threads == "2"

    layouts = {"right": (1, 1), "wrong": (1, 2), "dies": (2, 3)}
    with pytest.warns(bb.ResultWarning) as warned:
        results = bb.under_load(bb.Isolated(build), layouts, [0.1], requests=500)
    assert len(warned) == 2
    for result, figure in zip(results, ("speedup", "p99_s"), strict=True):
        assert [row["status"] for row in result.rows()] == ["ok", "mismatch", "failed"]
        assert [row[figure] is None for row in result.rows()] == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"layouts": {"a": 2}}, "layouts must give"),
        ({"layouts": {"a": (0, 1)}}, "whole number"),
        ({"loads": [1.5]}, "between 0 and 1"),
        ({"limit": -1}, "limit must be a positive"),
        ({"requests": 10}, "500 requests or more"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        bb.under_load(bb.Isolated(sleeper, seconds=0), **{"layouts": {"a": (1, 1)}} | arguments)
