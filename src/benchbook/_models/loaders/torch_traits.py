"""Watch a PyTorch model's call for operations whose results may rightly differ."""

from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from benchbook._core.errors import BadInput, as_failure
from benchbook._models.loaders.loaded import JITTER, RunModel, Traits
from benchbook._models.signature import ModelInput

_RANKING = {"topk", "sort", "argsort"}
_SELECTING = {"nonzero", "argwhere", "masked_select", "nms", "unique"}


def traits(run: RunModel, model_input: ModelInput) -> Traits:
    """The traits that one call shows, on an input that the model has already run on."""
    random_state = torch.get_rng_state()
    try:
        with _OperationWatch() as watch:
            run(model_input)
    except Exception as error:  # A user's model may raise anything.
        cause = as_failure(error).message
        raise BadInput(f"the model fails on a second call with the same input: {cause}") from None
    return Traits(
        random=not torch.equal(random_state, torch.get_rng_state()),
        thresholds=watch.selects,
        run_with_random_ties=partial(_run_with_random_ties, run) if watch.ranks else None,
    )


def _run_with_random_ties(run: RunModel, model_input: ModelInput) -> dict[str, Any]:
    with _RandomTies():
        return run(model_input)


class _OperationWatch(TorchFunctionMode):
    """Notes whether the functions that are called under it rank values, or select some."""

    def __init__(self) -> None:
        super().__init__()
        self.ranks = False
        self.selects = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _operation_name(func)
        self.ranks |= _may_swap_ties(name, args, kwargs)
        self.selects |= _selects(name, args)
        return func(*args, **kwargs)


class _RandomTies(TorchFunctionMode):
    """Makes each ranking take its indices from slightly changed scores. Its values stay."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _operation_name(func)
        result = func(*args, **kwargs)
        if not _may_swap_ties(name, args, kwargs):
            return result
        scores, *other_args = args
        jittered_result = func(_jittered(scores), *other_args, **kwargs)
        if name == "argsort":
            return jittered_result
        return type(result)((result.values, jittered_result.indices))


def _operation_name(func: Any) -> str:
    """The function's name, without that of an overload, as in ``topk.default``."""
    return getattr(func, "__name__", "").partition(".")[0]


def _may_swap_ties(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    return name in _RANKING and bool(args) and not kwargs.get("stable")


def _selects(name: str, args: Any) -> bool:
    """Whether the size of the operation's result depends on the values that it is given."""
    if name == "__getitem__":
        indices = pytree.tree_leaves(args[1:])
        return any(getattr(index, "dtype", None) == torch.bool for index in indices)
    if name == "where":
        return len(args) == 1
    return name in _SELECTING


def _jittered(scores: torch.Tensor) -> torch.Tensor:
    """The scores in float64, changed by just enough to break their ties."""
    noise = torch.rand_like(scores, dtype=torch.float64) - 0.5
    if not scores.is_floating_point():
        return scores.double() + noise
    # No factor would part scores that are zero.
    return scores.double() * (1 + JITTER * noise) + noise * 1e-30
