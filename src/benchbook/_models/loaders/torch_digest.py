"""A digest of what a PyTorch model computes, for the key of its export.

Files cannot tell: a function may read its weights from anywhere, and a hub id may move on.
"""

import hashlib
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from benchbook._models.loaders.torch_model import TorchModel, flatten, tensors
from benchbook._models.signature import ModelInput


def digest(model: TorchModel, model_input: ModelInput) -> str | None:
    """A hash of the weights and of one call's operations, or None if a part cannot be seen."""
    recorder = _Recorder()
    try:
        if _has_torchscript(model.module):
            return None
        if hasattr(model.module, "state_dict"):
            recorder.add(dict(model.module.state_dict()))
        input_tensors = tensors(model_input)
        recorder.number_tensors(input_tensors)  # So that their values are not hashed.
        with recorder:
            output = model.call(model.module, input_tensors)
        recorder.add(flatten(output))
    except Exception:  # Sparse and quantized tensors have no plain bytes.
        return None
    return recorder.hash.hexdigest()


def _has_torchscript(module: Any) -> bool:
    """TorchScript runs its operations where a function mode does not see them."""
    parts = module.modules() if hasattr(module, "modules") else [module]
    scripted = (torch.jit.ScriptModule, torch.jit.ScriptFunction)
    return any(isinstance(part, scripted) for part in parts)


class _Recorder(TorchFunctionMode):
    """Hashes each call with its arguments, and the values of tensors that no call produced.

    A tensor gets a number when it is first seen, and from then on that number stands for it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hash = hashlib.sha256()
        self._numbers = WeakIdKeyDictionary()
        self._last_number = 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = resolve_name(func) or getattr(func, "__qualname__", func)
        self.add((name, args, kwargs))
        result = func(*args, **(kwargs or {}))
        self.number_tensors(result)
        return result

    def number_tensors(self, values: Any) -> None:
        for leaf in pytree.tree_leaves(values):
            if isinstance(leaf, torch.Tensor):
                self._last_number += 1
                self._numbers[leaf] = self._last_number

    def add(self, values: Any) -> None:
        """Hash nested values, each with its place among them."""
        for path, leaf in pytree.tree_leaves_with_path(values):
            if isinstance(leaf, torch.Tensor) and leaf not in self._numbers:
                self._add_constant(leaf)
            self.hash.update(repr((path, self._stand_in(leaf))).encode())

    def _add_constant(self, tensor: torch.Tensor) -> None:
        self.number_tensors(tensor)
        flat = tensor.detach().reshape(-1).contiguous()
        self.hash.update(flat.view(torch.uint8).numpy().data)

    def _stand_in(self, leaf: Any) -> Any:
        """A value whose ``repr`` tells this leaf from any other."""
        if isinstance(leaf, torch.Tensor):
            return self._numbers[leaf], leaf.dtype, leaf.shape
        if hasattr(leaf, "tobytes"):  # An array's text leaves out values.
            return leaf.tobytes(), leaf.dtype, leaf.shape
        return leaf
