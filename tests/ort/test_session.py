import numpy as np
import onnx.parser
import onnxruntime
import pytest

import benchbook as bb
from benchbook._core.errors import BadInput
from benchbook._ort.session import user_model_session

MODEL = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 21]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
)


def test_a_session_runs_on_its_device_with_the_shared_thread_count(device, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHBOOK_THREADS", "3")
    onnx.save(MODEL, tmp_path / "model.onnx")
    for source in (MODEL, tmp_path / "model.onnx"):
        session = bb.ort_session(source, device)
        assert session.get_providers()[0] == f"{device.upper()}ExecutionProvider"
        assert session.get_session_options().intra_op_num_threads == 3
        assert list(session.run(None, {"x": np.float32([1, 2])})[0]) == [-1, -2]


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("listed", [False, True])
def test_cuda_that_cannot_start_is_unavailable_never_the_cpu(listed, monkeypatch):
    if bb.machine().gpus:
        pytest.skip("this machine has a GPU")
    providers = ["CPUExecutionProvider"]
    if listed:
        providers.insert(0, "CUDAExecutionProvider")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    with pytest.raises(bb.Unavailable, match="cannot start" if listed else "no CUDA provider"):
        bb.ort_session(MODEL, "cuda")


def test_an_unknown_device_is_named():
    with pytest.raises(BadInput, match="not 'gpu'"):
        bb.ort_session(MODEL, "gpu")


def test_a_model_that_does_not_load_is_bad_input_with_a_short_cause(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("This is no model.")
    with pytest.raises(BadInput, match=r"^ONNX Runtime \S+ cannot load it: Protobuf parsing"):
        user_model_session(path)
