"""Samples that are saved as arrays."""

import numpy as np
import pytest

from benchbook._core.errors import BadInput
from benchbook._models.inputs.arrays import (
    ArraySample,
    by_row,
    read_arrays,
    refitted,
    split_for_calibration,
)
from benchbook._models.signature import InputSpec

SPECS = [
    InputSpec("ids", np.dtype("int32"), (1, "n")),
    InputSpec("x", np.dtype("float32"), (1, 2)),
]
BATCH_SPECS = [InputSpec("x", np.dtype("int64"), ("batch",))]
SEQUENCE_SPECS = [InputSpec("x", np.dtype("float32"), None, containers=("sequence",))]
IDS = np.arange(6).reshape(2, 3)
X = np.ones((2, 2))


@pytest.mark.parametrize("layout", ["stacked", "batched", "unnamed", "folder"])
def test_samples_read_alike_however_they_were_saved(layout, tmp_path):
    path = tmp_path / "samples.npz"
    if layout == "stacked":
        np.savez(path, ids=IDS[:, None].astype(">i8"), x=X[:, None])
    elif layout == "batched":
        np.savez(path, ids=IDS.astype(">i8"), x=X)
    elif layout == "unnamed":
        np.savez(path, IDS, X)
    else:
        path = tmp_path
        np.savez_compressed(path / "s10", x=X[1:], ids=IDS[1:])
        np.savez_compressed(path / "s2", x=X[:1], ids=IDS[:1])
    samples = read_arrays(path, SPECS)
    assert [sample.inputs["ids"].tolist() for sample in samples] == [[[0, 1, 2]], [[3, 4, 5]]]
    assert [value.dtype for value in samples[0].inputs.values()] == ["int32", "float32"]


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"ids": IDS}, "lacks the input 'x'"),
        ({"ids": IDS, "x": X, "y": X}, "no input 'y'"),
        ({"ids": IDS + 0.5, "x": X}, "cannot hold"),
        ({"ids": IDS + 2**40, "x": X}, "cannot hold"),
        ({"ids": IDS, "x": np.ones((2, 3))}, r"shape \[1, 2\], not"),
        ({"ids": IDS.astype(object), "x": X}, "pickled"),
        ({"ids": IDS, "x": np.ones((2, 2), "f4,f4")}, "'x' takes float32, not"),
        ({"ids": IDS, "x": np.ones((2, 2), "f2").view("V2")}, "cannot hold"),
    ],
)
def test_samples_that_do_not_fit_are_refused(arrays, said, tmp_path):
    np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(BadInput, match=said):
        read_arrays(tmp_path / "samples.npz", SPECS)


def test_bytes_are_read_as_utf8_or_refused(tmp_path):
    specs = [InputSpec("text", np.dtype(object), (1,))]
    path = tmp_path / "text.npy"
    np.save(path, ["café".encode()])
    assert read_arrays(path, specs)[0].inputs["text"].tolist() == ["café"]
    np.save(path, ["café".encode("cp1252")])
    with pytest.raises(BadInput, match="bytes that are not UTF-8"):
        read_arrays(path, specs)


def test_a_sequence_and_a_tensor_are_not_taken_for_each_other(tmp_path):
    np.save(tmp_path / "x.npy", 1.0)
    with pytest.raises(BadInput, match="takes a sequence"):
        read_arrays(tmp_path / "x.npy", SEQUENCE_SPECS)
    with pytest.raises(BadInput, match="takes one array"):
        refitted({"x": [np.arange(2)]}, BATCH_SPECS)


def test_an_input_of_any_shape_is_unstacked_with_its_like(tmp_path):
    np.savez(tmp_path / "s.npz", ids=IDS[:, None], types=IDS[:, None])
    samples = read_arrays(tmp_path / "s.npz", [SPECS[0], InputSpec("types", None, None)])
    assert samples[1].inputs["types"].tolist() == [[3, 4, 5]]


def test_one_batch_is_split_into_rows_that_do_not_overlap():
    (checked,), (calibration,) = split_for_calibration(
        [ArraySample({"x": np.arange(5)}, [])], BATCH_SPECS
    )
    assert checked.inputs["x"].tolist() == [0, 2, 4]
    assert calibration["x"].tolist() == [1, 3]


def test_a_batch_becomes_rows_but_an_empty_one_or_a_ragged_sequence_stays_whole():
    rows = by_row([ArraySample({"x": np.arange(2)}, [])], BATCH_SPECS)
    assert [row.inputs["x"].tolist() for row in rows] == [[0], [1]]
    assert len(by_row([ArraySample({"x": np.arange(0)}, [])], BATCH_SPECS)) == 1
    assert len(by_row([ArraySample({"x": [np.ones(2), np.ones(3)]}, [])], SEQUENCE_SPECS)) == 1
