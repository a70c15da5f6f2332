"""How answers are counted for each task, and how sure their share is."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from benchbook._core.stats import share_interval
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.mix import samples_to_time
from benchbook._models.inputs.processor import Samples
from benchbook._models.loaders.purpose import Purpose, declared_purpose, single_pass_note
from benchbook._models.quality.allowed import AllowedDifferences
from benchbook._models.quality.reference import Reference
from benchbook._models.quality.tally import Count, Tally, samples_to_prove
from benchbook._models.quality.task import TaskOptions, task_of
from benchbook._models.tune.split import halves

RANDOM = np.random.default_rng(0)


def outputs(rows):
    """Each sample's output, as a batch of one. A dict gives several outputs."""
    named = rows if isinstance(rows, dict) else {"logits": rows}
    return snapshot(
        {(name, n): np.float32([row]) for name in named for n, row in enumerate(named[name])}
    )


def task(right, kind=None, purpose=None, allowed=None, items=None, free_axes=None, **asked):
    reference = outputs(right)
    count = 1 + max(number for _, number in reference)
    places = [f"line {n + 1}" for n in range(count)]
    samples = Samples("text", items or [(place,) for place in places], places)
    allowed = allowed or AllowedDifferences()
    whole = Reference(samples, reference, allowed, "", purpose or Purpose(), free_axes or {})
    return task_of(whole, TaskOptions(kind, **asked))


def tally(kind, got, right, **more):
    found = task(right, kind, **more)
    return found.tally(outputs(got), range(found.reference.count))


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_clopper_and_pearsons(count, share):
    hits = round(count * share)
    expected = scipy.stats.binomtest(hits, count).proportion_ci()
    assert share_interval(hits / count, count)[1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "row", "option"),
    [
        ("logits", [1, 2], "--task labels"),
        ("probabilities", [0.2, 0.8], "--task labels"),
        ("score", [3], "--task score"),
        ("sentence_embedding", [0.6, -0.8], "--task embeddings"),
    ],
)
def test_names_and_values_tell_no_task(name, row, option):
    found = task({name: [row]})
    assert found.kind == "other"
    assert option in found.description


@pytest.mark.parametrize(
    ("architecture", "config", "kind", "axis"),
    [
        ("BertForSequenceClassification", {}, "labels", -1),
        ("BertForSequenceClassification", {"id2label": {"0": "x"}}, None, None),
        ("BertForSequenceClassification", {"problem_type": "regression"}, None, None),
        ("ViTForImageClassification", {"problem_type": "multi_label_classification"}, "tags", -1),
        ("SegformerForSemanticSegmentation", {}, "labels", 1),
        ("DetrForObjectDetection", {}, None, None),
        ("BertModel", {}, None, None),
    ],
)
def test_a_checkpoint_declares_its_task_or_none(architecture, config, kind, axis):
    purpose = declared_purpose(architecture, config)
    assert (purpose.task, purpose.class_axis) == (kind, axis)


def test_a_model_that_writes_token_by_token_is_said_to_be_timed_for_one_pass():
    config = {"is_encoder_decoder": True}
    assert "transcription" in single_pass_note("WhisperForConditionalGeneration", config)[0]
    assert "benchbook generate" in single_pass_note("GPT2LMHeadModel", {})[0]
    assert not single_pass_note("BartForSequenceClassification", config)


def test_entities_count_and_neither_background_nor_padding_does():
    right = np.tile([1, 0], (10, 200, 1))
    right[:, 7] = [0, 1]
    got = right.copy()
    got[0, 7], got[1, 199] = [1, 0], [0, 1]
    allowed = AllowedDifferences(unchecked={("logits", 1): np.arange(200)[None] > 150})
    found = tally("labels", got, right, allowed=allowed, class_axis=-1)
    assert found.answers() == (1, 10)
    assert found.counts[0].change == "1 → 0, at position 7"


def test_a_rare_label_of_whole_samples_is_not_lost_among_the_usual_one():
    right = np.eye(2)[[0] * 299 + [1]]
    assert tally("labels", np.eye(2)[[0] * 300], right).share == 0
    assert tally("labels", np.eye(2)[[0, 1, 1, 1]], np.eye(2)[[0, 0, 1, 1]]).share == 0.75


def test_classes_count_along_their_axis_and_an_unknown_axis_fails_closed():
    right = RANDOM.standard_normal((6, 4, 5, 5))
    right[..., 2] += 30  # The top value along the last axis never moves.
    relabelled, same_labels = right[:, ::-1], right + RANDOM.normal(0, 20, (6, 1, 5, 5))
    assert tally("labels", relabelled, right).share == 0
    assert tally("labels", same_labels, right).share < 0.5
    assert "--class-axis" in task(right, "labels").description
    assert tally("labels", same_labels, right, class_axis=1).share == 1
    assert tally("labels", same_labels, right, free_axes={"logits": [2, 3]}).share == 1
    with pytest.raises(ValueError, match="no classes on axis 7"):
        task(right, "labels", class_axis=7)


