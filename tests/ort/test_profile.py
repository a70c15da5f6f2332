import platform

import numpy as np
import pytest

import benchbook as bb
from benchbook._core.errors import BadInput

PROFILE = """\
Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier
0,BACKEND,{threads},COUNT,BACKEND,ROOT,Number of HVX threads used
0,NODE,300,CYCLES,BACKEND,SUB-EVENT,product:OpId_18 (cycles)
0,NODE,100,CYCLES,BACKEND,SUB-EVENT,Output OpId_3 (cycles)
0,BACKEND,2000,US,BACKEND,ROOT,Accelerator (execute) time
0,EXECUTE,5000,US,BACKEND,ROOT,QNN (execute) time
"""


def test_a_qnn_profile_is_broken_down_by_step(tmp_path):
    path = tmp_path / "profile.csv"
    path.write_text(PROFILE.format(threads=4) * 2)
    table = bb.qnn_profile(path)
    assert table["step"].tolist() == ["product", "Output", "outside the NPU"]
    assert table["time_s"].tolist() == pytest.approx([0.0015, 0.0005, 0.003])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "has the columns Message"),
        (PROFILE.replace("NODE", "BACKEND"), "no NODE rows"),
        (PROFILE.replace("QNN (execute)", "Other"), "is incomplete"),
    ],
)
def test_an_unusable_profile_is_bad_input(tmp_path, text, message):
    path = tmp_path / "profile.csv"
    path.write_text(text.format(threads=4))
    with pytest.raises(BadInput, match=message):
        bb.qnn_profile(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs QNN's simulator")
def test_the_simulators_profile_has_steps_but_no_figures(write_model, tmp_path):
    options = {"profiling_level": "detailed", "profiling_file_path": tmp_path / "profile.csv"}
    model = write_model("(float[2, 8] x) => (float[2, 8] y) { y = Relu(x) }")
    session = bb.ort_session(model, "qnn", provider_options=options)
    session.run(None, {"x": np.ones((2, 8), np.float32)})
    table = bb.qnn_profile(tmp_path / "profile.csv")
    assert "Output" in table["step"].tolist()
    assert table.drop(columns="step").isna().all(axis=None)


def test_a_real_npu_spends_most_on_dequantizing(corpus):
    table = bb.qnn_profile(corpus / "reports/npu_quant_profile.csv").set_index("step")
    assert table["share"].idxmax() == "matmul_output_tensor_DequantizeLinear"
    assert table.loc["matmul_node", "share"] == pytest.approx(10958875 / 51117377)
    assert table["time_s"].sum() == pytest.approx(0.099091)
