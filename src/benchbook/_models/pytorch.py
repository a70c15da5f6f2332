"""Load a PyTorch model from a function or from Hugging Face, and export it."""

import importlib.util
import inspect
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchbook._core.errors import BadInput, as_failure
from benchbook._models.inputs import Feed, Input
from benchbook._models.source import Source


@dataclass(frozen=True)
class TorchModel:
    """``call(module, tensors)`` runs the module on tensors that are given by name."""

    module: Any
    call: Callable[[Any, dict[str, torch.Tensor]], Any]
    inputs: list[Input]
    usual: dict[str, int] = field(default_factory=dict)
    task: str | None = None
    notes: list[str] = field(default_factory=list)

    def parameters(self) -> int:
        return sum(weight.numel() for weight in getattr(self.module, "parameters", list)())


def load(source: Source) -> TorchModel:
    """The same weights in every process, on the CPU, set for inference."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if source.kind == "function":
        model = _from_function(source)
    else:
        from benchbook._models.pretrained import from_pretrained

        model = from_pretrained(source)
    if isinstance(model.module, torch.nn.Module):
        model.module.eval().cpu()
    torch.set_grad_enabled(False)
    return model


def tensors(feed: Feed) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array.copy()) for name, array in feed.items()}


def flatten(output: Any) -> dict[str, torch.Tensor]:
    """The tensors in an output, by name."""
    found = {_name(path, "output"): leaf for path, leaf in pytree.tree_leaves_with_path(output)}
    kept = {name: _plain(leaf) for name, leaf in found.items() if isinstance(leaf, torch.Tensor)}
    if not kept:
        raise BadInput(f"the model returns a {type(output).__name__} with no tensors to check")
    return kept


def export(model: TorchModel, feeds: Sequence[Feed], path: Path) -> None:
    """Only the sizes that differ among the samples are left free."""
    example = max(feeds, key=lambda feed: sum(array.size for array in feed.values()))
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
    try:
        program = torch.onnx.export(
            Flat().eval(),
            (list(tensors(example).values()),),
            input_names=names,
            dynamic_shapes=(free,) if any(free) else None,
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


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _name(path: Sequence[Any], root: str) -> str:
    parts = [str(getattr(key, fields(key)[0].name)) for key in path]  # An index, key or name.
    return ".".join(parts if parts and not parts[0].isdigit() else [root, *parts])


def _from_function(source: Source) -> TorchModel:
    path = Path(source.location)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_model"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not callable(function := getattr(module, source.function, None)):
            raise BadInput(f"it has no function {source.function!r}")
        result = function()
    except (Exception, SystemExit) as error:
        raise BadInput(f"{source.given}: {as_failure(error).message}") from None
    if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[0])):
        raise BadInput(f"{source.given} must return a module and its inputs, as a pair")
    return _with_examples(*result)


def _with_examples(module: Any, examples: Any) -> TorchModel:
    keywords = hasattr(examples, "keys")
    if not keywords:
        given = examples if isinstance(examples, tuple | list) else [examples]
        try:
            known = inspect.signature(getattr(module, "forward", module)).parameters.values()
            names = [
                p.name for p in known if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            ]
        except ValueError:  # A traced or built-in function.
            names = []
        names += [f"input_{n}" for n in range(len(names), len(given))]
        examples = dict(zip(names, given, strict=False))
    paths, structure = pytree.tree_flatten_with_path(dict(examples))
    leaves = {_name(path, "input"): leaf for path, leaf in paths}
    arrays = {
        name: _plain(leaf).numpy(force=True)
        for name, leaf in leaves.items()
        if isinstance(leaf, torch.Tensor)
    }

    for name, leaf in leaves.items():
        within = pytree.tree_leaves(getattr(leaf, "__dict__", {})) if name not in arrays else []
        if isinstance(leaf, np.ndarray) or any(isinstance(x, torch.Tensor) for x in within):
            raise BadInput(
                f"input {name!r} is a {type(leaf).__name__}, which is exported as a constant; "
                "pass tensors, alone or in tuples, lists and dicts"
            )
    if not arrays:
        raise BadInput("the function's inputs hold no tensor")

    def call(module: Any, given: dict[str, torch.Tensor]) -> Any:
        values = structure.unflatten(
            [given[n].to(leaf.dtype) if n in given else leaf for n, leaf in leaves.items()]
        )
        return module(**values) if keywords else module(*values.values())

    # A first axis that all the inputs share is taken to be the batch.
    firsts = {len(array) for array in arrays.values() if array.ndim}
    usual = {"batch": firsts.pop()} if len(firsts) == 1 else {}
    inputs = [
        Input(name, array.dtype, (*usual, *[None] * array.ndim)[: array.ndim], example=array)
        for name, array in arrays.items()
    ]
    return TorchModel(module, call, inputs, usual)
