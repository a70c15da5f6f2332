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
from benchbook._models.loaders.loaded import LoadedModel, Traits
from benchbook._models.loaders.source import Source, paddle_weights
from benchbook._models.signature import InputSpec, ModelInput

# It aborts its process at an operator that it lacks. Its default optimizer installs packages.
_CONVERT = """
import sys, paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version=17, optimize_tool="None")
"""
_HALVES = {"FLOAT16": "fp16", "BFLOAT16": "bf16"}


def open_model(source: Source, folder: Path) -> LoadedModel:
    path = source.location
    files = [file for file in (Path(path), paddle_weights(path)) if file.is_file()]
    for file in files:
        refuse_pointer(file)
    if not files[0].stat().st_size:  # Paddle would crash.
        raise BadInput(f"{source.given} is not a Paddle model: it is empty")
    program = _program(source)  # It owns the operations' memory.
    operations = program.global_block().ops
    fed = [op for op in operations if op.name() in ("pd_op.data", "pd_op.feed")]
    weights = [op.result(0) for op in operations if op.name() == "builtin.parameter"]
    if weights and not paddle_weights(path).is_file():
        raise BadInput(f"{path} keeps its weights in {paddle_weights(path)}, which is missing")
    ends = [op.result(0) for op in fed]
    ends += [op.operand_source(0) for op in operations if op.name() == "pd_op.fetch"]
    if any(value.dtype.name == "BFLOAT16" for value in ends):
        raise BadInput(f"{source.given} takes or gives bfloat16, which NumPy lacks; cast it there")
    lookups = (op.operands_source() for op in operations if op.name() == "pd_op.embedding")
    rows = {ids.get_defining_op().attrs().get("name"): table.shape[0] for ids, table in lookups}
    halves = (_HALVES[w.dtype.name] for w in weights if w.dtype.name in _HALVES)
    quantized = any("quantize" in op.name() for op in operations)
    selects = any(re.search("nms|nonzero|masked_select|unique", op.name()) for op in operations)
    return LoadedModel(
        [_input(op, rows) for op in sorted(fed, key=lambda op: op.attrs().get("col", 0))],
        predictor(path, default_threads(), onednn=False),
        "Paddle's on the CPU, without oneDNN",
        path,
        sum(math.prod(weight.shape) for weight in weights),
        lambda _: source.digest(),
        sum(file.stat().st_size for file in files),
        partial(_export, path),
        "int8" if quantized else next(halves, None),
        traits=lambda _: Traits(thresholds=selects),
    )


def predictor(
    path: str, threads: int, onednn: bool, watch: Any = None
) -> Callable[[ModelInput], dict[str, Any]]:
    weights = paddle_weights(path)
    try:
        config = inference.Config(path, str(weights) if weights.is_file() else "")
        config.disable_gpu()
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        (config.enable_onednn if onednn else config.disable_onednn)()  # It is on by default.
        loaded = inference.create_predictor(config)
    except Exception as error:  # Its errors have several kinds.
        raise BadInput(f"Paddle {paddle.__version__} cannot load {path}: {_cause(error)}") from None
    if watch:
        loaded.register_output_hook(watch)
    inputs = {name: loaded.get_input_handle(name) for name in loaded.get_input_names()}
    names = loaded.get_output_names()

    def run(feed: ModelInput) -> dict[str, Any]:
        for name, handle in inputs.items():
            handle.copy_from_cpu(feed[name])
        try:
            loaded.run()
        except Exception as error:
            raise RuntimeError(_cause(error)) from None
        return {name: loaded.get_output_handle(name).copy_to_cpu() for name in names}

    return run


def _program(source: Source) -> Any:
    """``paddle.load`` would first try the file as a pickle, which can run code."""
    core: Any = paddle.base.core
    try:
        if source.location.lower().endswith(".json"):
            core.deserialize_pir_program(source.location, program := paddle.pir.Program())
        else:
            program = core.pir.translate_to_pir(
                core.ProgramDesc(Path(source.location).read_bytes())
            )
    except Exception as error:
        raise BadInput(
            f"{source.given} is no model that Paddle can read: {_cause(error)}"
        ) from None
    return program


def _input(operation: Any, rows: dict[str, int]) -> InputSpec:
    value, name = operation.result(0), operation.attrs()["name"]
    dims = tuple(n if n >= 0 else None if axis else "batch" for axis, n in enumerate(value.shape))
    return InputSpec(name, np.dtype(value.dtype.name.lower()), dims, rows=rows.get(name))


def _export(path: str, feeds: Sequence[ModelInput], target: Path) -> None:
    for module in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(module):
            raise Unavailable(missing_extra(module))
    if not importlib.util.find_spec("paddle2onnx"):
        raise Unavailable(  # Its requirements would replace onnx with an old one.
            "converting a Paddle model needs paddle2onnx; run 'pip install --no-deps paddle2onnx'"
        )
    command = [sys.executable, "-Pc", _CONVERT, path, str(paddle_weights(path)), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode or not target.is_file():
        said = re.search(r"(?m)(?:\[ERROR\](?:\[Paddle2ONNX\])?|^\w*Error:)\s*(.+)", done.stderr)
        raise BadInput(f"paddle2onnx cannot convert it: {said[1][:300] if said else 'it crashed'}")


def _cause(error: Exception) -> str:
    """Paddle's message, without the stacks before it and the C++ after it."""
    text = " ".join(str(error).rpartition("Error Message Summary:")[2].split()).strip("- ")
    text = text[found.start() :] if (found := re.search(r"\b\w+Error: [^:]*$", text)) else text
    return re.split(r" ?\[Hint: | ?\(at \S+:\d+\)", text)[0][:400]
