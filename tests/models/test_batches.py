"""Which batches are timed."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchbook._models.batches import make_batches
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.batching import Batching


@pytest.mark.parametrize("count", [160, 200, 1000])
@pytest.mark.parametrize("size", [8, 32, 128])
def test_the_timed_batches_are_full_and_as_wide_as_the_real_ones(size, count, tmp_path):
    lengths = np.random.default_rng(0).lognormal(3, 0.6, count).astype(int) + 2
    samples = [{"input_ids": np.ones((1, length), int)} for length in lengths]
    model = SimpleNamespace(
        batching=Batching({"input_ids": 0}),
        samples_file=sample_file.write(enumerate(samples), tmp_path / "samples"),
        shapes=[{"input_ids": (1, length)} for length in lengths],
    )
    batches = make_batches(model, size)
    shapes = np.array([inputs["input_ids"].shape for inputs in sample_file.inputs(batches.file)])
    rows, widths = np.delete(shapes, batches.timed, axis=0).T
    timed_rows, timed_widths = shapes[batches.timed].T
    assert (rows.sum(), set(timed_rows)) == (count, {size})
    assert timed_widths.mean() == pytest.approx(np.average(widths, weights=rows), rel=0.04)
