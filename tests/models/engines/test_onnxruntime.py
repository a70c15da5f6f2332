"""ONNX Runtime's engines in low precision."""

import numpy as np
import pytest


def test_an_int4_row_has_its_error_and_the_size_of_its_own_file(dense, rows):
    plain, int4 = rows(dense, "--engines", "ort,ort-int4")
    assert 0.02 < int4["error"] < 0.15
    assert int4["size_bytes"] < plain["size_bytes"] * 0.3


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(x, w)",
        "y = Gemm(x, w)",
        "y = Gemm<transB = 1>(x, w, b)",
        "g = Gemm<transB = 1>(x, w) i = ArgMax<axis = 1, keepdims = 0>(x) r = Gather(w, i) "
        "y = Add(g, r)",
    ],
)
def test_int4_covers_each_kind_of_matrix_multiplication(write_model, check, in_worker, nodes):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((128, 128)), "b": 10 * random.standard_normal(128)}
    model = write_model(f"(float[n, 128] x) => (float[n, 128] y) {{ {nodes} }}", **weights)
    error, size = in_worker(check, model, "ort-int4")
    assert 0.02 < error < 0.12
    assert size < model.stat().st_size * (1.25 if "Gather" in nodes else 0.25)


@pytest.mark.parametrize("engine", ["ort-int4", "ort-int8", "ort-fp16"])
@pytest.mark.parametrize("kind", ["float16", "double", "int64"])
def test_a_quantized_engine_is_unavailable_where_it_quantizes_nothing(
    write_model, check, failure_of, kind, engine
):
    weights = f"<{kind}[2, 2] w = {{1, 2, 3, 4}}>"
    model = write_model(f"({kind}[1, 2] x) => ({kind}[1, 2] y) {weights} {{ y = MatMul(x, w) }}")
    assert failure_of(check, model, engine).status == "unavailable"
