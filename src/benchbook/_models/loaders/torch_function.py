"""Make a model of what a user's ``file.py:function`` returns: a module and example inputs."""

import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchbook._core.errors import BadInput, as_failure
from benchbook._models.loaders.source import Source
from benchbook._models.loaders.torch_model import TorchModel, leaf_name, widen_bfloat16
from benchbook._models.signature import InputSpec


def from_function(source: Source) -> TorchModel:
    """Import the user's file, and call the function."""
    with blaming_user_code(source):
        script = _import_script(Path(source.location))
        function = getattr(script, source.function, None)
        if not callable(function):
            raise BadInput(f"it has no function {source.function!r}")
        result = function()

    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not callable(result[0]):
        raise BadInput(f"{source.given} must return a module and its inputs, as a pair")
    module, examples = result
    return _model_for_examples(module, examples)


@contextmanager
def blaming_user_code(source: Source) -> Iterator[None]:
    """Raise whatever the user's code or objects raise as ``BadInput``."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise BadInput(f"{source.given}: {as_failure(error).message}") from None


def _import_script(path: Path) -> ModuleType:
    """Import a file, which may import its neighbours, and write nothing beside it."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    name = f"{path.stem}_model" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    script = importlib.util.module_from_spec(spec)
    sys.modules[name] = script
    spec.loader.exec_module(script)
    return script


def _model_for_examples(module: Any, examples: Any) -> TorchModel:
    """A model whose inputs are the tensors among the examples, however deeply they are nested."""
    by_keyword = hasattr(examples, "keys")
    arguments = dict(examples) if by_keyword else _name_positional_arguments(module, examples)
    paths_and_leaves, structure = pytree.tree_flatten_with_path(arguments)
    leaves = {leaf_name(path, "input"): leaf for path, leaf in paths_and_leaves}
    arrays = _example_arrays(leaves)

    def call(module: Any, tensors: dict[str, torch.Tensor]) -> Any:
        """Put the tensors in the examples' places, and keep whatever else those hold."""
        new_leaves = [
            tensors[name].to(leaf.dtype) if name in tensors else leaf
            for name, leaf in leaves.items()
        ]
        arguments = structure.unflatten(new_leaves)
        return module(**arguments) if by_keyword else module(*arguments.values())

    # A first axis that all the inputs share is taken to be the batch.
    first_sizes = {len(array) for array in arrays.values() if array.ndim}
    has_batch = len(first_sizes) == 1
    inputs = [_input_spec(name, array, has_batch) for name, array in arrays.items()]
    usual_sizes = {"batch": first_sizes.pop()} if has_batch else {}
    return TorchModel(module, call, inputs, usual_sizes=usual_sizes)


def _name_positional_arguments(module: Any, examples: Any) -> dict[str, Any]:
    """The examples by the names of the module's parameters, or else by their positions."""
    values = examples if isinstance(examples, tuple | list) else [examples]
    try:
        parameters = inspect.signature(getattr(module, "forward", module)).parameters
        names = [name for name, parameter in parameters.items() if _is_positional(parameter)]
    except (TypeError, ValueError):  # A traced or built-in function has no signature.
        names = []
    names += [f"input_{position}" for position in range(len(names), len(values))]
    return dict(zip(names, values, strict=False))


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)


def _example_arrays(leaves: dict[str, Any]) -> dict[str, np.ndarray]:
    """The tensors among the examples' leaves, as arrays."""
    arrays = {}
    for name, leaf in leaves.items():
        if isinstance(leaf, torch.Tensor):
            arrays[name] = _to_array(name, leaf)
        elif isinstance(leaf, np.ndarray) or _has_tensor_attributes(leaf):
            raise BadInput(
                f"input {name!r} is a {type(leaf).__name__}, which is exported as a constant; "
                "pass tensors, alone or in tuples, lists and dicts"
            )
    if not arrays:
        raise BadInput("the function's inputs hold no tensor")
    return arrays


def _to_array(name: str, tensor: torch.Tensor) -> np.ndarray:
    try:
        return widen_bfloat16(tensor).numpy(force=True)
    except (TypeError, RuntimeError) as error:  # It is sparse, quantized or nested, or has no data.
        cause = str(error).partition("\n")[0]
        raise BadInput(
            f"input {name!r} cannot become a NumPy array ({cause}); pass a plain, dense tensor"
        ) from None


def _has_tensor_attributes(value: object) -> bool:
    attributes = pytree.tree_leaves(getattr(value, "__dict__", {}))
    return any(isinstance(attribute, torch.Tensor) for attribute in attributes)


def _input_spec(name: str, example: np.ndarray, has_batch: bool) -> InputSpec:
    """An input of the example's type and rank, whose sizes are all free."""
    dims: list[str | None] = [None] * example.ndim
    if has_batch and dims:
        dims[0] = "batch"
    return InputSpec(name, example.dtype, tuple(dims), example=example)
