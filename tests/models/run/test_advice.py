"""Which engine the page of ``benchbook run`` advises, among engines that are close."""

import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, now
from benchbook._models.run.advice import pick

CLOSE = [0.97, 0.98, 0.99, 1.01, 1.02, 1.03]
UNCLEAR = [0.8, 0.9, 0.95, 1.05, 1.1, 1.2]


def comparison(same_within, **seconds_by_round):
    candidates = []
    for name, seconds in seconds_by_round.items():
        rounds = [[time] for time in seconds]
        candidates.append(CandidateRecord(name, "ok", samples=[rounds]))
    return ComparisonRecord(candidates, 1, bb.machine(), now(), same_within=same_within)


@pytest.mark.parametrize(
    ("same_within", "words"),
    [
        (0.05, "Its speed is surely within 5% of b. It is not clearly apart from c."),
        (0.01, "It is not clearly apart from b or c."),
    ],
)
def test_engines_that_timing_stopped_for_are_said_to_be_within_its_margin(same_within, words):
    record = comparison(same_within, a=[1] * 6, b=CLOSE, c=UNCLEAR)
    assert pick(record) == f"Pick a, the baseline. {words}"
