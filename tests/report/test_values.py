"""What a study reads from a result, and the columns that it adds."""

import json
import math
import pickle
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook import page
from benchbook._core.records import CandidateRecord, ComparisonRecord, PointRecord, SweepRecord, now

DRIFT = [1.0, 1.3, 0.8, 1.1, 0.9, 1.2]


@pytest.fixture
def result():
    def timed(name, seconds, step=0.0):
        rounds = [[seconds * drift * (1 + step * n)] for n, drift in enumerate(DRIFT)]
        return CandidateRecord(name, "ok", error=0.0, samples=[rounds])

    candidates = [timed("base", 4e-3), timed("fast", 1e-3, 0.002), timed("twin", 1.008e-3)]
    candidates += [timed("slow", 8e-3), CandidateRecord("gpu", "unavailable", "no GPU")]
    return bb.Comparison(ComparisonRecord(candidates, 1, bb.machine(), now()))


@pytest.fixture
def runs(result):
    measured = PointRecord({"size": 1}, "ok", bb.machine(), now(), comparison=result._record)
    missing = PointRecord({"size": 2}, "unavailable", bb.machine(), now(), "no room")
    return bb.Sweep(SweepRecord([measured, missing]))


def test_values_print_themselves_and_are_floats(result):
    assert f"{result.speedup('fast')}" == "3.98× (3.96× to 4.00×)"
    assert f"{result.speedup('fast'):.1f}" == "4.0"
    assert re.fullmatch(r"4\.20 ms \(.* ms to .* ms\)", str(result.time("base")))
    assert result.speedup("fast") == result.row(candidate="fast")["speedup"]
    assert type(result.time("base") - result.time("fast")) is float
    assert str(pickle.loads(pickle.dumps(result.speedup("fast")))) == str(result.speedup("fast"))
    assert (str(result.speedup("gpu")), math.isnan(result.time("gpu"))) == ("not measured", True)
    with pytest.raises(ValueError, match="no candidate 'fats'; choose from"):
        result.time("fats")


def test_any_two_candidates_are_compared_in_their_paired_rounds(result):
    assert result.speedup("twin", over="slow").low == pytest.approx(8 / 1.008)
    verdicts = [result.verdict(name, over="fast") for name in ("base", "fast", "twin", "gpu")]
    assert verdicts == ["slower", "baseline", "same", "unavailable"]
    assert result.in_words("fast") == "3.98× faster (3.96× to 4.00×)"
    assert result.in_words("base", over="fast") == "3.98× slower (3.96× to 4.00×)"
    assert result.leaders() == ["fast", "twin"]
    assert result.leaders(among=["slow", "base", "gpu"]) == ["base"]
    assert result.leaders(among=["gpu"]) == []


@given(st.floats(0.02, 500), st.floats(2e-4, 0.5))
def test_an_intervals_ends_never_look_the_same(value, width):
    for column in ("speedup", "median_s", "rate"):
        estimate = bb.Estimate(value, value * (1 - width), value * (1 + width), column)
        low, high = re.search(r"\((.*) to (.*)\)", str(estimate)).groups()
        assert low != high or width < 1e-3


def test_own_columns_are_shown_saved_and_can_be_replaced(result, tmp_path):
    extended = result.with_columns(predicted_speedup={"fast": 9}, tokens=7, half_s=lambda r: 0.5)
    extended = extended.with_columns(predicted_speedup={"fast": 3.5}).with_rate("ops_per_s", 2)
    extended.save(tmp_path / "saved.json")
    for each in (extended, bb.load(tmp_path / "saved.json")):
        fast, gpu = each.row(candidate="fast"), each.row(candidate="gpu")
        assert (fast["predicted_speedup"], fast["tokens"], fast["half_s"]) == (3.5, 7, 0.5)
        assert (gpu["predicted_speedup"], gpu["half_s"], gpu["ops_per_s"]) == (None, None, None)
        assert fast["ops_per_s_low"] == pytest.approx(2 / fast["median_high_s"])
        assert "3.50×" in repr(each)
    assert "tokens" not in result.table

    document = json.loads((tmp_path / "saved.json").read_text())
    document["columns"]["tokens"].pop()
    (tmp_path / "saved.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="tokens must have a value for each row"):
        bb.load(tmp_path / "saved.json")


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"speedup": 9}, "has its own column 'speedup'"),
        ({"guess": {"fats": 1}}, "'fats', which is not a candidate"),
        ({"shape": {"fast": (1, 2)}}, "one number or text"),
    ],
)
def test_own_columns_cannot_replace_a_measurement_or_go_astray(result, columns, words):
    with pytest.raises((ValueError, TypeError), match=words):
        result.with_columns(**columns)


def test_a_sweep_gives_a_points_comparison_and_takes_columns(runs):
    assert runs.at(size=1).verdict("fast") == "faster"
    with pytest.raises(bb.Unavailable, match="no room"):
        runs.at(size=2)
    with pytest.raises(ValueError, match="0 points have"):
        runs.at(size=3)
    extended = runs.with_rate("ops_per_s", lambda row: row["size"]).with_columns(guess={"fast": 2})
    assert extended.value("ops_per_s", candidate="base") == pytest.approx(1 / 4.2e-3, rel=0.01)
    assert [row["guess"] for row in extended.rows()] == [None, 2, None, None, None, None]


def test_a_selection_shows_few_columns_but_every_row_and_downloads_whole(runs, result, capsys):
    selected = runs.select("speedup")
    heading, *lines = repr(selected).splitlines()
    assert heading.split() == ["size", "candidate", "status", "speed-up"]
    assert {"no GPU", "no room"} <= {line.strip() for line in lines}
    with pytest.raises(ValueError, match="no column 'speed'"):
        runs.select("speed")

    own = [{"candidate": "mine", "time_s": result.time("base")}]
    page.download({"sizes": selected, "own": own}, "all.csv")
    table = pd.read_csv(capsys.readouterr().out.removeprefix("Results: ").strip())
    assert list(table["result"]) == ["sizes"] * 6 + ["own"]
    assert table["median_s"].count() == 4
    assert table["time_low_s"].iloc[-1] == pytest.approx(result.time("base").low)
