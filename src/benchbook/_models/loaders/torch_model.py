"""A PyTorch model that takes and gives tensors by name, and its export."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchbook._core.errors import BadInput
from benchbook._models.loaders.loaded import TextPipeline
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import InputSpec, ModelInput, largest


@dataclass(frozen=True)
class TorchModel:
    """A module, or any function of tensors, with the way to call it."""

    module: Any
    #: ``call(module, tensors)`` runs the module, or a compiled one, on tensors given by name.
    call: Callable[[Any, dict[str, torch.Tensor]], Any]
    inputs: list[InputSpec]
    #: The usual size of each named dimension, for generated inputs.
    usual_sizes: dict[str, int] = field(default_factory=dict)
    #: The kind of data that it works on, such as ``text``.
    modality: str | None = None
    notes: list[str] = field(default_factory=list)
    purpose: Purpose = field(default_factory=Purpose)
    pipeline: TextPipeline | None = None
    #: For a Hugging Face model, the local folder of its files, and that of its tokenizer.
    folder: str | None = None
    settings_folder: str | None = None


def tensors(model_input: ModelInput) -> dict[str, torch.Tensor]:
    """Copies of the arrays, since a model may write to its inputs."""
    return {name: torch.from_numpy(array.copy()) for name, array in model_input.items()}


def flatten(output: Any) -> dict[str, torch.Tensor]:
    """The tensors in an output, by name."""
    by_name = {}
    for path, leaf in pytree.tree_leaves_with_path(output):
        if isinstance(leaf, torch.Tensor):
            by_name[leaf_name(path, "output")] = widen_bfloat16(leaf)
    if not by_name:
        raise BadInput(f"the model returns a {type(output).__name__} with no tensors to check")
    return by_name


def arrays(output: Any) -> dict[str, np.ndarray]:
    """The tensors in an output, by name, as arrays."""
    return {name: tensor.numpy(force=True) for name, tensor in flatten(output).items()}


def widen_bfloat16(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, in float32 if it is in bfloat16, which NumPy lacks."""
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def leaf_name(path: Sequence[Any], root: str) -> str:
    """A name such as ``best.0`` for a place in nested containers.

    A name that would be empty, or would start with an index, starts with ``root``.
    """
    # Each key is a dataclass whose one field is an index, a dict's key or an attribute's name.
    parts = [str(getattr(key, fields(key)[0].name)) for key in path]
    if not parts or parts[0].isdigit():
        parts.insert(0, root)
    return ".".join(parts)


def export(model: TorchModel, inputs: Sequence[ModelInput], path: Path) -> None:
    """Write the model as ONNX. Only the sizes that differ among the inputs are left free."""
    example = tensors(largest(inputs))
    module = _FlatModule(model, input_names=list(example)).eval()
    free_axes = _free_axes(model, example, inputs)
    with _explaining_export_errors():
        program = torch.onnx.export(
            module,
            (list(example.values()),),
            input_names=list(example),
            output_names=_output_names(model, inputs[0]),
            dynamic_shapes=(free_axes,) if any(free_axes) else None,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Where the model's code fixes a size, the exporter goes on with that of the example.
    for value, axes in zip(program.model.graph.inputs, free_axes, strict=False):
        if 0 in axes and value.shape and value.shape.is_static(0):
            raise BadInput(f"the export failed: the model fixes the first axis of {value.name!r}")
    program.save(path)


def save_program(model: TorchModel, inputs: Sequence[ModelInput], path: Path) -> None:
    """Write the model as a program that PyTorch runs without the model's code."""
    example = tensors(largest(inputs))
    module = _FlatModule(model, input_names=list(example)).eval()
    free_axes = [
        dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in _free_axes(model, example, inputs)
    ]
    with _explaining_export_errors():
        program = torch.export.export(
            module,
            (list(example.values()),),
            dynamic_shapes=(free_axes,) if any(free_axes) else None,
        )

    # The file would hold one of the user's samples, and the paths of the code that was traced.
    zeros = [torch.zeros_like(tensor) for tensor in example.values()]
    program.example_inputs = ((zeros,), {})
    for submodule in program.graph_module.modules():
        if isinstance(submodule, torch.fx.GraphModule):
            for node in submodule.graph.nodes:
                node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


class _FlatModule(torch.nn.Module):
    """The model as the exporters need it: from a list of tensors to a tuple of tensors."""

    def __init__(self, model: TorchModel, input_names: list[str]) -> None:
        super().__init__()
        self.module = model.module
        self._call_module = model.call
        self._input_names = input_names

    def forward(self, given: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        by_name = dict(zip(self._input_names, given, strict=True))
        output = self._call_module(self.module, by_name)
        return tuple(flatten(output).values())


def _free_axes(
    model: TorchModel, example: dict[str, torch.Tensor], inputs: Sequence[ModelInput]
) -> list[dict[int, str]]:
    """For each input, the names of the axes on which any sample differs from the example."""
    declared = {spec.name: spec.dims for spec in model.inputs if spec.dims}
    axes_by_input = []
    for name, tensor in example.items():
        dims = declared.get(name)
        if dims is None:  # Such as a text's token types, which go with its token ids.
            alike = [other for other in declared if other in example]
            alike = [other for other in alike if example[other].shape == tensor.shape]
            dims = declared[alike[0]] if alike else ()
        dim_names = {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
        free_axes = {}
        for axis, size in enumerate(tensor.shape):
            if any(sample[name].shape[axis] != size for sample in inputs):
                free_axes[axis] = dim_names.get(axis, f"{name}_axis{axis}".replace(".", "_"))
        axes_by_input.append(free_axes)
    return axes_by_input


def _output_names(model: TorchModel, model_input: ModelInput) -> list[str]:
    """The model's own names for its outputs. In ONNX, none may be that of an input."""
    names = flatten(model.call(model.module, tensors(model_input)))
    return [f"{name}_output" if name in model_input else name for name in names]


@contextmanager
def _explaining_export_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:  # It is reported with the extra that brings the module.
        raise
    except Exception as error:
        # The exporter's own text is a page of advice. What it wraps names the cause.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        first_line = str(cause).strip().partition("\n")[0][:400]
        raise BadInput(f"the export failed: {type(cause).__name__}: {first_line}") from None
