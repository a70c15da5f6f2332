"""Ask OpenVINO whether its int8 can overflow.

``predict.py`` gets a copy of the function's source, so it may use no global name but ``np``.
"""

import numpy as np


def int8_overflows() -> bool:
    """Whether OpenVINO needs 7-bit weights on this CPU.

    Without VNNI, x86 adds pairs of int8 products in 16 bits, which 8-bit weights overflow.
    """
    import openvino  # type: ignore[import-untyped]

    ops = openvino.opset13
    shape = [1, 32, 8, 8]
    pixels = ops.parameter(shape, np.float32)
    low, high = np.float32(0), np.float32(255)
    rounded = ops.fake_quantize(pixels, low, high, low, high, 256)
    weights = ops.convert(ops.constant(np.full((32, 32, 1, 1), 127, np.int8)), np.float32)
    scaled = ops.multiply(weights, np.float32(0.5))
    sums = ops.convolution(rounded, scaled, [1, 1], [0, 0], [0, 0], [1, 1])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(openvino.Model([sums], [pixels]), "CPU", settings)
    result = model(np.full(shape, 255, np.float32))[0]
    exact = 32 * 255 * 127 * 0.5
    return not np.allclose(result, exact, rtol=0.01)
