import dataclasses
import itertools
import json
import random
import time

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import benchbook as bb


def rows(result):
    return result.table.set_index("candidate")


def test_the_table_gives_times_speedups_and_verdicts(taking):
    times = {"base": 2e-3, "quick": 1e-3, "slow": 2.06e-3, "twin": 2e-3}
    table = rows(bb.compare({name: taking(t) for name, t in times.items()}, 1))
    assert list(table["verdict"]) == ["baseline", "faster", "slower", "same"]
    assert list(table["median_s"]) == pytest.approx(list(times.values()))
    assert table.loc["quick", "speedup_low"] == pytest.approx(2)
    assert table["rounds"].nunique() == 1
    assert table["rounds"].iloc[0] == pytest.approx(1 / sum(times.values()), abs=1)


def test_a_machine_that_slows_down_raises_no_alarm(taking):
    steps = itertools.count()
    drifting = taking(lambda: 1e-3 * 1.002 ** next(steps))
    assert rows(bb.compare({"a": drifting, "b": drifting}, 1)).loc["b", "verdict"] == "same"


def test_the_first_call_is_reported_apart(taking):
    times = itertools.chain([5], itertools.repeat(1e-3))
    (row,) = bb.compare({"only": taking(lambda: next(times))}, 1).table.itertuples()
    assert (row.first_call_s, row.p99_s, row.verdict) == (5, pytest.approx(1e-3), "baseline")


def test_percentiles_show_the_slow_calls(taking):
    times = itertools.cycle([1e-3] * 19 + [9e-3])
    (row,) = bb.compare({"only": taking(lambda: next(times))}, 2).table.itertuples()
    assert (row.p50_s, row.p90_s, row.p99_s) == pytest.approx((1e-3, 1e-3, 9e-3))


def test_microsecond_calls_are_looped_and_get_no_percentiles(taking):
    result = bb.compare({"a": taking(1e-6)}, 0.02)
    assert result.samples["loops"].min() >= 100
    assert result.table["median_s"][0] == pytest.approx(1e-6)
    assert result.table["p50_s"].isna().all()


def test_calls_of_seconds_get_the_rounds_that_an_interval_needs(taking):
    table = rows(bb.compare({"a": taking(4), "b": taking(2)}, 0.5))
    assert list(table.loc["b", ["rounds", "verdict"]]) == [6, "faster"]


def test_rounds_are_shuffled_without_touching_the_global_generator(taking):
    order, call = [], taking(1e-3)
    random.seed(0)
    state = random.getstate()
    bb.compare({n: lambda n=n: order.append(n) or call() for n in "ab"}, 0.3)
    assert "aa" in "".join(order[50:-10])
    assert random.getstate() == state


def test_failures_become_rows_and_warnings_without_figures():
    def absent():
        raise bb.Unavailable("no such device")

    candidates = {"a": lambda: 1, "wrong": lambda: 2, "broken": lambda: 1 / 0, "absent": absent}
    with pytest.warns(bb.ResultWarning) as caught:
        table = rows(bb.compare(candidates, 0.01))
    assert len(caught) == 2
    assert list(table["status"]) == ["ok", "mismatch", "failed", "unavailable"]
    assert table.loc["broken", "message"] == "ZeroDivisionError: division by zero"
    assert table.iloc[1:][["median_s", "speedup", "speedup_low", "verdict"]].isna().all(axis=None)


def test_an_expected_status_that_does_not_come_is_a_warning():
    with pytest.warns(bb.ResultWarning, match="ok, but mismatch was expected"):
        bb.compare({"a": int, "b": int}, 0.01, expect={"b": "mismatch"})


@pytest.mark.parametrize(
    ("baseline", "cause"), [(lambda: 1 / 0, "by zero"), (lambda: np.nan, "NaN")]
)
def test_a_failing_baseline_raises(baseline, cause):
    with pytest.raises(bb.BaselineError, match=f"'a'.*{cause}"):
        bb.compare({"a": baseline, "b": int}, 0.01)


def test_the_baseline_is_held_to_an_outside_reference():
    with pytest.raises(bb.BaselineError, match="expected 2"):
        bb.compare({"a": lambda: 1}, 0.01, reference=2)


def test_a_tolerance_applies_to_its_candidate_alone():
    candidates = {"a": lambda: 1.0, "lossy": lambda: 1.01, "strict": lambda: 1.01}
    result = bb.compare(candidates, 0.01, tolerance={"lossy": 0.1}, expect={"strict": "mismatch"})
    assert rows(result).loc["lossy", "error"] == pytest.approx(0.01)


def test_a_candidate_that_fills_the_baselines_buffer_wrongly_is_caught():
    buffer = np.zeros(3)
    candidates = {name: lambda v=v: np.add(v, 0, out=buffer) for name, v in [("a", 1), ("b", 2)]}
    result = bb.compare(candidates, 0.01, expect={"b": "mismatch"})
    assert "is 2.0, expected 1.0" in result.table["message"][1]


