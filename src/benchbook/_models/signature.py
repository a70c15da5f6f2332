"""What a model takes: the name, type and shape of each input."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput

#: What one call of a model takes: a value for each of its inputs, by name.
ModelInput = dict[str, Any]

#: The name of an input that says how much of another counts.
LENGTH = re.compile(
    r"^(?!.*(max|min|past|total|new|cache))(|.*[_.]|seq)len(gth)?s?$", re.IGNORECASE
)


@dataclass(frozen=True)
class InputSpec:
    """A size is a number, a name, or None. With no ``dims``, even the rank is free."""

    name: str
    #: None for an input that is fed only if the user's samples have it.
    dtype: np.dtype | None
    dims: tuple[int | str | None, ...] | None
    #: What wraps the tensor, from the outside in: "sequence", or the type of a map's keys.
    containers: tuple[str, ...] = ()
    optional: bool = False
    #: The rows of the table that it indexes, and the token that ends a text.
    rows: int | None = None
    last: int | None = None
    example: np.ndarray | None = None


@dataclass(frozen=True)
class Sizes:
    """The user's sizes, by the name of a dimension and by the name of an input."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def known_to(self, inputs: Sequence[InputSpec]) -> "Sizes":
        """Only those that apply to these inputs."""
        dims, shapes = dimension_names(inputs), self.shapes
        shaped = [i for i in inputs if i.dtype is not None and i.name in shapes]
        return Sizes(
            {name: size for name, size in self.dims.items() if name in dims},
            {i.name: shapes[i.name] for i in shaped if fits(i, shapes[i.name])},
        )

    def hold_in(self, feed: ModelInput, inputs: Sequence[InputSpec]) -> bool:
        named = named_sizes(feed, inputs)
        shaped = all(np.shape(feed.get(n, ())) == tuple(s) for n, s in self.shapes.items())
        return shaped and all(named.get(name, size) == size for name, size in self.dims.items())


def named_sizes(feed: ModelInput, inputs: Sequence[InputSpec]) -> dict[str, int]:
    return {
        dim: size
        for each in inputs
        if each.name in feed and not each.containers
        for dim, size in zip(each.dims or (), feed[each.name].shape, strict=False)
        if isinstance(dim, str)
    }


def outline(feed: ModelInput) -> dict[str, object]:
    """Each input's shape and type."""
    return {n: (getattr(v, "shape", None), getattr(v, "dtype", None)) for n, v in feed.items()}


def describe(feed: ModelInput) -> str:
    def text(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return f"({'map' if isinstance(value, dict) else 'sequence'} of {len(value)})"
        kind = "string" if value.dtype.kind == "O" else value.dtype.name
        return f"{'×'.join(map(str, value.shape))} {kind}" if value.ndim else f"= {value}"

    groups: dict[str, list[str]] = {}
    for name, value in feed.items():
        groups.setdefault(text(value), []).append(name)
    parts = (
        f"{', '.join(names) if len(names) < 4 else f'{names[0]} and {len(names) - 1} more'} {form}"
        for form, names in groups.items()
    )
    return "; ".join(parts) or "none"


def dimension_names(inputs: Sequence[InputSpec]) -> list[str]:
    """The names of free sizes, and the names within one that is a sum."""
    names = [dim for each in inputs for dim in each.dims or () if isinstance(dim, str)]
    terms = [term.strip() for name in names if "+" in name for term in name.split("+")]
    return list(dict.fromkeys(name for name in names + terms if not name.isdigit()))


def fits(each: InputSpec, shape: Sequence[int]) -> bool:
    if each.dims is None:
        return True
    pairs = zip(each.dims, shape, strict=False)
    return len(shape) == len(each.dims) and all(d == n for d, n in pairs if isinstance(d, int))


def require_fit(each: InputSpec, shape: Sequence[int]) -> None:
    if not fits(each, shape):
        wanted = ", ".join("?" if dim is None else str(dim) for dim in each.dims or ())
        raise BadInput(f"input {each.name!r} has the shape [{wanted}], not {list(shape)}")
