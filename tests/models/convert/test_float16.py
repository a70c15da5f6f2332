import numpy as np
import pytest

from benchbook._core.errors import Failure
from benchbook._models.convert import float16

GRAPH = "(float[1] x) => (float[1] y) { a = Mul(x, k) y = Div(a, k) }"


def convert(model, value):
    float16.write(model, model.with_name("fp16.onnx"), [{"x": np.float32([value])}])


def test_an_activation_that_overflows_on_the_samples_is_a_mismatch(write_model):
    model = write_model(GRAPH, k=300)
    convert(model, 1)
    with pytest.raises(Failure, match=r"the value 'a' reaches 9e\+04") as raised:
        convert(model, 300)
    assert raised.value.status == "mismatch"


def test_a_weight_that_overflows_is_a_mismatch_unless_it_fills_a_mask(write_model):
    convert(write_model(GRAPH, k=-1e30), 1)
    with pytest.raises(Failure, match="the weight 'k'"):
        convert(write_model(GRAPH, k=1e6), 1)
