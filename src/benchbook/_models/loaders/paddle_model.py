"""Open a saved Paddle model, run it in Paddle Inference, and export it."""

import importlib.util
import math
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import inference

from benchbook._core.errors import BadInput, Unavailable, missing_extra
from benchbook._core.threads import default_threads
from benchbook._models.loaders.lfs import refuse_pointer
from benchbook._models.loaders.loaded import LoadedModel, RunModel, Traits
from benchbook._models.loaders.paddle_files import paddle_weights
from benchbook._models.loaders.source import Source
from benchbook._models.signature import InputSpec, ModelInput

# paddle2onnx aborts its process at an operator that it lacks, so it gets a process of its own.
# Its default optimizer installs packages.
_CONVERTER_SCRIPT = """
import sys, paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version=17, optimize_tool="None")
"""
_CONVERTER_ERROR = re.compile(r"(?m)(?:\[ERROR\](?:\[Paddle2ONNX\])?|^\w*Error:)\s*(.+)")
_HALF_PRECISIONS = {"FLOAT16": "fp16", "BFLOAT16": "bf16"}
_SELECTING_OPERATORS = re.compile("nms|nonzero|masked_select|unique")


def open_model(source: Source, folder: Path) -> LoadedModel:
    """Open a saved model. The ``folder`` for changed copies is not needed."""
    path = source.location
    weights_file = paddle_weights(path)
    files = [Path(path)]
    if weights_file.is_file():
        files.append(weights_file)
    for file in files:
        refuse_pointer(file)

    program = _read_program(source)  # It owns the operations' memory.
    operations = program.global_block().ops
    weights = [op.result(0) for op in _named(operations, "builtin.parameter")]
    if weights and not weights_file.is_file():
        raise BadInput(f"{path} keeps its weights in {weights_file}, which is missing")
    _require_numpy_types(operations, source.given)
    selects = any(_SELECTING_OPERATORS.search(op.name()) for op in operations)

    return LoadedModel(
        inputs=_input_specs(operations),
        run=make_predictor(path, default_threads(), onednn=False),
        whose="Paddle's on the CPU, without oneDNN",
        path=path,
        parameters=sum(math.prod(weight.shape) for weight in weights),
        digest=lambda _: source.digest(),
        size=sum(file.stat().st_size for file in files),
        export=partial(_export, path),
        precision=_precision(operations, weights),
        traits=lambda _: Traits(thresholds=selects),
    )


def make_predictor(
    path: str, threads: int, onednn: bool, output_hook: Callable[..., None] | None = None
) -> RunModel:
    """A function that runs the model. Paddle calls ``output_hook`` with each operator's results."""
    weights_file = paddle_weights(path)
    try:
        config = inference.Config(path, str(weights_file) if weights_file.is_file() else "")
        config.disable_gpu()
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        if onednn:
            config.enable_onednn()
        else:
            config.disable_onednn()  # It is on by default.
        predictor = inference.create_predictor(config)
    except Exception as error:  # Paddle's errors have several kinds.
        cause = _short_cause(error)
        raise BadInput(f"Paddle {paddle.__version__} cannot load {path}: {cause}") from None
    if output_hook:
        predictor.register_output_hook(output_hook)
    input_handles = {name: predictor.get_input_handle(name) for name in predictor.get_input_names()}
    output_names = predictor.get_output_names()

    def run(model_input: ModelInput) -> dict[str, Any]:
        for name, handle in input_handles.items():
            handle.copy_from_cpu(model_input[name])
        try:
            predictor.run()
        except Exception as error:
            raise RuntimeError(_short_cause(error)) from None
        return {name: predictor.get_output_handle(name).copy_to_cpu() for name in output_names}

    return run