def test_a_candidate_that_changes_shared_inputs_is_blamed_and_no_other():
    x = np.ones(3)
    candidates = {"a": lambda: x * 2, "b": lambda: np.multiply(x, 2, out=x), "c": lambda: x + x}
    table = rows(bb.compare(candidates, 0.01, expect={"b": "mismatch"}))
    assert "overwrote the baseline's" in table.loc["b", "message"]
    assert table.loc["c", "status"] == "ok"


def test_a_candidate_that_goes_wrong_later_is_caught():
    calls = itertools.count()
    candidates = {"a": lambda: True, "b": lambda: next(calls) < 3}
    result = bb.compare(candidates, 0.01, expect={"b": "mismatch"})
    assert result.table["message"][1].startswith("after repeated calls")


def test_steps_with_state_are_checked_on_their_first_calls_and_say_so():
    result = bb.compare({name: itertools.count().__next__ for name in "ab"}, 0.01)
    assert list(result.table["status"]) == ["ok", "ok"]
    assert "only first calls were checked" in repr(result)


def test_returning_nothing_is_said_to_check_nothing():
    assert "no values were checked" in repr(
        bb.compare({n: lambda: time.sleep(0) for n in "ab"}, 0.01)
    )


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ({}, {}, "no candidates"),
        ([int], {}, "dict of names"),
        ({"a": 3}, {}, "not its result"),
        ({1: int}, {}, "must be a string"),
        ({"a": int}, {"budget": 0}, "budget must be a positive"),
        ({"a": int}, {"budget": float("nan")}, "budget must be a positive"),
        ({"a": int}, {"budget": "2"}, "budget must be a number"),
        ({"a": int}, {"check": 0.1}, "check must be a function"),
        ({"a": int, "b": int}, {"check": np.allclose}, "must return one number.*not True"),
        ({"a": int}, {"tolerance": -1}, "tolerance must be"),
        ({"a": int}, {"tolerance": {"b": 1}}, "names 'b'"),
        ({"a": int}, {"expect": {"a": "wrong"}}, "choose from"),
        ({"a": int}, {"threads": 1}, "make every candidate Isolated"),
        ({"a": int}, {"processes": 0}, "1 or more"),
    ],
)
def test_bad_arguments_are_named(candidates, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bb.compare(candidates, **options)


def test_a_rolling_mean_is_timed_with_its_leading_nan_and_says_so():
    series = pd.Series(range(1000), dtype=float)
    candidates = {
        "mean": lambda: series.rolling(5).mean(),
        "sum": lambda: series.rolling(5).sum() / 5,
        "early": lambda: series.rolling(5, min_periods=1).mean(),
    }
    result = bb.compare(candidates, 0.02, expect={"early": "mismatch"})
    assert list(result.table["status"]) == ["ok", "ok", "mismatch"]
    assert "The reference holds NaN" in repr(result)


@dataclasses.dataclass
class Ranking:
    ids: object


def lost_share(got, expected):
    assert type(got.ids) is np.ndarray
    return 1 - len({*got.ids} & {*expected.ids}) / len(expected.ids)


def test_a_distance_of_the_users_own_decides_and_is_the_error():
    ids = {
        "exact": [1, 2, 3, 4],
        "shuffled": [4, 3, 2, 1],
        "near": [1, 2, 3, 9],
        "far": [1, 7, 8, 9],
    }
    candidates = {name: lambda v=v: Ranking(torch.tensor(v)) for name, v in ids.items()}
    tolerance = {"near": 0.3, "far": 0.3}
    table = bb.compare(
        candidates, 0.01, check=lost_share, tolerance=tolerance, expect={"far": "mismatch"}
    ).table
    assert list(table["error"]) == [0, 0, 0.25, 0.75]
    assert table["message"][3] == "check= gives a distance of 0.75, above the tolerance 0.3"


def test_a_distance_takes_any_type_from_an_isolated_candidate_and_a_reference():
    def build(value):
        return lambda: scipy.sparse.eye(3, format="csr") * value

    candidates = {"a": bb.Isolated(build, value=1.0), "b": bb.Isolated(build, value=1.5)}
    options = {"reference": scipy.sparse.eye(3), "tolerance": 1, "processes": 1}
    result = bb.compare(candidates, 0.01, check=lambda a, b: abs(a - b).max(), **options)
    assert list(result.table["error"]) == [0, 0.5]


@pytest.mark.parametrize(
    ("check", "status", "said"),
    [(lambda a, b: np.nan, "mismatch", "of NaN"), (lambda a, b: a / 0, "failed", "check= raised")],
)
def test_a_distance_that_gives_no_number_passes_nothing(check, status, said):
    result = bb.compare({"a": lambda: 1, "b": lambda: 2}, 0.01, check=check, expect={"b": status})
    assert said in result.table["message"][1]


@pytest.mark.parametrize("budget", [None, 1000])
def test_a_quick_build_shortens_the_budget_and_uses_one_process(monkeypatch, tmp_path, budget):
    monkeypatch.setenv("BENCHBOOK_QUICK", "1")
    result = bb.compare({"a": bb.Isolated(lambda: int), "b": int}, budget, processes=4)
    result.save(tmp_path / "result.json")
    saved = json.loads((tmp_path / "result.json").read_text())
    assert (saved["budget_s"], saved["cap_s"]) == (0.3, None)
    assert result.row(candidate="a")["processes"] == 1
