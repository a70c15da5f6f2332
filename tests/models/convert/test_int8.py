import numpy as np
import onnx
import onnxruntime
import pytest

from benchbook._core.errors import Unavailable
from benchbook._models.convert import int8
from benchbook._models.convert.sensitivity import layer_sensitivity
from benchbook._ort.session import user_model_session

RANDOM = np.random.default_rng(0)
INPUTS = [{"x": RANDOM.uniform(-1, 1, (4, 32)).astype("f")} for _ in range(30)]


def quantize(model, calibration=(), float_layers=()):
    """Return the quantized file and its note."""
    target = model.with_name("int8.onnx")
    note = int8.write(model, target, calibration, float_layers)
    return target, note


def relative_error(quantized, model):
    output, reference = (
        user_model_session(path).run(None, INPUTS[0])[0] for path in (quantized, model)
    )
    return np.linalg.norm(output - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    ("body", "shapes", "whole"),
    [
        ("y = MatMul(x, w)", {"w": (3, 32, 16)}, True),
        ("h = MatMul(x, w) y = MatMul(h, v)", {"w": (2, 3, 32, 16), "v": (16, 8)}, True),
        ("h = MatMul(x, w) y = MatMul(h, v)", {"w": (32, 16), "v": (16,)}, False),
        ("h = MatMul(v, x) y = MatMul(h, w)", {"w": (32, 16), "v": (5, 4)}, False),
        ("y = Gemm(x, w, b)", {"w": (32, 16), "b": (1, 16)}, False),
        ("y = Gemm(x, w, b)", {"w": (32, 16), "b": (4, 1)}, False),
        ("y = Gemm<transB = 1>(x, w, b)", {"w": (16, 32), "b": ()}, True),
    ],
)
def test_weights_of_any_shape_are_quantized_or_left(body, shapes, whole, static, write_model):
    weights = {name: RANDOM.standard_normal(shape) for name, shape in shapes.items()}
    model = write_model(f"(float[4, 32] x) => (float[] y) {{ {body} }}", **weights)
    quantized, note = quantize(model, INPUTS if static else [])
    assert 0 < relative_error(quantized, model) < 0.06
    if whole:
        assert "100.0% of the weights" in note


def test_an_embedding_before_a_linear_layer_is_quantized(write_model):
    graph = "(int64[1, 4] ids) => (float[1, 4, 8] y) { x = Gather(table, ids) y = MatMul(x, w) }"
    model = write_model(graph, table=RANDOM.random((99, 16)), w=RANDOM.random((16, 8)))
    _, note = quantize(model)
    assert "100.0% of the weights" in note


def test_a_gemm_with_no_bias_is_not_given_an_unnamed_constant_for_one(write_model):
    graph = """(float[n, 32] x) => (float[n, 16] y) {
        shape = Shape(x) ones = ConstantOfShape<value = float[1] {1}>(shape)
        h = Add(x, ones) y = Gemm(h, w) }"""
    model = write_model(graph, w=np.eye(32, 16))
    quantized, _ = quantize(model, INPUTS)
    assert relative_error(quantized, model) < 0.06


def test_half_precision_weights_are_not_called_int8(write_model):
    def with_half_layer(last_node, **weights):
        graph = f"""(float[4, 32] x) => (float[4, 32] y) {{
            a = Cast<to = 10>(x) b = MatMul(a, w) c = Cast<to = 1>(b) y = {last_node} }}"""
        path = write_model(graph, **weights)
        model = onnx.load(path)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype="f2"), "w"))
        onnx.save(model, path)
        return path

    with pytest.raises(Unavailable, match="half precision"):
        quantize(with_half_layer("Identity(c)"))
    _, note = quantize(with_half_layer("MatMul(c, v)", v=np.eye(32)))
    assert "50.0% of the weights" in note


@pytest.mark.parametrize("static", [False, True])
def test_the_layer_with_an_outlier_is_found_and_float_there_mends_the_error(static, write_model):
    first, second, third = RANDOM.standard_normal((3, 32, 32))
    second[0] = 0
    model = write_model(
        """(float[4, 32] x) => (float[4, 32] y) {
            a = MatMul(x, first) b = Add(a, offset) hurt = Gemm(b, second) y = MatMul(hurt, third)
        }""",
        first=first,
        second=second,
        third=third,
        offset=np.r_[3000, np.zeros(31)],
    )
    sensitivity = layer_sensitivity(model, INPUTS, static, seconds=5)
    assert max(sensitivity, key=sensitivity.get) == "hurt"

    calibration = INPUTS if static else []
    all_int8, _ = quantize(model, calibration)
    squared_error = relative_error(all_int8, model) ** 2
    assert squared_error == pytest.approx(sum(sensitivity.values()), rel=0.5)
    mixed, _ = quantize(model, calibration, float_layers=["hurt"])
    assert relative_error(mixed, model) ** 2 < squared_error / 50


@pytest.mark.parametrize("float_layers", [[], ["middle"]])
def test_the_runtime_keeps_a_float_layer_in_float_and_the_rest_in_int8(float_layers, write_model):
    weights = {name: RANDOM.standard_normal((8, 8, 1, 1)) for name in "uvw"}
    graph = """(float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) {
        a = Conv(x, u) b = Relu(a) middle = Conv(b, v) c = Relu(middle) y = Conv(c, w) }"""
    model = write_model(graph, **weights)
    calibration = [{"x": INPUTS[0]["x"].reshape(1, 8, 4, 4)}]
    quantized, _ = quantize(model, calibration, float_layers)

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(model.with_name("loaded.onnx"))
    onnxruntime.InferenceSession(quantized, options, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert operators.count("QLinearConv") == 3 - len(float_layers)
    assert "Relu" not in operators
