import itertools
import logging
import os
import time

import pytest

import benchbook as bb


def sleeper(seconds):
    def answer():
        time.sleep(seconds)
        return 1

    return bb.Isolated(lambda: answer)


def test_workers_run_at_once_and_latency_includes_the_queue():
    layouts = {"one": (1, 1), "four": (4, 1)}
    capacity, latency = bb.under_load(sleeper(0.0015), layouts, [0.16, 0.5], limit=5, requests=500)
    # Sleeping takes no CPU, so this holds on a busy machine too.
    assert 2 < capacity.row(candidate="four")["speedup"] < 6
    one, four, overloaded, busy = latency.rows()
    assert one["p99_high_s"] >= one["p99_s"] >= one["p99_low_s"] > one["p50_s"] > four["p50_s"]
    assert min(four["p50_s"], busy["p50_s"]) > 0.0015
    assert (overloaded["message"], overloaded["p99_s"]) == ("it cannot keep up", None)
    assert capacity.value("requests_per_s", candidate="one") < 1 / 0.0015
    assert [row["within_limit"] for row in latency.rows()] == [True, True, False, True]
    assert latency.leaders() == ["four"]
    assert "requests a second, by four, with a p99 of " in latency.summary()
    assert latency.summary(limit=0.0015).startswith("No layout is surely within")


def test_a_queue_that_cannot_reach_its_steady_state_has_no_latency(caplog):
    with caplog.at_level(logging.INFO, "benchbook"):
        _, latency = bb.under_load(sleeper(0.0002), {"one": (1, 1)}, [0.95], requests=500)
    assert "measuring each layout's capacity" in caplog.messages
    row = latency.row()
    assert (row["p99_s"], row["p50_s"]) == (None, None)
    assert "to reach a steady state" in row["message"]


def test_a_layout_that_is_wrong_or_dies_gets_no_figures():
    def build():
        threads = os.environ["OMP_NUM_THREADS"]
        calls = itertools.count()

        def answer():
            if threads == "3" and next(calls) > 200:
                os._exit(3)
            return threads == "2"

        return answer

    layouts = {"right": (1, 1), "wrong": (1, 2), "dies": (2, 3)}
    with pytest.warns(bb.ResultWarning) as warned:
        results = bb.under_load(bb.Isolated(build), layouts, [0.1], requests=500)
    assert len(warned) == 2
    for result, figure in zip(results, ("speedup", "p99_s"), strict=True):
        assert [row["status"] for row in result.rows()] == ["ok", "mismatch", "failed"]
        assert [row[figure] is None for row in result.rows()] == [False, True, True]


def test_a_lone_layout_whose_second_worker_is_wrong_is_a_failed_baseline():
    with pytest.raises(bb.BaselineError, match="'two' gave no result: output is"):
        bb.under_load(bb.Isolated(lambda: os.getpid), {"two": (2, 1)}, requests=500)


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
        bb.under_load(sleeper(0), **{"layouts": {"a": (1, 1)}} | arguments)
