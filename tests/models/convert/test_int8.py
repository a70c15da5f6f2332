import numpy as np
import onnx
import onnxruntime
import pytest

from benchbook._core.errors import Unavailable
from benchbook._models.convert import int8
from benchbook._models.convert.sensitivity import harm
from benchbook._ort.session import quiet_session

RANDOM = np.random.default_rng(0)
FEEDS = [{"x": RANDOM.uniform(-1, 1, (4, 32)).astype("f")} for _ in range(30)]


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
    note = int8.write(model, written := model.with_name("int8.onnx"), FEEDS * static)
    got, right = (quiet_session(path).run(None, FEEDS[0])[0] for path in (written, model))
    assert 0 < np.linalg.norm(got - right) / np.linalg.norm(right) < 0.06
    assert "100.0% of the weights" in note or not whole


def test_an_embedding_that_feeds_a_linear_layer_is_quantized(write_model):
    graph = "(int64[1, 4] ids) => (float[1, 4, 8] y) { x = Gather(table, ids) y = MatMul(x, w) }"
    model = write_model(graph, table=RANDOM.random((99, 16)), w=RANDOM.random((16, 8)))
    assert "100.0% of the weights" in int8.write(model, model.with_name("int8.onnx"), [])


def test_half_precision_weights_are_not_called_int8(write_model):
    graph = """(float[4, 32] x) => (float[4, 32] y) {
        a = Cast<to = 10>(x) b = MatMul(a, w) c = Cast<to = 1>(b) y = %s }"""
    for last, weights in (("Identity(c)", {}), ("MatMul(c, v)", {"v": np.eye(32)})):
        model = onnx.load(path := write_model(graph % last, **weights))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype="f2"), "w"))
        onnx.save(model, path)
        if weights:
            assert "50.0% of the weights" in int8.write(path, path.with_name("out.onnx"), [])
        else:
            with pytest.raises(Unavailable, match="half precision"):
                int8.write(path, path.with_name("out.onnx"), [])


@pytest.mark.parametrize("static", [False, True])
def test_the_layer_with_an_outlier_is_found_and_sparing_it_mends_the_error(static, write_model):
    first, second, third = RANDOM.standard_normal((3, 32, 32))
    second[0], offset = 0, np.r_[3000, np.zeros(31)]
    model = write_model(
        """(float[4, 32] x) => (float[4, 32] y) {
            a = MatMul(x, first) b = Add(a, offset) hurt = Gemm(b, second) y = MatMul(hurt, third)
        }""",
        first=first,
        second=second,
        third=third,
        offset=offset,
    )
    found, errors = harm(model, FEEDS, static, 5), []
    assert max(found, key=found.get) == "hurt"
    for spared in ([], ["hurt"]):
        int8.write(model, written := model.with_name("int8.onnx"), FEEDS * static, spared)
        got, right = (quiet_session(path).run(None, FEEDS[0])[0] for path in (written, model))
        errors.append(np.sum((got - right) ** 2) / np.sum(right**2))
    assert errors[0] == pytest.approx(sum(found.values()), rel=0.5)
    assert errors[1] < errors[0] / 50


@pytest.mark.parametrize("spared", [[], ["middle"]])
def test_the_runtime_keeps_a_spared_layer_in_float_and_the_rest_in_int8(spared, write_model):
    weights = {name: RANDOM.standard_normal((8, 8, 1, 1)) for name in "uvw"}
    graph = """(float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) {
        a = Conv(x, u) b = Relu(a) middle = Conv(b, v) c = Relu(middle) y = Conv(c, w) }"""
    model, feed = write_model(graph, **weights), {"x": FEEDS[0]["x"].reshape(1, 8, 4, 4)}
    int8.write(model, written := model.with_name("int8.onnx"), [feed], spared)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(model.with_name("loaded.onnx"))
    onnxruntime.InferenceSession(written, options, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert (operators.count("QLinearConv"), "Relu" in operators) == (3 - len(spared), False)
