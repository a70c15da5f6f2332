"""What each of the funnel's stages lets pass. They run in this process, and nothing is timed."""

import numpy as np
import onnx
import pytest
import torch  # noqa: F401  Preparing an ONNX model keeps PyTorch from being imported later.

from benchbook._core.errors import BadInput, Failure, as_failure
from benchbook._models.funnel.columns import STAGES
from benchbook._models.funnel.stages import Stages
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions

SAME = "(float[n, 4] x) => (float[n, 4] y)"
TOO_LARGE_FOR_QNN = "(float[1, 4000000] x) => (float[1, 4000000] y)"
QUANTIZED = """(float[1, 4] x) => (float[1, 4] y) <float step = {0.25}> {
    q = QuantizeLinear(x, step) y = DequantizeLinear(q, step) }"""
# ONNX's text form gives a float16 by its bits, and those of 1.0 are 15360.
HALF = """(float16[1, 4] x) => (float16[1, 4] y) <float16[1] one = {15360}> { y = Mul(x, one) }"""


@pytest.fixture
def first_failure(tmp_path_factory):
    """Run a model's stages, and return the name and the message of the first that fails."""

    def run(model, target="cpu", tolerance=0.01, inputs=None):
        folder = tmp_path_factory.mktemp("stages")
        stages = Stages(identify(model), InputOptions(path=inputs), target, tolerance, folder)
        for name in STAGES:
            try:
                getattr(stages, name)()
            except (Failure, BadInput) as error:
                return name, as_failure(error).message
        return None, ""

    return run


def sample_with_error(folder, dtype, error):
    """Save a sample whose expected output is its input, but off by this share."""
    values = np.array([[1, 2, 3, 4]], dtype)
    folder.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(values, "x"), folder / "input_0.pb")
    expected = values * (1 + error)
    onnx.save_tensor(onnx.numpy_helper.from_array(expected, "y"), folder / "output_0.pb")
    return str(folder)


@pytest.mark.parametrize(
    ("graph", "dtype"), [(QUANTIZED, "float32"), (HALF, "float16")], ids=["quantized", "half"]
)
def test_a_model_below_float32_is_allowed_an_error_of_at_least_two_percent(
    graph, dtype, write_model, first_failure, tmp_path
):
    model = write_model(graph)
    near = sample_with_error(tmp_path / "near", dtype, 0.015)
    far = sample_with_error(tmp_path / "far", dtype, 0.03)
    assert first_failure(model, tolerance=0.01, inputs=near) == (None, "")
    stage, message = first_failure(model, tolerance=0.01, inputs=far)
    assert stage == "onnx_exported"
    assert "above the tolerance 0.02" in message
    assert first_failure(model, tolerance=0.05, inputs=far) == (None, "")


def test_the_tolerance_does_not_loosen_the_float32_stages(write_model, first_failure, tmp_path):
    model = write_model(f"{SAME} {{ y = Abs(x) }}")
    inputs = sample_with_error(tmp_path / "near", "float32", 0.015)
    stage, message = first_failure(model, tolerance=0.05, inputs=inputs)
    assert stage == "onnx_exported"
    assert "above the tolerance 0.002" in message


def test_an_overflow_between_input_and_output_stops_the_conversion(write_model, first_failure):
    there_and_back = "a = Mul(x, k) b = Mul(a, k) c = Div(b, k) y = Div(c, k)"
    stage, message = first_failure(write_model(f"{SAME} {{ {there_and_back} }}", k=3000))
    assert stage == "onnx_converted"
    assert "overflows float16" in message


@pytest.mark.parametrize("shapes", [SAME, TOO_LARGE_FOR_QNN])
def test_an_operator_that_qnn_lacks_is_named(shapes, write_model, first_failure):
    model = write_model(f"{shapes} {{ s = Softmax(x) y = Sinh(s) }}")
    failure = first_failure(model, "qnn", tolerance=1)
    assert failure == ("all_ops_supported", "the qnn provider does not take Sinh")


def test_a_graph_that_qnn_cannot_finalize_lacks_no_operator(write_model, first_failure):
    model = write_model(f"{TOO_LARGE_FOR_QNN} {{ y = Softmax(x) }}")
    stage, message = first_failure(model, "qnn", tolerance=1)
    assert stage == "compiles"
    assert "Failed to finalize" in message
