"""``benchbook run`` on several models at once."""

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

import benchbook as bb

pytestmark = pytest.mark.usefixtures("steps_in_process")

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64))


@pytest.fixture
def product(write_model):
    def write(name, batch="batch", x="x", y="y", scale=1):
        ends = f"(float[{batch}, 64] {x}) => (float[{batch}, 64] {y})"
        return write_model(f"{ends} {{ {y} = MatMul({x}, w) }}", name, w=WEIGHTS * scale)

    return write


def run(*models, **options):
    result = bb.run(models, budget=0.02, processes=1, **options)
    return result.table, " ".join(str(result).split())


def test_a_quantized_file_is_checked_against_the_first(product, rows, tmp_path):
    quantize_dynamic(first := product("a.onnx"), second := tmp_path / "b.onnx")
    table, text = run(first, second, engines="ort,openvino")
    assert table["candidate"].tolist()[1:3] == ["a.onnx: openvino", "b.onnx: ort"]
    assert (table["status"] == "ok").all()
    assert table["rounds"].nunique() == 1
    assert 1e-3 < table["error"][2] < 0.1
    assert "a.onnx is the reference for b.onnx, on the same inputs" in text
    assert rows(first, second, "--tolerance", 1e-4, status=1)[1]["status"] == "mismatch"


def test_other_weights_under_the_same_names_get_no_speed_up(product, rows):
    _, row = rows(product("a/model.onnx"), product("b/model.onnx", scale=1.05), status=1)
    assert (row["candidate"], row["status"]) == ("b/model.onnx: ort", "mismatch")


@pytest.mark.parametrize(
    ("other", "said"),
    [({"y": "z"}, "timed on the same inputs"), ({"x": "u"}, "timed on different inputs")],
)
def test_models_that_differ_are_checked_only_against_themselves(product, other, said):
    table, text = run(product("a.onnx"), product("b.onnx", scale=2, **other))
    assert table["status"].tolist() == ["ok", "ok"]
    assert "each was checked only against itself" in text
    assert said in text


@pytest.mark.parametrize(
    ("batches", "dims"),
    [
        (("batch", 4), {}),
        ((4, "batch"), {}),
        (("n", "m"), {"m": 4}),
        (("n", "m"), {"n": 4}),
        (("n", "m"), {"n": 4, "m": 4}),
    ],
)
def test_a_size_that_one_fixes_is_used_for_both(product, batches, dims):
    _, text = run(*map(product, ("a.onnx", "b.onnx"), batches), dims=dims)
    assert "is the reference for b.onnx" in text
    assert ("x 4×64" in text, "x 1×64" in text) == (True, False)


def test_samples_are_shared_and_a_model_may_come_twice(product, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(1).random((3, 1, 64)))
    table, text = run(model := product("a.onnx"), model, inputs=tmp_path / "x.npz")
    assert table["candidate"].tolist() == ["a.onnx (1): ort", "a.onnx (2): ort"]
    assert "is the reference for a.onnx (2)" in text


def test_the_gate_and_the_refusals_cover_every_model(product, refusal, rows):
    models = product("a.onnx"), product("b.onnx")
    assert len(rows(*models, "--fail-slower", 900)) == 2
    assert "no model takes the size given for 'bacth'" in refusal(*models, "--dim", "bacth=2")
    assert "write to another file" in refusal(*models, "--html", models[1])
    assert "no file or folder c.onnx" in refusal(*models, "c.onnx")
