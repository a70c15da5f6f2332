"""The verdict ``same`` is worded with the band of the record that it comes from."""

import pytest

import benchbook as bb
from benchbook._core.records import CandidateRecord, ComparisonRecord, PointRecord, SweepRecord, now
from benchbook._models.run.advice import pick


def tie(same_within, message=None):
    """A record of two candidates that are surely within the band, and no narrower one."""
    spread = 0.8 * same_within
    rounds = [[1 - spread], [1 + spread]] * 3
    candidates = [
        CandidateRecord("a", "ok", samples=[[[1.0]] * 6]),
        CandidateRecord("b", "ok", message, samples=[rounds]),
    ]
    return ComparisonRecord(candidates, 1, bb.machine(), now(), cap_s=10, same_within=same_within)


@pytest.mark.parametrize(("same_within", "band"), [(0.01, "within 1%"), (0.05, "within 5%")])
def test_a_tie_is_worded_once_with_its_own_band(same_within, band, tmp_path):
    bb.Comparison(tie(same_within)).save(tmp_path / "tie.json")
    result = bb.load(tmp_path / "tie.json")
    assert result.verdict("b") == "same"
    assert result.in_words("b") == f"as fast, {band}"
    assert f"b is the same {band}, at 1.00× the speed" in result.summary()
    assert result.summary().count("within") == 1


def test_the_summary_of_a_tie_keeps_the_candidates_own_message():
    result = bb.Comparison(tie(0.05, message="it recompiled"))
    assert result.row(candidate="b")["message"] == "surely within 5%; it recompiled"
    assert result.summary().endswith("), and it recompiled.")


@pytest.mark.parametrize(("same_within", "band"), [(0.01, "within 1%"), (0.05, "within 5%")])
def test_the_stopping_rule_gives_the_band_once_for_all_points(same_within, band):
    record = tie(same_within)
    point = PointRecord({"size": 1}, "ok", bb.machine(), now(), comparison=record)
    for result in (bb.Comparison(record), bb.Sweep(SweepRecord([point, point]))):
        text = " ".join(repr(result).split())
        assert text.count(f'at a cap of 10 s. The verdict "same" means {band}.') == 1


@pytest.mark.parametrize(
    ("times", "message", "advice"),
    [
        ((0.9, 1.02), "surely faster or within 5%", "Pick b, "),
        ((0.98, 1.1), "surely slower or within 5%", "Pick a, the baseline. It is surely faster"),
        ((0.9, 1.1), "not settled", "Pick a, the baseline. It is not clearly apart from b."),
    ],
)
def test_an_inconclusive_choice_says_which_side_is_safe(times, message, advice):
    record = tie(0.05)
    record.candidates[1].samples[0][:] = [[time] for time in times] * 3
    row = bb.Comparison(record).row(candidate="b")
    assert row["verdict"] == "inconclusive"
    assert row["message"].startswith(f"{message}: the truth lies between")
    assert pick(record).startswith(advice)
