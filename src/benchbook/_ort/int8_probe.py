"""Ask the runtime whether its int8 can overflow.

``predict.py`` gets a copy of the function's source, so it may use no global name but ``np``.
"""

import numpy as np


def int8_overflows() -> bool:
    """Whether ONNX Runtime needs ``reduce_range``, or 7-bit weights, on this CPU.

    Without VNNI, x86 adds pairs of int8 products in 16 bits, which 8-bit weights overflow.
    """
    import onnxruntime

    # An ONNX model of one node: y = MatMulInteger(a, b).
    model = bytes.fromhex(
        "08073a400a1a0a01610a0162120179220d4d61744d756c496e74656765723a001201675a090a0161"
        "12040a0208025a090a016212040a02080362090a017912040a02080642040a00100d"
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    activations = np.full((16, 16), 255, np.uint8)
    weights = np.full((16, 16), 127, np.int8)
    (result,) = session.run(None, {"a": activations, "b": weights})
    exact = 16 * 255 * 127
    return bool((result != exact).any())
