import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.arrays import read_arrays, split
from benchbook._models.inputs.generated import guesses
from benchbook._models.loaders import onnx_file
from benchbook._models.quality import output_check
from benchbook._models.signature import InputSpec, Sizes, fits

INPUTS = [
    InputSpec("ids", np.dtype("int32"), (1, "n")),
    InputSpec("x", np.dtype("float32"), (1, 2)),
]
IDS, X = np.arange(6).reshape(2, 3), np.ones((2, 2))
DIMS = st.lists(st.sampled_from([None, 2, "batch", "seq", "past + seq", "other"]), max_size=3)


@given(
    st.lists(DIMS, min_size=1, max_size=3), st.sampled_from(["bool", "int8", "int64", "f2", "O"])
)
def test_a_guess_fits_and_gives_a_name_one_size(all_dims, dtype):
    inputs = [InputSpec(f"i{n}", np.dtype(dtype), tuple(dims)) for n, dims in enumerate(all_dims)]
    feed, sizes = next(guesses(inputs, Sizes(), {"past": 2, "seq": 3, "other": 4})), {}
    for each in inputs:
        assert feed[each.name].dtype == dtype
        assert fits(each, feed[each.name].shape)
        for dim, size in zip(each.dims, feed[each.name].shape, strict=True):
            assert dim is None or sizes.setdefault(dim, size) == size
    assert sizes.get("past + seq", 5) == 5


def test_weights_are_not_inputs_negative_sizes_are_free_and_ids_fit_their_table(write_model):
    graph = "(int64[-1, 50] ids, float[4, 2] w) => (float[?, 50, 2] y) { y = Gather(w, ids) }"
    inputs = onnx_file.inputs(onnx.load(write_model(graph, w=np.ones((4, 2)))))
    ((name, ids),) = next(guesses(inputs, Sizes(), {})).items()
    assert (name, ids.shape, set(ids.flat)) == ("ids", (1, 50), {0, 1, 2, 3})


@pytest.mark.parametrize("form", ["stacked", "batched", "unnamed", "folder"])
def test_samples_read_alike_however_they_were_saved(form, tmp_path):
    path = tmp_path / "samples.npz"
    if form == "folder":
        for name, row in (("s10", 1), ("s2", 0)):
            np.savez_compressed(tmp_path / name, x=X[[row]], ids=IDS[[row]])
    elif form == "unnamed":
        np.savez(path, IDS, X)
    else:
        axis = (slice(None), None) if form == "stacked" else ...
        np.savez(path, ids=IDS[axis].astype(">i8"), x=X[axis])
    read = read_arrays(tmp_path if form == "folder" else path, INPUTS)
    assert [each.inputs["ids"].tolist() for each in read] == [[[0, 1, 2]], [[3, 4, 5]]]
    assert [value.dtype for value in read[0].inputs.values()] == ["int32", "float32"]


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"ids": IDS}, "lacks the input 'x'"),
        ({"ids": IDS, "x": X, "y": X}, "no input 'y'"),
        ({"ids": IDS + 0.5, "x": X}, "cannot hold"),
        ({"ids": IDS + 2**40, "x": X}, "cannot hold"),
        ({"ids": IDS, "x": np.ones((2, 3))}, r"shape \[1, 2\], not"),
        ({"ids": IDS.astype(object), "x": X}, "pickled"),
    ],
)
def test_samples_that_do_not_fit_are_refused(arrays, said, tmp_path):
    np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(ValueError, match=said):
        read_arrays(tmp_path / "samples.npz", INPUTS)


def test_an_input_of_any_shape_is_unstacked_with_its_like(tmp_path):
    np.savez(tmp_path / "s.npz", ids=IDS[:, None], types=IDS[:, None])
    read = read_arrays(tmp_path / "s.npz", [INPUTS[0], InputSpec("types", None, None)])
    assert read[1].inputs["types"].tolist() == [[3, 4, 5]]


def test_one_batch_is_split_into_rows_that_do_not_overlap(tmp_path):
    inputs = [InputSpec("x", np.dtype("int64"), ("batch",))]
    np.save(tmp_path / "x.npy", np.arange(5))
    (checked,), (calibration,) = split(read_arrays(tmp_path / "x.npy", inputs), inputs)
    assert (checked.inputs["x"].tolist(), calibration["x"].tolist()) == ([0, 2, 4], [1, 3])


def outputs(*values):
    return snapshot({("y", n): np.array(value) for n, value in enumerate(values)})


def test_a_lossy_error_is_the_worst_samples_or_the_share_of_labels():
    assert output_check.lossy(outputs([300.0], [1.1]), outputs([300.0], [1.0]), 1) == pytest.approx(
        0.1
    )
    assert output_check.lossy(outputs(["a"], ["b"]), outputs(["a"], ["c"]), 1) == 0.5
    assert output_check.lossy(outputs([1, 2, 3, 4]), outputs([1, 2, 3, 5]), 1) == 0.25


@pytest.mark.parametrize("wrong", [[0.0, 0.0], [np.nan, 1e-9], [np.inf, 1e-9], [[1e-9, 1e-9]]])
def test_no_lossy_tolerance_passes_zeros_nan_infinity_or_another_shape(wrong):
    with pytest.raises(Failure):
        output_check.lossy(outputs(wrong), outputs([1e-9, 1e-9]), 0.5)


def test_an_exact_engine_may_not_change_a_label():
    with pytest.raises(Failure, match="must be exact"):
        output_check.exact(outputs([30001]), outputs([30000]))


@given(st.sampled_from([-1e9, -1e4, -100, -20, 1e4]), st.integers(1, 200), st.booleans())
def test_no_filling_hides_an_error(fill, count, added):
    right = np.linspace(-2, 2, 14)
    wrong, filling = -right, np.full(count, fill)
    # A mask that is added leaves a trace of the value beneath it.
    moved = filling + 0.5 * (added and abs(fill) > 50)
    with pytest.raises(Failure):
        output_check.lossy(outputs(np.r_[wrong, moved]), outputs(np.r_[right, filling]), 0.1)
    assert (
        output_check.lossy(outputs(np.r_[right, moved]), outputs(np.r_[right, filling]), 0.1) < 0.01
    )
    with pytest.raises(Failure):
        output_check.exact(outputs(np.r_[right + 0.1, filling]), outputs(np.r_[right, filling]))
