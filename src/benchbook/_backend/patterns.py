"""Match a pattern of operators against the nodes of a traced graph.

A pattern is one of these:

- A tuple of an operator and the patterns of its arguments, such as ``(aten.mul, "x", 2)``.
- A list of patterns, for an argument that is a list.
- A name, which fits anything but must fit the same thing each time. ``"_"`` need not.
- Any other value, which fits only what equals it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from benchbook._backend.lowering.registry import aten

#: What each name in a pattern stands for.
Bindings = dict[str, Any]

_COMMUTATIVE = (aten.add, aten.mul)


def matches(pattern: Any, value: Any, bindings: Bindings) -> Iterator[Bindings]:
    """Each way to extend ``bindings`` so that the value fits the pattern."""
    if isinstance(pattern, tuple):
        yield from _call_matches(pattern, value, bindings)
    elif isinstance(pattern, list):
        if isinstance(value, list):
            yield from _sequence_matches(pattern, value, bindings)
    elif pattern == "_":
        yield bindings
    elif isinstance(pattern, str):
        if pattern not in bindings or bindings[pattern] == value:
            yield bindings | {pattern: value}
    elif pattern == value:
        yield bindings


def operator_of(value: Any) -> Any:
    """The ATen operator that a node calls, whatever its overload. Anything else gives ``None``."""
    target = getattr(value, "target", None)
    return getattr(target, "overloadpacket", None)


def _call_matches(pattern: tuple[Any, ...], node: Any, bindings: Bindings) -> Iterator[Bindings]:
    operator, *argument_patterns = pattern
    if operator_of(node) is not operator or node.kwargs:
        return
    yield from _sequence_matches(argument_patterns, node.args, bindings)
    if operator in _COMMUTATIVE:
        yield from _sequence_matches(argument_patterns, node.args[::-1], bindings)


def _sequence_matches(
    patterns: Sequence[Any], values: Sequence[Any], bindings: Bindings
) -> Iterator[Bindings]:
    if len(patterns) != len(values):
        return
    if not patterns:
        yield bindings
        return
    for extended in matches(patterns[0], values[0], bindings):
        yield from _sequence_matches(patterns[1:], values[1:], extended)
