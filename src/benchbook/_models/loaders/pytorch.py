"""Load a PyTorch model from a function or from Hugging Face."""

import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from benchbook._core import mkl
from benchbook._core.errors import BadInput, as_failure
from benchbook._measure import imports
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.loaders.torch_digest import digest
from benchbook._models.loaders.torch_model import (
    TorchModel,
    arrays,
    export,
    largest,
    leaf_name,
    plain,
    tensors,
)
from benchbook._models.loaders.torch_traits import traits
from benchbook._models.signature import InputSpec, ModelInput

_COARSE = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def open_model(source: Source, folder: Path) -> LoadedModel:
    model = load(source)
    weights: list[torch.Tensor] = list(getattr(model.module, "parameters", list)())

    def run(feed: ModelInput) -> dict[str, Any]:
        return arrays(model.call(model.module, tensors(feed)))

    return LoadedModel(
        model.inputs,
        run,
        "sentence-transformers'" if model.pipeline else "eager PyTorch's",
        model.folder or f"{source.location}:{source.function}",
        sum(weight.numel() for weight in weights),
        partial(_digest, source, model),
        None,
        partial(export, model),
        next((_COARSE.get(w.dtype, "int8") for w in weights if w.element_size() < 4), None),
        model.usual,
        model.task,
        model.notes,
        partial(traits, run),
        model.purpose,
        model.pipeline,
        model.settings_folder,
    )


def _digest(source: Source, model: TorchModel, feeds: Sequence[ModelInput]) -> str | None:
    found = digest(model, largest(feeds))
    # A user's code may do something else while it is being exported.
    files = (path for path in imports.loaded() if source.function and os.path.isfile(path))
    return found and repr((found, sorted(imports.digests(files).values())))


def load(source: Source) -> TorchModel:
    """The same weights in every process, on the CPU, set for inference."""
    mkl.detect_cpu_on_one_thread()
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if source.kind == "function":
        model = _from_function(source)
    else:
        from benchbook._models.loaders.pretrained import from_pretrained

        model = from_pretrained(source)
    if isinstance(model.module, torch.nn.Module):
        model.module.eval().cpu()
    torch.set_grad_enabled(False)
    return model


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
    leaves = {leaf_name(path, "input"): leaf for path, leaf in paths}
    found = {
        name: plain(leaf).numpy(force=True)
        for name, leaf in leaves.items()
        if isinstance(leaf, torch.Tensor)
    }

    for name, leaf in leaves.items():
        within = pytree.tree_leaves(getattr(leaf, "__dict__", {})) if name not in found else []
        if isinstance(leaf, np.ndarray) or any(isinstance(x, torch.Tensor) for x in within):
            raise BadInput(
                f"input {name!r} is a {type(leaf).__name__}, which is exported as a constant; "
                "pass tensors, alone or in tuples, lists and dicts"
            )
    if not found:
        raise BadInput("the function's inputs hold no tensor")

    def call(module: Any, given: dict[str, torch.Tensor]) -> Any:
        values = structure.unflatten(
            [given[n].to(leaf.dtype) if n in given else leaf for n, leaf in leaves.items()]
        )
        return module(**values) if keywords else module(*values.values())

    # A first axis that all the inputs share is taken to be the batch.
    firsts = {len(array) for array in found.values() if array.ndim}
    usual = {"batch": firsts.pop()} if len(firsts) == 1 else {}
    inputs = [
        InputSpec(name, array.dtype, (*usual, *[None] * array.ndim)[: array.ndim], example=array)
        for name, array in found.items()
    ]
    return TorchModel(module, call, inputs, usual)
