"""Break the operators that have no lowering into ones that do."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from benchbook._backend.lowering.registry import LOWERINGS, aten


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """The rule for each operator. One that returns ``NotImplemented`` leaves its operator whole."""
    rules = dict(core_aten_decompositions())
    rules |= get_decompositions(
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
    rules |= {
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
        aten.native_dropout.default: _dropout,
    }
    for overload_name in aten.linspace.overloads():
        linspace = getattr(aten.linspace, overload_name)
        if linspace in rules:
            rules[linspace] = _only_for_floats(rules[linspace])
    return {operator: rule for operator, rule in rules.items() if operator not in LOWERINGS}


def _only_for_floats(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Limit a rule that rounds to integers in another way than eager's kernel does."""

    def limited_rule(*arguments: Any, **options: Any) -> Any:
        dtype = options.get("dtype") or torch.float32
        if not dtype.is_floating_point:
            return NotImplemented
        return rule(*arguments, **options)

    return limited_rule


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """Draw the mask with PyTorch's generator, but not from ``x``.

    Every mask can then be drawn before the first segment, instead of splitting the graph.
    """
    if train is False or not 0 < p < 1:
        return NotImplemented
    memory_order = torch.empty_like(x).dim_order()  # Eager draws in the order of memory.
    stored_shape = [x.shape[axis] for axis in memory_order]
    blank = torch.empty(stored_shape, dtype=torch.bool, device=x.device)
    stored_mask = aten.bernoulli.p(blank, 1 - p)
    mask = stored_mask.permute([memory_order.index(axis) for axis in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask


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
    """The results of the CPU's flash attention kernel, by the plain formula."""
    _, scores, open_rows = _attention_scores(query, key, is_causal, attn_mask, scale)
    output = torch.softmax(scores, -1) @ _per_query_head(value, query)
    if open_rows is not None:
        output = output * open_rows
    # Later views rely on the output having the query's memory layout, as well as its type.
    output = aten.copy.default(torch.empty_like(query), output)
    return output, torch.logsumexp(scores, -1)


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
    """The gradients of the query, the key and the value."""
    # These repeat the forward's steps exactly, so they merge with them and are saved.
    scaled_query, scores, open_rows = _attention_scores(query, key, is_causal, attn_mask, scale)
    weights = torch.softmax(scores, -1)

    grad = _at_least_float32(grad)
    if open_rows is not None:
        grad = grad * open_rows
    grad_weights = grad @ _per_query_head(value, query).mT
    grad_scores = weights * (grad_weights - (grad * output).sum(-1, keepdim=True))
    grad_query = (grad_scores @ _per_query_head(key, query)) * _query_scale(query, scale)
    grad_key = grad_scores.mT @ scaled_query
    grad_value = weights.mT @ grad

    key_heads = key.shape[1]
    if query.shape[1] != key_heads:  # Several query heads share each key and value.
        grad_key = grad_key.unflatten(1, (key_heads, -1)).sum(2)
        grad_value = grad_value.unflatten(1, (key_heads, -1)).sum(2)
    gradients = (grad_query, grad_key, grad_value)
    return tuple(_in_kernel_layout(gradient.to(query.dtype)) for gradient in gradients)


class _Scores(NamedTuple):
    scaled_query: Tensor
    masked_scores: Tensor
    #: Which rows may attend to anything, or ``None`` if all may.
    open_rows: Tensor | None


def _attention_scores(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float | None
) -> _Scores:
    scaled_query = _at_least_float32(query) * _query_scale(query, scale)
    scores = scaled_query @ _per_query_head(key, query).mT
    if is_causal:
        causal_mask = _causal_mask(scores)
        if mask is None:
            return _Scores(scaled_query, scores + causal_mask, open_rows=None)
        mask = mask + causal_mask
    if mask is None:
        return _Scores(scaled_query, scores, open_rows=None)
    # A row that is masked throughout gives zeros, not the NaN of a plain softmax.
    open_rows = (mask != -math.inf).any(-1, keepdim=True)
    return _Scores(scaled_query, scores + torch.where(open_rows, mask, 0), open_rows)


def _causal_mask(scores: Tensor) -> Tensor:
    """What to add to the scores so that no position attends to a later one."""
    rows = torch.arange(scores.shape[-2], device=scores.device)
    columns = torch.arange(scores.shape[-1], device=scores.device)
    is_future = columns > rows[:, None]
    return torch.where(is_future, -math.inf, 0.0).to(scores.dtype)


def _query_scale(query: Tensor, scale: float | None) -> Any:
    if scale is None:
        return 1 / torch.sym_sqrt(query.shape[-1])
    return scale


def _per_query_head(key_or_value: Tensor, query: Tensor) -> Tensor:
    """Repeat each head for the query heads that share it, in the type to work in."""
    repeats = query.shape[1] // key_or_value.shape[1]
    if repeats != 1:
        key_or_value = key_or_value.repeat_interleave(repeats, dim=1)
    return _at_least_float32(key_or_value)


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _in_kernel_layout(gradient: Tensor) -> Tensor:
    """The kernel lays its gradients out with the heads inside the sequence."""
    return gradient.transpose(1, 2).contiguous().transpose(1, 2)
