import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from benchbook._core.snapshot import snapshot
from benchbook._core.stats import share_interval
from benchbook._models.agreement import Count, Tally, samples_to_prove, task_of
from benchbook._models.leeway import Leeway
from benchbook._models.mix import mix

RANDOM = np.random.default_rng(0)


def outputs(name, rows):
    return snapshot({(name, n): np.float32([row]) for n, row in enumerate(rows)})


def tally(name, got, right, leeway=None):
    task = task_of(reference := outputs(name, right), [name], leeway or Leeway(), None, None)
    places = [f"line {n + 1}" for n in range(len(right))]
    return task.tally(outputs(name, got), reference, range(len(right)), places)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_clopper_and_pearsons(count, share):
    hits = round(count * share)
    expected = scipy.stats.binomtest(hits, count).proportion_ci()
    assert share_interval(hits / count, count)[1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "row", "kind"),
    [
        ("logits", [1, 2], "labels"),
        ("logits", [[1, 2], [3, 4]], "labels"),
        ("y", [0.2, 0.8], "labels"),
        ("logits", [3], "score"),
        ("last_hidden_state", [[1, 2], [3, 4]], "embeddings"),
        ("y", [0.6, -0.8], "embeddings"),
        ("y", [1, 2], "other"),
        ("logits", [[[1, 2]]], "other"),
    ],
)
def test_the_task_is_told_from_the_first_output(name, row, kind):
    assert task_of(outputs(name, [row]), [name], Leeway(), None, None).kind == kind


def test_labels_count_for_each_token_that_is_not_padding():
    right, got = [[[1, 0], [1, 0], [1, 0]]] * 2, [[[9, 0], [0, 1], [0, 1]], [[1, 0]] * 3]
    found = tally(
        "logits", got, right, Leeway(unchecked={("logits", 0): np.array([[0, 0, 1]]) > 0})
    )
    assert found.answers() == (1, 5)
    assert [count.change for count in found.counts.values()] == ["0 → 1, at position 1", None]


def test_neighbours_stay_under_a_rotation_and_a_changed_one_is_named():
    right = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]])
    assert tally("embedding", right @ [[0, 1], [-1, 0]], right).share == 1
    found = tally("embedding", [*right[:3], [1, -0.5]], right)
    assert (found.share, found.counts[3].change) == (0.5, "nearest: line 3 → line 1")


def test_scores_count_by_the_pairs_that_keep_their_order():
    right, got = RANDOM.standard_normal((2, 60, 1))
    tau = scipy.stats.kendalltau(right.ravel(), (right + got).ravel()).statistic
    assert tally("score", right + got, right).share == pytest.approx((1 + tau) / 2)
    assert tally("score", right * 0, right).share == 0


def test_other_outputs_count_within_the_tolerance_and_keep_their_top_value():
    found = tally("y", [[10, 5.1], [10, 7], [9.9, 10]], [[10, 5], [10, 5], [10, 9.9]])
    assert [count.kept for count in found.counts.values()] == [1, 0, 0]


def test_intervals_hold_where_a_samples_tokens_change_together():
    def covered():
        changed = (RANDOM.random(60) < 0.05) * RANDOM.binomial(20, 0.6, 60)
        _, low, high = Tally({n: Count(20 - c, 20) for n, c in enumerate(changed)}).interval()
        return low <= 0.97 <= high

    assert np.mean([covered() for _ in range(300)]) > 0.93


def test_intervals_hold_for_pairs():
    def covered():
        right, noise = RANDOM.standard_normal((2, 40, 1))
        _, low, high = tally("score", right + 0.1 * noise, right).interval()
        return low <= 1 - np.arctan(0.1) / np.pi <= high

    assert np.mean([covered() for _ in range(200)]) > 0.93


def test_the_samples_that_would_prove_a_goal_do():
    perfect = Tally(dict.fromkeys(range(100), Count(1, 1)))
    count, if_none_change = samples_to_prove(perfect, 0.99, 0.05)
    assert if_none_change
    assert 0.99**count < 0.025 < 0.99 ** (0.94 * count)
    assert samples_to_prove(perfect, 1, 0.05) is None


@given(st.lists(st.integers(1, 512), min_size=1, max_size=300))
def test_the_timed_feeds_have_the_mean_size_of_all(lengths):
    timed = mix([{"ids": (1, length)} for length in lengths])
    gap = abs(np.mean([lengths[n] for n in timed]) - np.mean(lengths))
    assert len(timed) <= 8
    assert gap <= np.ptp(lengths) / 16
