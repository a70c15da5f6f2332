from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import benchbook as bb
from benchbook._core import stats
from benchbook._measure import stopping

EDGES = (1 / 1.01, 1.01)


class Trial(NamedTuple):
    ratio: stats.Interval
    timing_s: float
    wait_s: float
    processes: int


def simulate(seed, true, luck, noise=0.036, start_s=2, least=3, may_add=True, edges=EDGES):
    """Two engines whose round takes 60 ms, in processes that each have their own luck."""
    random, now, ratios = np.random.default_rng(seed), [-start_s], []
    settling = stopping.UntilSettled(
        lambda: [stopping.Question(ratios, edges)], lambda: now[0], least, may_add, 60
    )

    def time(seconds, rounds):
        rounds = max(rounds, round(seconds / 0.06))
        ratios[-1] += (true * np.exp(own + random.normal(0, noise, rounds))).tolist()
        now[0] += 0.06 * rounds
        return 0.06 * rounds

    while not settling.done:
        now[0], own = now[0] + start_s, random.normal(0, luck)
        ratios.append([])
        settling.time_processes(time, start_s)
    return Trial(stats.typical(ratios, settling.risk), settling.spent_s, now[0], len(ratios))


def verdicts(trials):
    return Counter(stats.verdict(trial.ratio) for trial in trials)


@pytest.mark.parametrize(("luck", "options"), [(0.02, {}), (0, {"least": 1, "may_add": False})])
def test_stopping_at_the_first_settled_look_keeps_the_intervals_promise(luck, options):
    # The truth is on the edge, so every early stop is a miss.
    trials = [simulate(seed, 1, luck, edges=(1,), **options) for seed in range(300)]
    assert sum(not t.ratio.low <= 1 <= t.ratio.high for t in trials) <= 0.065 * 300
    assert max(trial.wait_s for trial in trials) < 181


def test_identical_engines_raise_no_alarm_and_a_small_slowdown_is_found():
    same = verdicts(simulate(seed, 1, 0.01) for seed in range(100))
    assert same["faster"] + same["slower"] <= 2
    assert verdicts(simulate(seed, 1 / 1.03, 0.01) for seed in range(100))["slower"] >= 90


def test_the_cap_is_raised_only_for_a_likely_difference():
    same, slower = (
        [simulate(seed, true, 0.015, 0.055, start_s=2.75) for seed in range(100)]
        for true in (1, 1 / 1.03)
    )
    assert np.percentile([trial.wait_s for trial in same], 75) < 61
    assert verdicts(slower)["slower"] >= 90
    assert verdicts(trial for trial in slower if trial.wait_s < 61)["slower"] < 90


def test_processes_that_differ_widely_are_still_timed_for_half_their_start():
    trial = simulate(0, 1, 0.1, noise=0.01, start_s=2)
    assert trial.timing_s > 0.9 * (trial.processes - 4)


def test_a_clear_difference_takes_about_a_second_in_three_processes():
    trials = [simulate(seed, 0.8, 0.01) for seed in range(100)]
    assert verdicts(trials) == {"slower": 100}
    assert np.median([(t.timing_s, t.processes) for t in trials], 0) == pytest.approx((1, 3), 0.2)


def test_time_goes_to_the_larger_source_of_doubt():
    for seed in range(5):
        lucky, noisy = simulate(seed, 1, 0.05, noise=0.01), simulate(seed, 1, 0, noise=0.2)
        assert lucky.processes > 1.5 * noisy.processes
        assert noisy.timing_s / noisy.wait_s > 2 * lucky.timing_s / lucky.wait_s


def test_slow_starts_are_repeated_only_for_a_difference_that_luck_could_make():
    clear, close = (simulate(0, true, 0, 0.005, start_s=12, least=1) for true in (0.8, 0.97))
    assert clear.processes == 1
    assert close.processes >= 3


def test_a_set_number_of_processes_is_kept():
    assert {simulate(0, t, 0.01, least=4, may_add=False).processes for t in (0.5, 1)} == {4}


def noisy(taking, seconds, noise, seed):
    random = np.random.default_rng(seed)
    return taking(lambda: seconds * random.lognormal(0, noise))


def test_with_no_budget_a_close_pair_gets_more_rounds_than_a_clear_one(taking):
    def compared(ratio):
        pair = {"a": noisy(taking, 0.01, 0.05, 0), "b": noisy(taking, 0.01 * ratio, 0.05, 1)}
        result = bb.compare(pair)
        assert result.table["verdict"][1] == "slower"
        return result.samples["time_s"].sum()

    assert compared(1.25) == pytest.approx(1, 0.05)
    assert 1.9 < compared(1.02) < 60


def test_at_the_cap_a_row_says_where_the_truth_lies_and_a_file_keeps_it(taking, tmp_path):
    result = bb.compare({name: noisy(taking, 0.2, 0.3, seed) for seed, name in enumerate("ab")})
    row = result.table.iloc[1]
    assert result.samples["time_s"].sum() == pytest.approx(180, abs=1)
    assert row.verdict == "inconclusive"
    slower, faster = 1 / row.speedup_low - 1, row.speedup_high - 1
    for text in (row.message, result.summary(), result._repr_html_()):
        assert f"between {slower:.1%} slower and {faster:.1%} faster" in text
    assert "cap of 180 s" in result._repr_html_()
    result.save(tmp_path / "r.json")
    assert bb.load(tmp_path / "r.json").table.equals(result.table)


@pytest.mark.parametrize(("seconds", "rounds"), [(1, 8), (100, 6)])
def test_slow_calls_get_the_rounds_that_a_look_needs(taking, seconds, rounds):
    row = bb.compare({"a": taking(2 * seconds), "b": taking(seconds)}).table.iloc[1]
    assert (row.verdict, row.rounds) == ("faster", rounds)


def test_a_budget_is_spent_however_clear_the_difference_and_so_is_a_lone_candidates(taking):
    pair = {"a": taking(0.01), "b": taking(0.02)}
    assert bb.compare(pair, 5).samples["time_s"].sum() == pytest.approx(5, 0.01)
    assert bb.compare({"a": taking(0.01)}).samples["time_s"].sum() == pytest.approx(2, 0.01)


def test_a_rival_that_fails_midway_leaves_the_baseline_its_time(taking):
    times = iter([0.01] * 20)
    result = bb.compare({"a": taking(0.01), "b": taking(times.__next__)}, expect={"b": "failed"})
    assert result.table["median_s"][0] == pytest.approx(0.01)


def test_real_processes_settle_with_their_spread_counted():
    def build(seconds):
        import time

        return lambda: time.sleep(seconds)

    pair = {"a": bb.Isolated(build, seconds=0.002), "b": bb.Isolated(build, seconds=0.02)}
    row = bb.compare(pair).table.iloc[1]
    assert row.verdict == "slower"
    assert row.processes >= 3
