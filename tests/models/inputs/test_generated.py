"""Inputs that are generated where the user gives none."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchbook._core.errors import BadInput
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.generated import generated_inputs
from benchbook._models.loaders import onnx_signature
from benchbook._models.signature import InputSpec, Sizes, fits

DIMS = st.lists(st.sampled_from([None, 2, "batch", "seq", "past + seq", "other"]), max_size=3)
DTYPES = st.sampled_from(["bool", "int8", "int64", "f2", "O"])


@given(st.lists(DIMS, min_size=1, max_size=3), DTYPES)
def test_a_guess_fits_and_gives_a_name_one_size(all_dims, dtype):
    specs = [InputSpec(f"i{n}", np.dtype(dtype), tuple(dims)) for n, dims in enumerate(all_dims)]
    model_input = next(generated_inputs(specs, Sizes(), {"past": 2, "seq": 3, "other": 4}))
    sizes = {"past + seq": 5}
    for spec in specs:
        array = model_input[spec.name]
        assert array.dtype == dtype
        assert fits(spec, array.shape)
        for dim, size in zip(spec.dims, array.shape, strict=True):
            assert dim is None or sizes.setdefault(dim, size) == size


def test_weights_are_not_inputs_negative_sizes_are_free_and_ids_fit_their_table(write_model):
    graph = "(int64[-1, 50] ids, float[4, 2] w) => (float[?, 50, 2] y) { y = Gather(w, ids) }"
    specs = onnx_signature.inputs(onnx.load(write_model(graph, w=np.ones((4, 2)))))
    model_input = next(generated_inputs(specs, Sizes(), {}))
    assert list(model_input) == ["ids"]
    assert model_input["ids"].shape == (1, 50)
    assert set(model_input["ids"].flat) == {0, 1, 2, 3}


@pytest.mark.parametrize(("dtype", "length"), [("int64", 128), ("int8", 127), ("float32", 1)])
def test_a_length_covers_its_input_as_far_as_its_type_can_say(dtype, length):
    specs = [
        InputSpec("audio", np.dtype("float32"), ("batch", "time")),
        InputSpec("audio_lengths", np.dtype(dtype), ("batch",)),
    ]
    assert next(generated_inputs(specs, Sizes(), {}))["audio_lengths"].tolist() == [length]


def test_generated_values_keep_the_digest_that_saved_results_hold():
    specs = [
        InputSpec(
            "input_ids", np.dtype("int64"), ("batch", "sequence"), embedding_rows=1000, end_token=2
        ),
        InputSpec("attention_mask", np.dtype("int64"), ("batch", "total_sequence")),
        InputSpec("pixel_values", np.dtype("float32"), (None, None, None, None)),
        InputSpec("input_lengths", np.dtype("int32"), ("batch",)),
        InputSpec("words", np.dtype(object), (2,), containers=("sequence",)),
    ]
    first = next(generated_inputs(specs, Sizes(), {}))
    assert sample_file.digest([first]).startswith("5bc8974752820b45")


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        (Sizes(dims={"width": 2}), "no free dimension 'width'; choose from n"),
        (Sizes(shapes={"y": [2]}), "no input 'y'; choose from x"),
        (Sizes(dims={"n": 2}, shapes={"x": [3]}), "--shape makes n 3, but --dim makes it 2"),
        (Sizes(dims={"n": 2**31}), "past the limit"),
    ],
)
def test_sizes_that_the_model_cannot_take_are_refused(sizes, said):
    with pytest.raises(BadInput, match=said):
        next(generated_inputs([InputSpec("x", np.dtype("float32"), ("n",))], sizes, {}))
