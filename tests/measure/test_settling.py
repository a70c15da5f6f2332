from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import benchbook as bb
from benchbook._core import stats
from benchbook._measure import rounds, stopping
from benchbook._measure.candidate import Candidate
from benchbook._measure.check.values import check
from benchbook._measure.checker import OutputChecker
from benchbook._measure.timing import Timing
from benchbook._report.results import Comparison

EDGES = (1 / 1.01, 1.01)
ROUND_S = 0.06


class Trial(NamedTuple):
    ratio: stats.Interval
    timing_s: float
    wait_s: float
    processes: int


def simulate(
    seed,
    speedup,
    spread,
    noise=0.036,
    start_s=2,
    processes=3,
    may_add=True,
    edges=EDGES,
    same_within=0.0,
):
    """Time two engines whose ratio varies by ``spread`` among processes, and ``noise`` in each."""
    random = np.random.default_rng(seed)
    ratios = []
    now = -start_s
    rule = stopping.UntilSettled(
        questions=lambda: [stopping.Question(ratios, edges, same_within)],
        clock=lambda: now,
        processes=processes,
        may_add_processes=may_add,
        cap_s=60,
    )

    def run_rounds(seconds, min_rounds):
        nonlocal now
        count = max(min_rounds, round(seconds / ROUND_S))
        logs = process_effect + random.normal(0, noise, count)
        ratios[-1] += (speedup * np.exp(logs)).tolist()
        now += ROUND_S * count
        return ROUND_S * count

    while not rule.done:
        now += start_s
        process_effect = random.normal(0, spread)
        ratios.append([])
        rule.time_processes(run_rounds, start_s)
    return Trial(stats.typical(ratios, rule.risk), rule.spent_s, now, len(ratios))


def verdicts(trials):
    return Counter(stats.verdict(trial.ratio) for trial in trials)


@pytest.mark.parametrize(
    "options",
    [
        {"spread": 0.02, "start_s": 8},
        {"spread": 0, "processes": 1, "may_add": False},
    ],
    ids=["many processes", "one process"],
)
def test_stopping_at_the_first_settled_look_keeps_the_intervals_promise(options):
    # The truth is on the edge, so every early stop is a miss.
    trials = [simulate(seed, 1, edges=(1,), **options) for seed in range(200)]
    misses = sum(not trial.ratio.low <= 1 <= trial.ratio.high for trial in trials)
    assert misses / len(trials) <= 0.065
    assert max(trial.wait_s for trial in trials) < 181


def test_identical_engines_raise_no_alarm_and_a_small_slowdown_is_found():
    same = verdicts(simulate(seed, 1, 0.01) for seed in range(50))
    assert same["faster"] + same["slower"] <= 1
    assert verdicts(simulate(seed, 1 / 1.03, 0.01) for seed in range(50))["slower"] >= 45


def test_the_cap_is_raised_only_for_a_likely_difference():
    machine = {"spread": 0.015, "noise": 0.055, "start_s": 2.75}
    same = [simulate(seed, 1, **machine) for seed in range(40)]
    slower = [simulate(seed, 1 / 1.03, **machine) for seed in range(40)]
    assert np.percentile([trial.wait_s for trial in same], 75) < 61
    assert verdicts(slower)["slower"] >= 36
    assert verdicts(trial for trial in slower if trial.wait_s < 61)["slower"] < 36


@pytest.mark.parametrize("speedup", [1, 1 / 1.02])
def test_close_engines_stop_far_sooner_when_within_5_percent_is_answer_enough(speedup):
    strict = [simulate(seed, speedup, 0.01) for seed in range(15)]
    lenient = [simulate(seed, speedup, 0.01, same_within=0.05) for seed in range(15)]
    strict_wait_s = np.median([trial.wait_s for trial in strict])
    assert np.median([trial.wait_s for trial in lenient]) < strict_wait_s / 2
    found = [stats.verdict(trial.ratio, 0.05) for trial in lenient]
    assert "faster" not in found
    assert found.count("same") + found.count("slower") > len(found) / 2
    assert all(stats.safe_side(trial.ratio, 0.05) for trial in lenient)


