"""Watch a PyTorch model's call for operations whose results may rightly differ."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from benchbook._models.loaders.loaded import JITTER, Traits
from benchbook._models.signature import ModelInput

_RANKING = {"topk", "sort", "argsort"}
_SELECTING = {"nonzero", "argwhere", "masked_select", "nms", "unique"}


class _Watch(TorchFunctionMode):
    def __init__(self, shuffle: bool) -> None:
        super().__init__()
        self._shuffle, self.ranks, self.selects = shuffle, False, False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").partition(".")[0], kwargs or {}
        result = func(*args, **kwargs)
        indices = pytree.tree_leaves(args[1:]) if name == "__getitem__" else []
        self.selects |= name in _SELECTING or (name == "where" and len(args) == 1)
        self.selects |= any(getattr(index, "dtype", None) == torch.bool for index in indices)
        if name not in _RANKING or not args or kwargs.get("stable"):
            return result
        self.ranks = True
        if not self._shuffle:
            return result
        scores, noise = args[0].double(), torch.rand_like(args[0], dtype=torch.float64) - 0.5
        if args[0].is_floating_point():
            scores, noise = scores * (1 + JITTER * noise), noise * 1e-30
        order = func(scores + noise, *args[1:], **kwargs)
        return order if name == "argsort" else type(result)((result.values, order.indices))


def traits(run: Callable[[ModelInput], dict[str, Any]], feed: ModelInput) -> Traits:
    state = torch.get_rng_state()
    with _Watch(shuffle=False) as watch:
        run(feed)
    random = not torch.equal(state, torch.get_rng_state())
    return Traits(random, watch.selects, partial(_untied, run) if watch.ranks else None)


def _untied(run: Callable[[ModelInput], dict[str, Any]], feed: ModelInput) -> dict[str, Any]:
    with _Watch(shuffle=True):
        return run(feed)
