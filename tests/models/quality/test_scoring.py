"""Scores against true labels, and the interval of their difference."""

import math

import numpy as np
import pytest

from benchbook._core.errors import BadInput
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.processor import Samples
from benchbook._models.quality.allowed import keyed
from benchbook._models.quality.metrics import Accuracy
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.scoring import Scores
from benchbook._models.quality.task import TaskOptions
from benchbook._models.tune.goal import goal_for


def outputs(rows, **others):
    return keyed([snapshot({"y": np.float32([row]), **others}) for row in rows])


def goal(task, rows, labels, items=None, agree=None, **others):
    items = items or [(f"text {number}",) for number in range(len(rows))]
    places = [f"row {number + 1}" for number in range(len(rows))]
    reference = Reference(Samples("text", items, places, labels=labels), outputs(rows, **others))
    return goal_for(reference, TaskOptions(task), agree, keep=None)


def scores(goal, rows):
    return goal.scores(outputs(rows), range(len(rows)))


def test_accuracy_counts_a_corrected_answer_as_a_gain():
    classes = np.eye(3)
    found = scores(
        goal("labels", classes[[0, 0, 0, 1, 1]], [0, 1, 1, 1, 0]), classes[[2, 1, 1, 1, 2]]
    )
    assert (found.reference_score, found.score, found.fixed_and_broken()) == (0.4, 0.6, (2, 1))
    assert found.effects() == {0: "broken", 1: "fixed", 2: "fixed"}


def test_tags_get_the_micro_averaged_f1():
    right = [[5, -5, 5], [-5, -5, -5], [-5, 5, -5]]
    found = scores(goal("tags", right, ["0, 2", "", "1"]), [[5, -5, -5], [5, 5, -5], [-5, 5, -5]])
    hits, false_alarms, misses = 2, 2, 1
    assert found.score == pytest.approx(2 * hits / (2 * hits + false_alarms + misses))
    assert (found.reference_score, found.fixed_and_broken()) == (1, (0, 2))


def test_embeddings_get_the_rank_correlation_of_their_pairs_cosines():
    def pairs(*angles):
        return [row for a in angles for row in ([1, 0], [3 * math.cos(a), 3 * math.sin(a)])]

    similarities = [5, 5, 4, 4, 2, 2, 0, 0]
    found = scores(goal("embeddings", pairs(0.1, 0.2, 1, 2), similarities), pairs(0.2, 0.1, 1, 2))
    assert (found.reference_score, found.score) == (pytest.approx(1), pytest.approx(0.8))
    assert (len(found.cases), found.fixed_and_broken()) == (4, None)


def test_a_reranker_is_scored_within_each_query():
    items = [(query, passage) for query in "abc" for passage in "xy"]
    relevance = [1, 0, 0, 1, 0, 0]
    ranking = goal("score", [[9], [8], [1], [2], [5], [6]], relevance, items)
    found = scores(ranking, [[1], [2], [8], [9], [6], [5]])
    assert (found.metric.name, found.reference_score) == ("nDCG@10", 1)
    assert found.score == pytest.approx((1 / math.log2(3) + 1) / 2)
    assert found.fixed_and_broken() == (0, 1)
    with pytest.raises(BadInput, match="row 2: a relevance cannot be below 0"):
        goal("score", [[0]] * 6, [1, -1] * 3, items)


def test_pairs_that_share_no_query_get_a_correlation():
    items = [(query, "x") for query in "abc"]
    assert scores(goal("score", [[1], [2], [3]], [1, 2, 3], items), [[3], [2], [1]]).score == -1


@pytest.mark.parametrize(
    ("labels", "is_weak"),
    [
        ([0, 1] * 50, False),
        ([1, 0] * 50, True),  # They are the wrong way round.
        ([0, 0, 1, 1] * 25, True),  # They have nothing to do with the samples.
        ([0, 1] * 3, True),
    ],
)
def test_labels_that_a_useless_file_would_pass_do_not_replace_agreement(labels, is_weak):
    rows = np.eye(2)[[0, 1] * (len(labels) // 2)]
    found = goal("labels", rows, labels)
    assert found.has_weak_labels == is_weak
    assert found.shortfall(outputs(np.eye(2)[[0] * len(rows)]), range(len(rows)), is_final=True)


def test_a_rare_class_cannot_be_given_up_for_accuracy():
    labels = [1] + [0] * 199
    found = goal("labels", np.eye(2)[labels], labels)
    assert found.shortfall(outputs(np.eye(2)[[0] * 200]), range(200), is_final=True)


def test_labels_excuse_neither_another_output_nor_an_agreement_that_was_asked_for():
    labels = [0, 1] * 50
    wrong_twice = np.eye(2)[[1, 0, *labels[2:]]]
    corrected = outputs(np.eye(2)[labels], z=np.ones(4))
    numbers = range(100)
    assert not goal("labels", wrong_twice, labels, z=np.ones(4)).shortfall(corrected, numbers, True)
    asked = goal("labels", wrong_twice, labels, agree=99, z=np.ones(4))
    assert asked.shortfall(corrected, numbers, True) == "it keeps 98% of the labels"
    other = goal("labels", wrong_twice, labels, z=np.full(4, 2.0))
    assert other.shortfall(corrected, numbers, True) == "it keeps 0% of the outputs"


def test_a_label_for_each_token_is_refused():
    with pytest.raises(BadInput, match="not one for each token"):
        goal("labels", np.ones((3, 5, 4)), [0, 1, 2])


@pytest.mark.parametrize(("fixed", "broken"), [(0, 0.005), (0.02, 0.05)])
def test_the_interval_holds_the_true_change_even_where_few_answers_change(
    fixed, broken, monkeypatch
):
    # The library's checks of its arguments would take most of the time.
    monkeypatch.setattr("sklearn.metrics.accuracy_score", lambda a, b: np.mean(a == b))
    monkeypatch.setattr("benchbook._models.quality.scoring._RESAMPLES", 50)
    random, count = np.random.default_rng(0), 150
    metric, cases = Accuracy("y", np.ones(count)), [[number] for number in range(count)]
    held = []
    for _ in range(200):
        fate = random.choice(3, count, p=[fixed, broken, 1 - fixed - broken])
        found = Scores(metric, cases, reference_answers=fate != 0, answers=fate != 1)
        change = found.score - found.reference_score
        held.append(abs(change - (fixed - broken)) <= found.margin(0.05))
    assert np.mean(held) >= 0.93