@pytest.mark.parametrize("speedup", [1.06, 1 / 1.06])
def test_engines_6_percent_apart_are_called_within_5_no_more_often_than_the_risk(speedup):
    trials = [simulate(seed, speedup, 0.02, same_within=0.05) for seed in range(100)]
    wrong = sum(trial.ratio.low >= 1 / 1.05 and trial.ratio.high <= 1.05 for trial in trials)
    assert wrong / len(trials) <= stats.RISK


def test_processes_that_differ_widely_are_still_timed_for_half_their_start():
    trial = simulate(0, 1, 0.1, noise=0.01, start_s=2)
    assert trial.timing_s > 0.9 * (trial.processes - 4)


def test_a_clear_difference_takes_about_a_second_in_three_processes():
    trials = [simulate(seed, 0.8, 0.01) for seed in range(100)]
    assert verdicts(trials) == {"slower": 100}
    assert np.median([(t.timing_s, t.processes) for t in trials], 0) == pytest.approx((1, 3), 0.2)


def test_time_goes_to_the_larger_source_of_doubt():
    for seed in range(5):
        spread_out = simulate(seed, 1, spread=0.05, noise=0.01)
        noisy = simulate(seed, 1, spread=0, noise=0.2)
        assert spread_out.processes > 1.5 * noisy.processes
        assert noisy.timing_s / noisy.wait_s > 2 * spread_out.timing_s / spread_out.wait_s


def test_slow_starts_are_repeated_only_for_a_difference_that_processes_could_make():
    machine = {"spread": 0, "noise": 0.005, "start_s": 12, "processes": 1}
    clear = simulate(0, 0.8, **machine)
    close = simulate(0, 0.97, **machine)
    assert clear.processes == 1
    assert close.processes >= 3


def test_a_set_number_of_processes_is_kept():
    for speedup in (0.5, 1):
        assert simulate(0, speedup, 0.01, processes=4, may_add=False).processes == 4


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
    slower = 1 / row.speedup_low - 1
    faster = row.speedup_high - 1
    for text in (row.message, result.summary(), result._repr_html_()):
        assert f"between {slower:.1%} slower and {faster:.1%} faster" in text
    assert "cap of 180 s" in result._repr_html_()
    result.save(tmp_path / "r.json")
    assert bb.load(tmp_path / "r.json").table.equals(result.table)


@pytest.mark.parametrize("speedup", [1 / 1.03, 1.03])
def test_a_choice_between_slow_starters_ends_once_one_side_is_safe(speedup):
    machine = {"spread": 0.01, "start_s": 6, "processes": 1, "same_within": 0.05}
    trials = [simulate(seed, speedup, **machine) for seed in range(40)]
    assert np.median([trial.processes for trial in trials]) == 3
    assert all(stats.safe_side(trial.ratio, 0.05) for trial in trials)


def test_an_engine_that_is_6_percent_slower_is_seldom_called_a_safe_choice():
    machine = {"spread": 0.03, "start_s": 6, "processes": 1, "same_within": 0.05}
    trials = [simulate(seed, 1 / 1.06, **machine) for seed in range(100)]
    assert sum(stats.safe_side(trial.ratio, 0.05) == "faster" for trial in trials) <= 5


def test_a_pair_that_is_surely_within_5_percent_is_the_same_and_a_file_keeps_it(taking, tmp_path):
    candidates = [
        Candidate("a", noisy(taking, 0.01, 0.03, seed=0), check),
        Candidate("b", noisy(taking, 0.01, 0.03, seed=1), check),
    ]
    timing = Timing(budget=None, timeout=None, same_within=0.05)
    result = Comparison(rounds.measure(OutputChecker(candidates), timing))
    result.save(tmp_path / "r.json")
    for shown in (result, bb.load(tmp_path / "r.json")):
        row = shown.row(candidate="b")
        assert (row["verdict"], row["message"]) == ("same", "surely within 5%")
        assert row["speedup_low"] < EDGES[0] or row["speedup_high"] > EDGES[1]


@pytest.mark.parametrize(("seconds", "needed"), [(1, 8), (100, 6)])
def test_slow_calls_get_the_rounds_that_a_look_needs(taking, seconds, needed):
    row = bb.compare({"a": taking(2 * seconds), "b": taking(seconds)}).table.iloc[1]
    assert (row.verdict, row.rounds) == ("faster", needed)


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
