"""OpenVINO on the CPU, in float32 and in bfloat16."""

import re
import sys
from collections import defaultdict
from functools import partial
from typing import Any

from benchbook._core.errors import BadInput, Unavailable
from benchbook._models.engines.engine import (
    PROFILED_CALLS,
    Engine,
    Loaded,
    Recipe,
    imported,
    require_bfloat16,
)
from benchbook._models.quality.output_check import LOSS
from benchbook._models.signature import ModelInput


def _openvino() -> Any:
    # Its converter sends telemetry as it is imported, and the runtime does without it.
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    return imported("openvino")


def _require_bfloat16() -> None:
    _openvino()
    require_bfloat16()


def _settings(precision: str) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": precision,  # Its default is bfloat16, where the CPU has that.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "KV_CACHE_PRECISION": precision,
        "ENABLE_HYPER_THREADING": True,  # Or it would hold itself to the physical cores.
    }


def load(path: str, threads: int, precision: str = "f32") -> Loaded:
    settings = _settings(precision) | {"INFERENCE_NUM_THREADS": threads}
    model = _compiled(path, settings)
    if (found := model.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
        raise Unavailable(f"OpenVINO would compute in {found} here, not in {precision}")
    kernels = (node.get_rt_info() for node in model.get_runtime_model().get_ops())
    if precision != "f32" and all(k["runtimePrecision"].astype(str) != precision for k in kernels):
        raise Unavailable("OpenVINO keeps all of this model out of bfloat16")
    request = model.create_infer_request()

    def feed(inputs: ModelInput) -> dict[int, Any]:
        """It drops unused inputs, and may know one by several names."""
        ports = enumerate(model.inputs)
        named = {n: inputs[name] for n, port in ports for name in port.names & inputs.keys()}
        return {n: v.astype(str) if v.dtype.kind == "O" else v for n, v in named.items()}

    return Loaded(
        partial(request.infer, share_inputs=True),  # It reads them in place, as the others do.
        feed,
        lambda _: [*map(_values, request.output_tensors)],
        partial(_profile, path, settings),
        int(model.get_property("INFERENCE_NUM_THREADS")),
    )


def _values(tensor: Any) -> Any:
    return tensor.str_data if tensor.element_type.get_type_name() == "string" else tensor.data


def _compiled(path: str, settings: dict[str, Any]) -> Any:
    openvino = _openvino()
    try:
        return openvino.Core().compile_model(path, "CPU", settings)
    except RuntimeError as error:
        lines = re.sub(r"(?m)^(Exception from|Check '.*' failed at) \S+$", "", str(error))
        cause = re.search(r"No conversion rule found for operations: .*", lines)
        text = " ".join((cause[0] if cause else lines).split())[:400]
        version = openvino.__version__.partition("-")[0]
        raise BadInput(f"OpenVINO {version} cannot load it: {text}") from None


def _profile(path: str, settings: dict[str, Any], feed: dict[int, Any]) -> dict[str, float]:
    request = _compiled(path, settings | {"PERF_COUNT": True}).create_infer_request()
    for _ in range(10 * PROFILED_CALLS):  # It gives means, in which the cold call counts.
        request.infer(feed)
    seconds = defaultdict[str, float](float)
    for node in request.profiling_info:
        seconds[node.node_type] += node.real_time.total_seconds()
    return {name: time for name, time in seconds.items() if time}


ENGINES = {
    "openvino": Engine("onnx", load, require=_openvino),
    "openvino-bf16": Engine(
        "onnx", partial(load, precision="bf16"), LOSS["bf16"], _require_bfloat16
    ),
}

RECIPES = {
    "openvino": Recipe("openvino", packages="openvino", settings=_settings("f32")),
    "openvino-bf16": Recipe("openvino", packages="openvino", settings=_settings("bf16")),
}
