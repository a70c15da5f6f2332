"""Load a PyTorch model from a function or from Hugging Face."""

import os
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchbook._core import mkl
from benchbook._measure import imports
from benchbook._models.loaders import torch_digest, torch_model, torch_traits
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.loaders.torch_function import blaming_user_code, from_function
from benchbook._models.loaders.torch_model import TorchModel
from benchbook._models.signature import ModelInput, largest

_HALF_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def load(source: Source) -> TorchModel:
    """The model on the CPU and set for inference, with the same weights in every process."""
    mkl.detect_cpu_on_one_thread()
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if source.kind == "function":
        model = from_function(source)
    else:
        from benchbook._models.loaders.pretrained import from_pretrained

        model = from_pretrained(source)
    if isinstance(model.module, torch.nn.Module):
        with blaming_user_code(source):
            model.module.eval()
            model.module.cpu()
    torch.set_grad_enabled(False)
    return model


def open_model(source: Source, folder: Path) -> LoadedModel:
    """Load a model to run eagerly. The ``folder`` for changed copies is not needed."""
    model = load(source)
    with blaming_user_code(source):
        weights = _weights(model.module)
        parameters = sum(weight.numel() for weight in weights)

    def run(model_input: ModelInput) -> dict[str, Any]:
        output = model.call(model.module, torch_model.tensors(model_input))
        return torch_model.arrays(output)

    return LoadedModel(
        inputs=model.inputs,
        run=run,
        whose="sentence-transformers'" if model.pipeline else "eager PyTorch's",
        path=model.folder or f"{source.location}:{source.function}",
        parameters=parameters,
        digest=partial(_digest, source, model),
        export=partial(torch_model.export, model),
        precision=_precision(weights),
        usual_sizes=model.usual_sizes,
        modality=model.modality,
        notes=model.notes,
        traits=partial(torch_traits.traits, run),
        purpose=model.purpose,
        pipeline=model.pipeline,
        settings_folder=model.settings_folder,
    )


def _weights(module: Any) -> list[torch.Tensor]:
    """The module's parameters. A plain function has none."""
    return list(module.parameters()) if hasattr(module, "parameters") else []


def _precision(weights: list[torch.Tensor]) -> str | None:
    """The precision of the first weight that has less than float32's."""
    for weight in weights:
        if weight.element_size() < 4:
            return _HALF_PRECISIONS.get(weight.dtype, "int8")
    return None


def _digest(source: Source, model: TorchModel, inputs: Sequence[ModelInput]) -> str | None:
    computation = torch_digest.digest(model, largest(inputs))
    if computation is None:
        return None
    code_files = []
    if source.function:  # A user's code may do something else while it is being exported.
        code_files = [path for path in imports.loaded() if os.path.isfile(path)]
    code_digests = sorted(imports.digests(code_files).values())
    return repr((computation, code_digests))
