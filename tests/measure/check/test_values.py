import dataclasses
import decimal
import unittest.mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import benchbook as bb
from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._measure.check.values import check

finite = {"allow_nan": False, "allow_infinity": False}
leaves = st.one_of(
    st.none(),
    st.text(),
    st.integers(),
    st.floats(allow_nan=False),
    arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, min_side=0), elements=finite),
)
outputs = st.recursive(leaves, lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=6)


def error(got, reference, tolerance=None):
    return check(snapshot(got), snapshot(reference), tolerance)


def f32(*values):
    return np.array(values, np.float32)


@dataclasses.dataclass
class Pair:
    left: object
    right: object


@given(outputs)
def test_an_output_matches_itself(output):
    assert error(output, output) == 0


@given(st.integers(-25, 25), st.integers(0, 19_999))
def test_rounding_passes_and_one_wrong_value_fails_at_any_scale(exponent, place):
    right = (np.random.default_rng(0).normal(size=20_000) * 10.0**exponent).astype(np.float32)
    assert 0 < error(right * np.float32(1 + 1e-6), right) < 2e-6
    wrong = right.copy()
    wrong[place] += 0.01 * 10.0**exponent
    with pytest.raises(Failure, match=rf"output\[{place}\] is"):
        error(wrong, right)


@pytest.mark.parametrize(
    ("got", "reference", "message"),
    [
        (f32(1, np.nan), f32(1, 2), "NaN in 1 of 2"),
        (f32(np.nan), f32(np.nan), "NaN"),
        (f32(1, np.nan), f32(np.nan, 1), "where the reference has a number"),
        (f32(1, 1), f32(np.nan, 1), "expected nan"),
        (f32(np.nan, 1), f32(np.nan, 2), r"output\[1\] is 1.0"),
        ([np.nan] * 3, [np.nan] * 3, "proves nothing"),
        ({"loss": np.nan, "step": 1}, {"loss": np.nan, "step": 1}, "proves nothing"),
        ([2**53 + 1, *[0.5] * 200], [2**53, *[0.5] * 200], "must be exact"),
        ([*[10**9] * 200, 0.9], [*[10**9] * 200, 0.5], "is 0.9"),
        ([2**63 + 1, *[-1] * 200], [2**63, *[-1] * 200], "expected"),
        ([(7, 0.5)] * 200, [(7, 0.5)] * 199 + [(7, 0.6)], r"output\[199\]\[1\]"),
        (f32(np.inf), f32(1), "is inf, expected 1.0"),
        (f32(1), f32(-np.inf), "expected -inf"),
        (np.ones((200, 1)), np.ones(200), r"shape \(200, 1\), expected \(200,\)"),
        (f32(0, 0), f32(1e-12, 2e-12), "relative error"),
        (f32(-3.4e38, -3.4e38, 0), f32(-3.4e38, -3.4e38, 1), r"output\[2\]"),
        (f32(-1e9, 1, 1), f32(-1e9, 1, 2), r"output\[2\]"),
        (f32(-1e9, -1e9, -1e9, 1), f32(-1e9, -1e9, -1e9, 2), r"output\[3\]"),
        (f32(-10001, -9999, -1e4, 1), f32(-10001, -9999, -1e4, 1.1), r"output\[3\]"),
        (pd.DataFrame({"a": [1e12], "b": [1.0]}), pd.DataFrame({"a": [1e12], "b": [2.0]}), "is 1"),
        (pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), "columns"),
        (pd.Series([1], index=["a"]), pd.Series([1], index=["b"]), "index"),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), "mask"),
        (float(np.float32(0.1)), 0.1, "return the tensor itself"),
        (np.array([2**60 + 1]), np.array([2**60]), "must be exact"),
        (10**30 + 1, 10**30, "expected"),
        (np.float16([0.1]), f32(0.1), "tolerance 0.0002"),
        ({"a": (1, {"b": 2.0})}, {"a": (1, {"b": 3.0})}, r"output\['a'\]\[1\]\['b'\] is 2.0"),
        ({"a": 1}, {"a": 1, "b": 2}, r"lacks the keys \['b'\]"),
        ({"a": 1, "b": 2}, {"a": 1}, "extra keys"),
        ((1, 2), (1, 2, 3), "length 2, expected 3"),
        (None, f32(1), "is None, expected an array"),
        ("a", "b", "is 'a', expected 'b'"),
        ("1", 1, "is '1', expected 1"),
        (Pair(1, 2), Pair(1, 3), r"output\['right'\]"),
        ([*range(200), 1], [*range(200), 2], r"output\[200\]"),
        (np.array(["a"]), np.array(["b"]), "expected 'b'"),
        (np.array([1j]), np.array([-1j]), "relative error"),
    ],
)
def test_a_wrong_answer_is_refused_by_name(got, reference, message):
    with pytest.raises(Failure, match=message) as caught:
        error(got, reference)
    assert caught.value.status == "mismatch"