def test_a_span_stays_only_if_both_of_its_ends_do():
    right = {"start_logits": np.eye(4), "end_logits": np.eye(4)}
    got = {"start_logits": np.eye(4)[[1, 1, 2, 3]], "end_logits": np.eye(4)[[0, 1, 2, 2]]}
    assert (
        tally(None, got, right, purpose=declared_purpose("BertForQuestionAnswering", {})).share
        == 0.5
    )


def test_tags_count_at_their_own_threshold_and_only_where_there_are_any():
    untagged = [[0.1, 0.1]] * 99
    right, got = [[0.9, 0.1]] * 20 + untagged, [[0.4, 0.1], [0.8, 0.2]] * 10 + untagged
    assert tally("tags", got, right).answers() == (10, 20)
    assert tally("tags", got, right, threshold=0.3).answers() == (0, 20)
    assert tally("tags", [[0.2, -1]], [[2, -3]]).share == 1
    assert task([[-2, -3]], "tags").kind == "other"


def test_neighbours_stay_under_a_rotation_and_a_changed_one_is_named():
    right = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]])
    assert tally("embeddings", right @ [[0, 1], [-1, 0]], right).share == 1
    found = tally("embeddings", [*right[:3], [1, -0.5]], right)
    assert (found.share, found.counts[3].change) == (0.5, "nearest: line 3 → line 1")


def test_tokens_vectors_must_keep_their_neighbours_however_they_are_pooled():
    right = RANDOM.standard_normal((40, 6, 8))
    assert tally("embeddings", right[:, [1, 0, 2, 3, 4, 5]], right).share < 0.3


@pytest.mark.parametrize("kind", [None, "labels", "embeddings"])
def test_every_output_is_checked(kind):
    first, second = RANDOM.standard_normal((2, 30, 8))
    found = tally(kind, {"a": first, "b": 2 * second}, {"a": first, "b": second})
    assert (found.share, found.unit) == (0, "outputs")


def test_scores_count_by_the_pairs_that_keep_their_order():
    right, got = RANDOM.standard_normal((2, 60, 1))
    tau = scipy.stats.kendalltau(right.ravel(), (right + got).ravel()).statistic
    assert tally("score", right + got, right).share == pytest.approx((1 + tau) / 2)
    assert tally("score", right * 0, right).share == 0


def test_a_rerankers_scores_count_within_each_query_and_its_best_passage_must_stay():
    items = [(f"query {n // 20}", f"passage {n}") for n in range(200)]
    right = np.arange(200.0).reshape(10, 20)
    shifted, swapped = right - 100 * np.arange(10)[:, None], right[:, [*range(18), 19, 18]]
    assert tally("score", shifted.reshape(-1, 1), right.reshape(-1, 1), items=items).share == 1
    assert tally("score", swapped.reshape(-1, 1), right.reshape(-1, 1), items=items).share == 0
    search, held_out = halves(
        [0] * len(items), task(right.reshape(-1, 1), "score", items=items).queries
    )
    assert not {n // 20 for n in search} & {n // 20 for n in held_out}
    assert sorted(search + held_out) == list(range(200))
    assert task(right[:, :1], "score", items=items[::20]).kind == "other"


def test_one_query_with_two_passages_does_not_vouch_for_all_the_others():
    items = [(f"query {max(n, 1)}", f"passage {n}") for n in range(50)]
    right, noise = RANDOM.standard_normal((2, 50, 1))
    assert tally("score", np.r_[right[:2], noise[2:]], right, items=items).share < 0.2


def test_an_option_for_the_first_output_does_not_break_on_another():
    right = {"tokens": RANDOM.random((9, 6, 4)), "intent": RANDOM.random((9, 5))}
    assert tally("labels", right, right, class_axis=2).share == 1
    right = {"vector": RANDOM.random((9, 8)), "weights": [np.ones(n + 2) for n in range(9)]}
    assert tally("embeddings", right, right).share == 1


def test_with_no_task_a_few_wrong_values_do_not_hide_in_a_large_output():
    right = np.tile([4.0, 0.0], (3, 5000, 1))
    got = right.copy()
    got[0, 7, 1], got[1] = 8, 1.01 * right[1]
    assert [count.kept for count in tally(None, got, right).counts.values()] == [0, 1, 1]


def test_a_change_in_closeness_names_its_output_and_leaves_the_sample_to_its_count():
    right = np.ones((3, 1000))
    got = right.copy()
    got[1] *= 2
    got[2, 0] = 2
    assert [count.change for count in tally(None, got, right).counts.values()] == [
        None,
        "output 'logits' is off by 1 of its norm, above the tolerance 0.05",
        "a value of output 'logits' is off by 1 of its size, above the tolerance 0.25",
    ]


def test_labels_of_which_none_is_checked_leave_only_the_tolerance():
    all_tied = AllowedDifferences(unchecked={("logits", 0): np.ones((1, 2), bool)})
    found = task([[1, 1]], "labels", allowed=all_tied)
    assert found.kind == "other"
    assert "no labels to count" in found.description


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
def test_the_timed_samples_have_the_mean_size_of_all(lengths):
    timed = samples_to_time([{"ids": (1, length)} for length in lengths])
    gap = abs(np.mean([lengths[n] for n in timed]) - np.mean(lengths))
    assert len(timed) <= 8
    assert gap <= np.ptp(lengths) / 16
