"""How far outputs may be from the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.quality import output_check


def outputs(*values):
    return snapshot({("y", n): np.array(value) for n, value in enumerate(values)})


def test_a_lossy_error_is_the_worst_samples_or_the_share_of_labels():
    worst = output_check.lossy_error(outputs([300.0], [1.1]), outputs([300.0], [1.0]), 1)
    assert worst == pytest.approx(0.1)
    assert output_check.lossy_error(outputs(["a"], ["b"]), outputs(["a"], ["c"]), 1) == 0.5
    assert output_check.lossy_error(outputs([1, 2, 3, 4]), outputs([1, 2, 3, 5]), 1) == 0.25


@pytest.mark.parametrize("wrong", [[0.0, 0.0], [np.nan, 1e-9], [np.inf, 1e-9], [[1e-9, 1e-9]]])
def test_no_lossy_tolerance_passes_zeros_nan_infinity_or_another_shape(wrong):
    with pytest.raises(Failure):
        output_check.lossy_error(outputs(wrong), outputs([1e-9, 1e-9]), 0.5)


def test_an_exact_engine_may_not_change_a_label():
    with pytest.raises(Failure, match="must be exact"):
        output_check.exact_error(outputs([30001]), outputs([30000]))


@given(st.sampled_from([-1e9, -1e4, -100, -20, 1e4]), st.integers(1, 200), st.booleans())
def test_no_filling_hides_an_error(fill, count, added):
    right = np.linspace(-2, 2, 14)
    filling = np.full(count, fill)
    reference = outputs(np.r_[right, filling])
    # A mask that is added leaves a trace of the value beneath it.
    moved = filling + 0.5 if added and abs(fill) > 50 else filling
    with pytest.raises(Failure):
        output_check.lossy_error(outputs(np.r_[-right, moved]), reference, 0.1)
    assert output_check.lossy_error(outputs(np.r_[right, moved]), reference, 0.1) < 0.01
    with pytest.raises(Failure):
        output_check.exact_error(outputs(np.r_[right + 0.1, filling]), reference)
