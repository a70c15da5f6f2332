"""Write an ONNX model in each of the other formats that engines take."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import Unavailable
from benchbook._models.inputs import sample_file

#: The formats that are static if there are samples to calibrate on, and else dynamic.
CALIBRATED = ("onnx-int8", "openvino-ir-int8")


@dataclass(frozen=True)
class Conversion:
    """A format to write, with all that decides the result besides the original model."""

    format: str
    #: float16 must hold the values that these samples lead to. Fixed sizes are the first one's.
    samples_file: str
    #: With samples to calibrate on, int8 is static.
    calibration_file: str | None = None
    #: The layers that int8 leaves in float.
    float_layers: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        """OpenVINO's own format is an .xml file, with its weights in a .bin file beside it."""
        suffix = ".xml" if self.format == "openvino-ir-int8" else ".onnx"
        return self.format.removeprefix("onnx-") + suffix

    def fingerprint(self) -> object:
        """What stands for this conversion in the cache."""
        deciding_file = None
        if self.format in CALIBRATED:
            deciding_file = self.calibration_file
        elif self.format == "onnx-fp16":
            deciding_file = self.samples_file
        samples_digest = None
        if deciding_file:
            samples_digest = sample_file.digest(sample_file.inputs(deciding_file))
        return self.format, samples_digest, self.float_layers


def write(conversion: Conversion, original: Path, target: Path) -> list[str]:
    """In a worker: write the converted model, and return notes on what was done."""
    # The quantizer would spend seconds importing PyTorch. This makes that import fail at once.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from benchbook._models.convert import int4, int8, openvino_int8, rewrite

    calibration = []
    if conversion.calibration_file:
        calibration = list(sample_file.inputs(conversion.calibration_file))
    if conversion.format == "onnx-int8":
        return [int8.write(original, target, calibration, conversion.float_layers)]
    if conversion.format == "openvino-ir-int8":
        return [openvino_int8.write(original, target, calibration)]
    if conversion.format == "onnx-int4":
        return [int4.write(original, target)]
    if conversion.format == "onnx-fp16":
        return [_write_float16(original, target, conversion.samples_file)]
    if conversion.format == "onnx-fixed":
        rewrite.write_fixed_sizes(original, target, sample_file.first(conversion.samples_file))
        return []
    raise NotImplementedError(f"nothing writes the format {conversion.format}")


def _write_float16(original: Path, target: Path, samples_file: str) -> str:
    """Convert to float16, unless the result would be the same model under another name."""
    from benchbook._models.convert import float16
    from benchbook._models.loaders import onnx_file, onnx_graph

    if onnx_graph.is_mostly_half(onnx_file.read(original)):
        raise Unavailable("the model is already in float16, so the engine ort runs it as that")
    note = float16.write(original, target, list(sample_file.inputs(samples_file)))
    if not onnx_graph.makes_half(onnx_file.read(target)):
        raise Unavailable("the model has no float32 to convert to float16")
    return note