@pytest.mark.parametrize(
    ("got", "reference"),
    [
        (f32(-np.inf, 1), f32(-np.inf, 1.0000001)),
        (f32(0.1), np.array([0.1])),
        (torch.tensor([0.5], requires_grad=True), f32(0.5)),
        (torch.tensor([1.01]).bfloat16(), torch.tensor([1.0]).bfloat16()),
        (torch.eye(2).to_sparse(), np.eye(2)),
        ([1, 2], (1, 2)),
        (f32(np.nan, 1), f32(np.nan, 1.0000001)),
        ([np.nan, 1.0], [np.nan, 1.0]),
        ([{"mean": np.nan, "day": 1}] * 2, [{"mean": np.nan, "day": 1}] * 2),
        (pd.DataFrame({"a": [1], "b": [np.nan]}), pd.DataFrame({"a": [1], "b": [np.nan]})),
        (pd.Series(["a", pd.NA], dtype="string"), pd.Series(["a", pd.NA], dtype="string")),
        (list(np.arange(200, dtype=np.float32)), np.arange(200.0)),
        ([1.0, *range(200)], [1, *range(200)]),
        ({decimal.Decimal(1)}, {decimal.Decimal(1)}),
    ],
)
def test_the_same_answer_in_another_type_passes(got, reference):
    assert error(got, reference) < 0.01


def test_a_lossy_answer_passes_with_a_tolerance_and_shows_its_error():
    assert error(f32(1.02), f32(1), tolerance=0.05) == pytest.approx(0.02, rel=1e-4)


def test_a_generator_is_refused_since_it_has_done_no_work():
    with pytest.raises(TypeError, match=r"output\[0\] is a generator"):
        snapshot([(x for x in "ab")])


def test_a_field_that_cannot_be_checked_is_named_from_the_top():
    with pytest.raises(TypeError, match=r"reference\[0\]\['right'\] is a object"):
        snapshot([Pair(1, object())], "reference")


def test_paddle_tensors_are_checked_by_value():
    def study():
        import paddle

        x = paddle.to_tensor([0.5, 2.0])
        candidates = {
            "numpy": lambda: np.array([0.5, 2.0], np.float32),
            "paddle": lambda: x,
            "bfloat16": lambda: x.astype("bfloat16"),
            "wrong": lambda: x + 1,
        }
        return bb.compare(candidates, 0.02, expect={"wrong": "mismatch"})

    assert list(bb.sweep(study, [{}]).table["status"]) == ["ok", "ok", "ok", "mismatch"]


@given(
    right=st.floats(1e-6, 1e6),
    off=st.floats(-1, 3).filter(lambda x: abs(x) > 1e-3),
    pack=st.sampled_from([float, lambda x: [x], lambda x: [x] * 200, lambda x: np.full((3, 2), x)]),
)
def test_the_error_is_the_one_that_a_reader_works_out(right, off, pack):
    got = pack(right * (1 + off))
    reference = pack(right)
    assert error(got, reference, abs(off) * 1.001) == pytest.approx(abs(off))
    with pytest.raises(Failure, match="above the tolerance"):
        error(got, reference, abs(off) * 0.999)


def test_a_value_near_zero_says_what_its_error_is_a_share_of():
    with pytest.raises(Failure, match=r"error 0\.1 of the typical size 10,"):
        error(f32(1, 10, 10), f32(0, 10, 10))


@pytest.mark.parametrize("pack", [np.array, list, torch.tensor, np.int32, lambda x: x * 60, max])
def test_a_tolerance_for_floats_does_not_excuse_ids(pack):
    with pytest.raises(Failure, match=r"must be exact.*check="):
        error((pack([5001, 7]), 0.5), (pack([5000, 7]), 0.5), 0.05)


def test_integers_alone_are_each_held_to_their_own_size():
    assert error({"counts": [1010, 7]}, {"counts": [1000, 7]}, 0.05) == pytest.approx(0.01)
    with pytest.raises(Failure, match=r"output\[1\] is 9, expected 7"):
        error(np.array([29000, 9]), np.array([29000, 7]), 0.05)


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.int16, np.uint16])
def test_a_tolerance_covers_pixels_and_sound(kind):
    assert error((kind([1, 100]), 0.5), (kind([0, 100]), 0.5), 0.05) == pytest.approx(0.01)


@pytest.mark.parametrize("item", [1, 0.5, np.float32(1), "a", (1, 0.5), {"id": 1}])
def test_a_long_list_is_checked_without_an_array_for_each_item(item, monkeypatch):
    array = unittest.mock.Mock(wraps=np.array)
    monkeypatch.setattr(np, "array", array)
    assert error([item] * 5000, [item] * 5000) == 0
    assert array.call_count <= 2
