"""The functions with which both the search and predict.py make batches."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchbook._models.inputs.batching import in_batches, one_row, stacked, token_count


@given(st.lists(st.integers(1, 9)), st.integers(1, 5), st.booleans())
def test_every_sample_comes_out_of_its_batch_as_it_went_in(lengths, size, pads):
    samples = [{"input_ids": np.full((1, length), n)} for n, length in enumerate(lengths)]
    taken_out = {}
    widths = []
    for batch in in_batches(enumerate(samples), size, pads):
        ids = stacked([inputs for _, inputs in batch], {"input_ids": -1} if pads else {})
        assert len(ids["input_ids"]) <= size
        widths.append(token_count(ids))
        for row, (number, inputs) in enumerate(batch):
            assert number not in taken_out
            taken_out[number] = one_row(ids["input_ids"], row, [1], token_count(inputs)).tolist()
    assert taken_out == {n: sample["input_ids"].tolist() for n, sample in enumerate(samples)}
    if pads:
        assert widths == sorted(lengths, reverse=True)[::size]


def test_a_long_list_of_pictures_is_not_read_whole():
    picture = {"pixels": np.broadcast_to(np.float32(0), (1, 3, 224, 224))}
    numbers = iter(range(10_000))
    first = next(in_batches(((number, picture) for number in numbers), 8, pads=False))
    assert [number for number, _ in first] == list(range(8))
    assert next(numbers) < 200