def _read_program(source: Source) -> Any:
    """The model's program. ``paddle.load`` would first try it as a pickle, which can run code."""
    path = Path(source.location)
    if path.stat().st_size == 0:  # Paddle would crash.
        raise BadInput(f"{source.given} is not a Paddle model: it is empty")
    core: Any = paddle.base.core
    try:
        if path.suffix.lower() == ".json":
            program = paddle.pir.Program()
            core.deserialize_pir_program(source.location, program)
            return program
        old_program = core.ProgramDesc(path.read_bytes())
        return core.pir.translate_to_pir(old_program)
    except Exception as error:
        cause = _short_cause(error)
        raise BadInput(f"{source.given} is no model that Paddle can read: {cause}") from None


def _named(operations: list[Any], *names: str) -> list[Any]:
    return [op for op in operations if op.name() in names]


def _input_operations(operations: list[Any]) -> list[Any]:
    """The operations that stand for the model's inputs, in the order of its arguments."""
    inputs = _named(operations, "pd_op.data", "pd_op.feed")
    return sorted(inputs, key=lambda op: op.attrs().get("col", 0))


def _require_numpy_types(operations: list[Any], given: str) -> None:
    inputs = [op.result(0) for op in _input_operations(operations)]
    outputs = [op.operand_source(0) for op in _named(operations, "pd_op.fetch")]
    for value in inputs + outputs:
        type_name = value.dtype.name.lower()
        if type_name.startswith(("bfloat16", "float8")):
            raise BadInput(f"{given} takes or gives {type_name}, which NumPy lacks; cast it there")


def _input_specs(operations: list[Any]) -> list[InputSpec]:
    rows = _table_rows(operations)
    specs = []
    for operation in _input_operations(operations):
        name = operation.attrs()["name"]
        value = operation.result(0)
        dims = tuple(_dimension(axis, size) for axis, size in enumerate(value.shape))
        dtype = np.dtype(value.dtype.name.lower())
        specs.append(InputSpec(name, dtype, dims, embedding_rows=rows.get(name)))
    return specs


def _dimension(axis: int, size: int) -> int | str | None:
    """Paddle marks a free size as -1, and names none. A free first axis is taken as the batch."""
    if size >= 0:
        return size
    return "batch" if axis == 0 else None


def _table_rows(operations: list[Any]) -> dict[str, int]:
    """For each input that indexes an embedding table, the rows of that table."""
    rows = {}
    for lookup in _named(operations, "pd_op.embedding"):
        ids, table = lookup.operands_source()
        input_name = ids.get_defining_op().attrs().get("name")
        rows[input_name] = table.shape[0]
    return rows


def _precision(operations: list[Any], weights: list[Any]) -> str | None:
    """The model's precision, if it is less than float32."""
    if any("quantize" in op.name() for op in operations):
        return "int8"
    for weight in weights:
        if weight.dtype.name in _HALF_PRECISIONS:
            return _HALF_PRECISIONS[weight.dtype.name]
    return None


def _export(path: str, _inputs: Sequence[ModelInput], target: Path) -> None:
    """Write the model as ONNX. Its program has its sizes, so no inputs are needed."""
    for module in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(module):
            raise Unavailable(missing_extra(module))
    if not importlib.util.find_spec("paddle2onnx"):
        raise Unavailable(  # Its requirements would replace onnx with an old one.
            "converting a Paddle model needs paddle2onnx; run 'pip install --no-deps paddle2onnx'"
        )
    arguments = [path, str(paddle_weights(path)), str(target)]
    command = [sys.executable, "-Pc", _CONVERTER_SCRIPT, *arguments]
    converter = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if converter.returncode or not target.is_file():
        complaint = _CONVERTER_ERROR.search(converter.stderr)
        cause = complaint[1][:300] if complaint else "it crashed"
        raise BadInput(f"paddle2onnx cannot convert it: {cause}")


def _short_cause(error: Exception) -> str:
    """Paddle's message, without the stacks before it and the C++ after it."""
    summary = str(error).rpartition("Error Message Summary:")[2]
    text = " ".join(summary.split()).strip("- ")
    last_error = re.search(r"\b\w+Error: [^:]*$", text)
    if last_error:
        text = last_error[0]
    before_details = re.split(r" ?\[Hint: | ?\(at \S+:\d+\)", text)[0]
    return before_details[:400]
