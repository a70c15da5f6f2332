"""Break the operators that have no lowering into ones that do."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from benchbook._backend.lowering.registry import LOWERINGS, aten


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions())
    table |= get_decompositions(
        [
            aten._adaptive_avg_pool2d,
            aten._native_batch_norm_legit,
            aten._native_batch_norm_legit_functional,
            aten._native_batch_norm_legit_no_training,
            aten.addmv,
            aten.linalg_vector_norm,
            aten.native_batch_norm,
            aten.native_group_norm,
        ]
    )
    table |= {
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
        aten.native_dropout.default: _dropout,
    }
    for operator in table.keys() & {getattr(aten.linspace, name) for name in aten.linspace}:
        table[operator] = _for_floats(table[operator])
    return {operator: rule for operator, rule in table.items() if operator not in LOWERINGS}


def _for_floats(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For a rule that rounds to integers in another way than eager's kernel does."""

    def guarded(*arguments: Any, **options: Any) -> Any:
        exact = (options.get("dtype") or torch.float32).is_floating_point
        return rule(*arguments, **options) if exact else NotImplemented

    return guarded


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """Draw the mask with PyTorch's generator, but not from ``x``.

    Every mask can then be drawn before the first segment, instead of splitting the graph.
    """
    if train is False or not 0 < p < 1:
        return NotImplemented
    order = torch.empty_like(x).dim_order()  # Eager draws in the order of memory.
    blank = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p).permute([order.index(i) for i in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _per_query_head(x: Tensor, query: Tensor) -> Tensor:
    repeats = query.shape[1] // x.shape[1]
    return _wide(x if repeats == 1 else x.repeat_interleave(repeats, dim=1))


def _scores(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The scaled query, the masked scores, and which rows may attend to anything."""
    scaled = _wide(query) * _scale(query, scale)
    scores = scaled @ _per_query_head(key, query).mT
    if is_causal:
        rows, columns = (torch.arange(n, device=query.device) for n in scores.shape[-2:])
        future = torch.where(columns > rows[:, None], -math.inf, 0.0).to(scores.dtype)
        if mask is None:
            return scaled, scores + future, None
        mask = mask + future
    if mask is None:
        return scaled, scores, None
    # A row that is masked throughout gives zeros, not the NaN of a plain softmax.
    alive = (mask != -math.inf).any(-1, keepdim=True)
    return scaled, scores + torch.where(alive, mask, 0), alive


def _scale(query: Tensor, scale: float | None) -> Any:
    return 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale


def _like(x: Tensor, model: Tensor) -> Tensor:
    """``x`` in the type and memory layout of ``model``, which later views rely on."""
    return aten.copy.default(torch.empty_like(model), x)  # type: ignore[no-any-return]


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    _, scores, alive = _scores(query, key, is_causal, attn_mask, scale)
    output = torch.softmax(scores, -1) @ _per_query_head(value, query)
    output = output if alive is None else output * alive
    return _like(output, query), torch.logsumexp(scores, -1)


def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    # These repeat the forward's steps exactly, so they merge with them and are saved.
    scaled, scores, alive = _scores(query, key, is_causal, attn_mask, scale)
    weights = torch.softmax(scores, -1)
    grad = _wide(grad) if alive is None else _wide(grad) * alive
    by_weight = grad @ _per_query_head(value, query).mT
    by_score = weights * (by_weight - (grad * output).sum(-1, keepdim=True))
    by_query = (by_score @ _per_query_head(key, query)) * _scale(query, scale)
    shared = [by_score.mT @ scaled, weights.mT @ grad]
    if query.shape[1] != key.shape[1]:
        shared = [part.unflatten(1, (key.shape[1], -1)).sum(2) for part in shared]
    # The kernel lays its gradients out with the heads inside the sequence.
    return tuple(
        part.to(query.dtype).transpose(1, 2).contiguous().transpose(1, 2)
        for part in (by_query, *shared)
    )
