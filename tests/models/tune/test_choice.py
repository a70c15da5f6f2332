"""Which finalist is shipped, given made-up times."""

import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, now
from benchbook._models.engines import BUILT_IN
from benchbook._models.tune.choice import ranking, with_best_float_first
from benchbook._models.tune.trials import Trial


def choice(float_on_one_s, int8_on_one_s, busy=False):
    """The float model takes a second on two threads."""
    usual = Trial("ort", "ort", BUILT_IN["ort"], 2)
    one = Trial("ort, 1 thread", "ort", BUILT_IN["ort"], 1)
    int8 = Trial("ort-int8, 1 thread", "ort-int8", BUILT_IN["ort-int8"], 1)
    seconds = {usual: 1.0, one: float_on_one_s, int8: int8_on_one_s}

    timed = [CandidateRecord(t.name, "ok", samples=[[[s]] * 9]) for t, s in seconds.items()]
    final = ComparisonRecord(timed, 1, bb.machine(), now(), busy=busy)
    record = with_best_float_first(final, float_count=2)
    chosen = ranking(record, floats=[usual, one], finalists=[int8])[0].name
    return chosen, next(row["speedup"] for row in record.rows() if row["candidate"] == chosen)


def test_int8_gets_no_credit_for_the_thread_count():
    assert choice(0.5, 0.4) == ("ort-int8, 1 thread", pytest.approx(1.25))
    assert choice(0.5, 0.6) == ("ort, 1 thread", 1)
    assert choice(2.0, 0.5) == ("ort-int8, 1 thread", pytest.approx(2))


def test_a_busy_machine_chooses_no_thread_count():
    assert choice(0.5, 0.4, busy=True)[0] == "ort"
