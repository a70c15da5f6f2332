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


class _Recorder(TorchFunctionMode):
    """Hashes each call with its arguments, and the values of tensors that no call produced."""

    def __init__(self) -> None:
        super().__init__()
        self.hash, self._numbers, self._count = hashlib.sha256(), WeakIdKeyDictionary(), 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.add((resolve_name(func) or getattr(func, "__qualname__", func), args, kwargs))
        return self.produced(func(*args, **kwargs or {}))

    def produced(self, values: Any) -> Any:
        for leaf in pytree.tree_leaves(values):
            if isinstance(leaf, torch.Tensor):
                self._numbers[leaf] = self._count = self._count + 1
        return values

    def add(self, values: Any) -> None:
        for path, leaf in pytree.tree_leaves_with_path(values):
            if isinstance(leaf, torch.Tensor):
                if leaf not in self._numbers:
                    flat = self.produced(leaf).detach().reshape(-1).contiguous()
                    self.hash.update(flat.view(torch.uint8).numpy())
                leaf = (self._numbers[leaf], leaf.dtype, leaf.shape)
            elif hasattr(leaf, "tobytes"):  # An array's text leaves out values.
                leaf = (leaf.tobytes(), leaf.dtype, leaf.shape)
            self.hash.update(repr((path, leaf)).encode())


def digest(model: TorchModel, feed: ModelInput) -> str | None:
    """None if a part of it cannot be seen."""
    recorder = _Recorder()
    parts = getattr(model.module, "modules", lambda: [model.module])()
    if any(isinstance(part, torch.jit.ScriptModule | torch.jit.ScriptFunction) for part in parts):
        return None
    try:
        recorder.add(dict(getattr(model.module, "state_dict", dict)()))
        given = recorder.produced(tensors(feed))
        with recorder:
            output = model.call(model.module, given)
        recorder.add(flatten(output))
    except Exception:  # Sparse and quantized tensors have no plain bytes.
        return None
    return recorder.hash.hexdigest()
