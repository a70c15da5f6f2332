"""OpenVINO on the CPU, in float32, bfloat16 and int8."""

import re
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchbook._core.errors import BadInput, Unavailable, missing_extra
from benchbook._models.convert.openvino_int8 import keep_telemetry_out
from benchbook._models.convert.openvino_probe import int8_overflows
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.loaded_engine import PROFILED_CALLS, LoadedEngine
from benchbook._models.engines.recipe import Recipe
from benchbook._models.engines.requirements import import_runtime, require_bfloat16
from benchbook._models.quality.output_check import LOSS
from benchbook._models.signature import ModelInput


def load(path: str, threads: int, precision: str = "f32", int8: bool = False) -> LoadedEngine:
    """Compile a model's file. Only the call of ``infer`` is timed."""
    settings = _settings(precision, int8) | {"INFERENCE_NUM_THREADS": threads}
    model = _compile(path, settings)
    _require_precision(model, precision)
    request = model.create_infer_request()

    def read_outputs(_result: object) -> list[Any]:
        return [_to_array(tensor) for tensor in request.output_tensors]

    return LoadedEngine(
        # It reads the inputs in place, as the other runtimes do.
        run=partial(request.infer, share_inputs=True),
        prepare=partial(_inputs_by_port, model),
        read=read_outputs,
        profile=partial(_profile, path, settings),
        threads=int(model.get_property("INFERENCE_NUM_THREADS")),
    )


def _import_openvino() -> Any:
    keep_telemetry_out()
    return import_runtime("openvino")


def _require_openvino_and_bfloat16() -> None:
    _import_openvino()
    require_bfloat16()


def _require_openvino_and_nncf() -> None:
    _import_openvino()
    if find_spec("nncf") is None:
        raise Unavailable(missing_extra("nncf"))


def _settings(precision: str, int8: bool = False) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": precision,  # Its default is bfloat16, where the CPU has that.
        # Where only the weights are in int8, this rounds their inputs too, in groups of 32.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32 if int8 else 0,
        "KV_CACHE_PRECISION": precision,
        "ENABLE_HYPER_THREADING": True,  # Or it would hold itself to the physical cores.
    }


def _compile(path: str, settings: dict[str, Any]) -> Any:
    openvino = _import_openvino()
    try:
        return openvino.Core().compile_model(path, "CPU", settings)
    except RuntimeError as error:
        version = openvino.__version__.partition("-")[0]
        raise BadInput(f"OpenVINO {version} cannot load it: {_short_cause(error)}") from None


def _short_cause(error: RuntimeError) -> str:
    """OpenVINO's message without its places in the C++, or only the operators that it lacks."""
    text = re.sub(r"(?m)^(Exception from|Check '.*' failed at) \S+$", "", str(error))
    lacking_operators = re.search(r"No conversion rule found for operations: .*", text)
    if lacking_operators:
        text = lacking_operators[0]
    return " ".join(text.split())[:400]


def _require_precision(model: Any, precision: str) -> None:
    """The precision is only a hint, and a row must not bear the name of one that was not used."""
    chosen = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    if chosen != precision:
        raise Unavailable(f"OpenVINO would compute in {chosen} here, not in {precision}")
    if precision == "f32":
        return
    kernels = model.get_runtime_model().get_ops()
    used = {kernel.get_rt_info()["runtimePrecision"].astype(str) for kernel in kernels}
    if precision not in used:
        raise Unavailable("OpenVINO keeps all of this model out of bfloat16")


def _inputs_by_port(model: Any, model_input: ModelInput) -> dict[int, Any]:
    """OpenVINO drops unused inputs, and may know one input by several names."""
    by_port = {}
    for number, port in enumerate(model.inputs):
        for name in port.names & model_input.keys():
            array = model_input[name]
            holds_strings = array.dtype.kind == "O"
            by_port[number] = array.astype(str) if holds_strings else array
    return by_port


def _to_array(tensor: Any) -> Any:
    if tensor.element_type.get_type_name() == "string":
        return tensor.str_data
    return tensor.data


def _profile(path: str, settings: dict[str, Any], inputs: dict[int, Any]) -> dict[str, float]:
    """Seconds per call by operator, from a model that is compiled to count them."""
    request = _compile(path, settings | {"PERF_COUNT": True}).create_infer_request()
    for _ in range(10 * PROFILED_CALLS):  # It gives means, in which the cold call counts.
        request.infer(inputs)
    seconds: dict[str, float] = defaultdict(float)
    for node in request.profiling_info:
        seconds[node.node_type] += node.real_time.total_seconds()
    return {operator: time for operator, time in seconds.items() if time}


ENGINES = {
    "openvino": Engine("onnx", load, require=_import_openvino),
    "openvino-bf16": Engine(
        "onnx",
        partial(load, precision="bf16"),
        tolerance=LOSS["bf16"],
        require=_require_openvino_and_bfloat16,
    ),
    "openvino-int8": Engine(
        "openvino-ir-int8",
        partial(load, int8=True),
        tolerance=LOSS["int8"],
        require=_require_openvino_and_nncf,
    ),
}

RECIPES = {
    "openvino": Recipe("openvino", packages="openvino", settings=_settings("f32")),
    "openvino-bf16": Recipe("openvino", packages="openvino", settings=_settings("bf16")),
    "openvino-int8": Recipe(
        "openvino",
        packages="openvino",
        settings=_settings("f32", int8=True),
        int8_overflows=int8_overflows,
    ),
}
