"""ONNX files that are damaged, or that lie beside odd settings."""

import contextlib
import json

import onnx
import pytest

from benchbook._core.errors import BadInput
from benchbook._models.loaders import onnx_file, onnx_model
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.loaders.source import identify


@pytest.mark.parametrize(
    "config",
    [
        [1],
        {"architectures": 3},
        {"architectures": [3]},
        {"id2label": ["a"]},
        {"id2label": {"a": 0}},
    ],
)
def test_another_programs_config_declares_nothing(config, dense, tmp_path):
    dense.with_name("config.json").write_text(json.dumps(config))
    assert onnx_model.open_model(identify(dense), tmp_path).purpose == Purpose()


def test_a_file_with_any_one_byte_damaged_opens_or_is_refused(write_model, tmp_path):
    path = write_model("(int64[n] x) => (float[n, 1] y) { y = Gather(w, x) }", w=[[1], [2]])
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(content[:position] + b"\xff" + content[position + 1 :])
        with contextlib.suppress(BadInput):
            onnx_model.open_model(identify(path), tmp_path)


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"offset": "0"}, "does not say where w lies"),
        ({"location": "weights", "offset": "first"}, "does not say where w lies"),
        ({"location": "../weights"}, "outside its folder"),
    ],
)
def test_external_weights_with_no_usable_place_are_refused(entries, said, dense):
    model = onnx.load(dense)
    for key, value in entries.items():
        model.graph.initializer[0].external_data.add(key=key, value=value)
    dense.write_bytes(model.SerializeToString())
    with pytest.raises(BadInput, match=said):
        onnx_file.load(dense)
