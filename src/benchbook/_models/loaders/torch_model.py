"""A PyTorch model that takes and gives tensors by name, and its export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchbook._core.errors import BadInput
from benchbook._models.loaders.loaded import TextPipeline
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import InputSpec, ModelInput


@dataclass(frozen=True)
class TorchModel:
    """``call(module, tensors)`` runs the module on tensors that are given by name."""

    module: Any
    call: Callable[[Any, dict[str, torch.Tensor]], Any]
    inputs: list[InputSpec]
    usual: dict[str, int] = field(default_factory=dict)
    task: str | None = None
    notes: list[str] = field(default_factory=list)
    purpose: Purpose = field(default_factory=Purpose)
    pipeline: TextPipeline | None = None
    #: For a Hugging Face model, the local folder of its files, and that of its tokenizer.
    folder: str | None = None
    settings_folder: str | None = None


def tensors(feed: ModelInput) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array.copy()) for name, array in feed.items()}


def flatten(output: Any) -> dict[str, torch.Tensor]:
    """The tensors in an output, by name."""
    found = {leaf_name(path, "output"): leaf for path, leaf in pytree.tree_leaves_with_path(output)}
    kept = {name: plain(leaf) for name, leaf in found.items() if isinstance(leaf, torch.Tensor)}
    if not kept:
        raise BadInput(f"the model returns a {type(output).__name__} with no tensors to check")
    return kept


def arrays(output: Any) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in flatten(output).items()}


def largest(feeds: Sequence[ModelInput]) -> ModelInput:
    return max(feeds, key=lambda feed: sum(array.size for array in feed.values()))


def export(model: TorchModel, feeds: Sequence[ModelInput], path: Path) -> None:
    """As ONNX. Only the sizes that differ among the samples are left free."""
    module, example, free = _traceable(model, feeds)
    try:
        program = torch.onnx.export(
            module,
            (list(example.values()),),
            input_names=list(example),
            dynamic_shapes=free,
            dynamo=True,
            verbose=False,
        )
    except ModuleNotFoundError:
        raise
    except Exception as error:
        # The exporter's own text is a page of advice. What it wraps names the cause.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        first = str(cause).strip().partition("\n")[0][:400]
        raise BadInput(f"the export failed: {type(cause).__name__}: {first}") from None
    assert program is not None
    program.save(path)


def save_program(model: TorchModel, feeds: Sequence[ModelInput], path: Path) -> None:
    """As a program that PyTorch runs without the model's code."""
    module, example, free = _traceable(model, feeds)
    program = torch.export.export(module, (list(example.values()),), dynamic_shapes=free)
    # The file would hold one of the user's samples, and the paths of the code that was traced.
    program.example_inputs = (([torch.zeros_like(tensor) for tensor in example.values()],), {})
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


def _traceable(
    model: TorchModel, feeds: Sequence[ModelInput]
) -> tuple[torch.nn.Module, dict[str, torch.Tensor], Any]:
    """A module from a list of tensors to a tuple, an example for it, and its free sizes."""
    example = largest(feeds)
    names = list(example)

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = model.module

        def forward(self, given: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
            output = model.call(self.module, dict(zip(names, given, strict=True)))
            return tuple(flatten(output).values())

    free = [
        {
            axis: torch.export.Dim.DYNAMIC
            for axis, size in enumerate(example[name].shape)
            if any(feed[name].shape[axis] != size for feed in feeds)
        }
        for name in names
    ]
    return Flat().eval(), tensors(example), (free,) if any(free) else None


def plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def leaf_name(path: Sequence[Any], root: str) -> str:
    parts = [str(getattr(key, fields(key)[0].name)) for key in path]  # An index, key or name.
    return ".".join(parts if parts and not parts[0].isdigit() else [root, *parts])
