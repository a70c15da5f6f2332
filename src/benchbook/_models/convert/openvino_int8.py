"""Quantize a model for OpenVINO with NNCF, which is that runtime's own quantizer."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchbook._core.errors import BadInput, Unavailable
from benchbook._models.convert.openvino_probe import int8_overflows
from benchbook._models.signature import ModelInput


def keep_telemetry_out() -> None:
    """OpenVINO's converter and NNCF send telemetry. Without these modules, both do without it."""
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def write(original: Path, target: Path, calibration: Sequence[ModelInput]) -> str:
    """Quantize statically if there are samples to calibrate on, and return a note on the result."""
    keep_telemetry_out()
    import nncf
    import openvino  # type: ignore[import-untyped]

    from benchbook._models.convert import int8, rewrite
    from benchbook._models.loaders import onnx_file

    graph = onnx_file.read(original)
    rewrite.require_float(graph)
    try:
        model = openvino.Core().read_model(original)
        if calibration:
            needs_seven_bits = int8_overflows()
            method = f"static, calibrated on {len(calibration)} of the samples"
            if needs_seven_bits:
                method += ", with 7-bit weights as this CPU lacks VNNI"
            quantized = _quantize_static(
                model, calibration, int8.is_convolutional(graph), needs_seven_bits
            )
        else:
            method = "dynamic, for matrix multiplications only"
            quantized = nncf.compress_weights(model)
    except Exception as error:  # OpenVINO and NNCF each have errors of their own.
        cause = " ".join(str(error).split())[-400:]
        raise BadInput(f"NNCF cannot quantize it: {cause}") from None

    share = _quantized_share(quantized)
    if not share:
        raise Unavailable("NNCF found no weights to quantize")
    openvino.save_model(quantized, target, compress_to_fp16=False)
    return f"OpenVINO's int8 is {method}, and holds {share:.1%} of the weights."


def _quantize_static(
    model: Any, calibration: Sequence[ModelInput], is_convolutional: bool, needs_seven_bits: bool
) -> Any:
    import nncf

    # OpenVINO drops unused inputs.
    taken = {name for port in model.inputs for name in port.names}
    samples = [{name: sample[name] for name in taken & sample.keys()} for sample in calibration]
    settings = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE if needs_seven_bits else nncf.OverflowFix.DISABLE,
        # On the models that were measured, it gained no accuracy and slowed transformers down.
        disable_bias_correction=True,
    )
    return nncf.quantize(
        model,
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=None if is_convolutional else nncf.ModelType.TRANSFORMER,
        advanced_parameters=settings,
    )


def _quantized_share(model: Any) -> float:
    """The share of 8-bit values among those of the model's constants."""
    total_count = 0
    quantized_count = 0
    for operator in model.get_ops():
        if operator.get_type_name() == "Constant":
            total_count += operator.data.size
            if operator.get_element_type().get_type_name() in ("i8", "u8"):
                quantized_count += operator.data.size
    return quantized_count / max(total_count, 1)
