"""Write an ONNX model in each of the other formats that engines take."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import Unavailable
from benchbook._models.inputs import sample_file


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

    def fingerprint(self) -> object:
        """What stands for it in the cache."""
        deciding_files = {"onnx-int8": self.calibration_file, "onnx-fp16": self.samples_file}
        file = deciding_files.get(self.format)
        values = sample_file.digest(sample_file.inputs(file)) if file else None
        return self.format, values, self.float_layers


def write(conversion: Conversion, original: Path, target: Path) -> list[str]:
    """In a worker: write the converted model, and return notes on what was done."""
    # The quantizer would import PyTorch, if only to see whether it is there.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from benchbook._models.convert import int8, rewrite

    if conversion.format == "onnx-int8":
        file = conversion.calibration_file
        calibration = list(sample_file.inputs(file)) if file else []
        return [int8.write(original, target, calibration, conversion.float_layers)]
    if conversion.format == "onnx-int4":
        return [rewrite.int4(original, target)]
    if conversion.format == "onnx-fp16":
        return [_write_float16(original, target, conversion.samples_file)]
    rewrite.fixed(original, target, sample_file.first(conversion.samples_file))
    return []


def _write_float16(original: Path, target: Path, samples_file: str) -> str:
    from benchbook._models.convert import rewrite
    from benchbook._models.loaders import onnx_file

    if onnx_file.is_mostly_half(onnx_file.read(original)):
        raise Unavailable("the model is already in float16, so the engine ort runs it as that")
    note = rewrite.fp16(original, target, list(sample_file.inputs(samples_file)))
    if not onnx_file.makes_half(onnx_file.read(target)):
        raise Unavailable("the model has no float32 to convert to float16")
    return note
