"""Which finalist is shipped, given made-up times."""

from types import SimpleNamespace

import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, now
from benchbook._engines import BUILT_IN
from benchbook._tune.trials import Trial
from benchbook._tune.tune import _final, _ranking


def choice(float_on_one_s, int8_on_one_s, busy=False):
    """The float model takes a second on two threads."""
    usual = Trial("ort", "ort", BUILT_IN["ort"], 2)
    one = Trial("ort, 1 thread", "ort", BUILT_IN["ort"], 1)
    int8 = Trial("ort-int8, 1 thread", "ort-int8", BUILT_IN["ort-int8"], 1)
    seconds = {usual: 1.0, one: float_on_one_s, int8: int8_on_one_s}

    def final(trials):
        timed = [CandidateRecord(t.name, "ok", samples=[[[seconds[t]]] * 9]) for t in trials]
        return ComparisonRecord(timed, 1, bb.machine(), now(), busy=busy)

    bench = SimpleNamespace(final=final)
    search = SimpleNamespace(bench=bench, trials=[*seconds], other_floats=[one], finalists=[int8])
    record = _final(search)
    chosen = _ranking(search, record, usual)[0].name
    return chosen, next(row["speedup"] for row in record.rows() if row["candidate"] == chosen)


def test_int8_gets_no_credit_for_the_thread_count():
    assert choice(0.5, 0.4) == ("ort-int8, 1 thread", pytest.approx(1.25))
    assert choice(0.5, 0.6) == ("ort, 1 thread", 1)
    assert choice(2.0, 0.5) == ("ort-int8, 1 thread", pytest.approx(2))


def test_a_busy_machine_chooses_no_thread_count():
    assert choice(0.5, 0.4, busy=True)[0] == "ort"
