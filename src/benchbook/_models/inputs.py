"""What a model takes, and guesses at values that it will accept."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput

#: A value for each of a model's inputs: one of the user's samples. In code, a sample is a time.
Feed = dict[str, Any]

# Lengths to try for a free size. Models fail past their tables, or short of their windows.
_LENGTHS = (128, 16, 512, 16000, 1)
_MAX_VALUES = 2**30
#: The name of an input that says how much of another counts.
LENGTH = re.compile(r"^(?!.*(max|min|past|total|new|cache))(|.*[_.]|seq)len(gth)?s?$", re.I)
_WORDS = ("the", "model", "runs", "a", "good", "test", "every", "day")


@dataclass(frozen=True)
class Input:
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

    def known_to(self, inputs: Sequence[Input]) -> "Sizes":
        """Only those that apply to these inputs."""
        dims, shapes = _dimensions(inputs), self.shapes
        shaped = [i for i in inputs if i.dtype is not None and i.name in shapes]
        return Sizes(
            {name: size for name, size in self.dims.items() if name in dims},
            {i.name: shapes[i.name] for i in shaped if fits(i, shapes[i.name])},
        )

    def hold_in(self, feed: Feed, inputs: Sequence[Input]) -> bool:
        named = named_sizes(feed, inputs)
        shaped = all(np.shape(feed.get(n, ())) == tuple(s) for n, s in self.shapes.items())
        return shaped and all(named.get(name, size) == size for name, size in self.dims.items())


def named_sizes(feed: Feed, inputs: Sequence[Input]) -> dict[str, int]:
    return {
        dim: size
        for each in inputs
        if each.name in feed and not each.containers
        for dim, size in zip(each.dims or (), feed[each.name].shape, strict=False)
        if isinstance(dim, str)
    }


def guesses(inputs: Sequence[Input], sizes: Sizes, usual: Mapping[str, int]) -> Iterator[Feed]:
    """Samples to try in turn: each length with varied values, and then with cautious ones."""
    inputs = [each for each in inputs if each.dtype is not None]
    fixed, tried = {**usual, **_checked(inputs, sizes)}, list[object]()
    for length in _LENGTHS:
        chosen = dict(fixed)
        shapes = [_shape(each, sizes, chosen, length) for each in inputs]
        if shapes in tried or (tried and max(map(_count, shapes)) > 2**22):
            continue
        tried.append(shapes)
        if max(map(_count, shapes), default=0) > _MAX_VALUES:
            raise BadInput(f"an input of over {_MAX_VALUES:,} values is past the limit")
        for cautious in (False, True)[: 2 if any(i.example is None for i in inputs) else 1]:
            random = np.random.default_rng(0)
            feed = {
                each.name: _wrapped(each.containers, _values(each, shape, cautious, random))
                for each, shape in zip(inputs, shapes, strict=True)
            }
            yield feed | _lengths(inputs, feed)


def outline(feed: Feed) -> dict[str, object]:
    """Each input's shape and type."""
    return {n: (getattr(v, "shape", None), getattr(v, "dtype", None)) for n, v in feed.items()}


def describe(feed: Feed) -> str:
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


def _count(shape: Sequence[int]) -> float:
    return float(np.prod(shape, dtype=float))


def _dimensions(inputs: Sequence[Input]) -> list[str]:
    """The names of free sizes, and the names within one that is a sum."""
    names = [dim for each in inputs for dim in each.dims or () if isinstance(dim, str)]
    terms = [term.strip() for name in names if "+" in name for term in name.split("+")]
    return list(dict.fromkeys(name for name in names + terms if not name.isdigit()))


def _checked(inputs: Sequence[Input], sizes: Sizes) -> dict[str, int]:
    """The sizes by name, with those that the given shapes imply."""
    known, by_name = _dimensions(inputs), {each.name: each for each in inputs}
    for name in sizes.dims.keys() - set(known):
        choice = f"choose from {', '.join(known)}" if known else "none has a name, so use --shape"
        raise BadInput(f"the model has no free dimension {name!r}; {choice}")
    fixed = dict(sizes.dims)
    for name, shape in sizes.shapes.items():
        if name not in by_name:
            raise BadInput(f"the model has no input {name!r}; choose from {', '.join(by_name)}")
        require_fit(by_name[name], shape)
        for dim, size in zip(by_name[name].dims or (), shape, strict=False):
            if isinstance(dim, str) and sizes.dims.get(dim, size) != size:
                raise BadInput(f"--shape makes {dim} {size}, but --dim makes it {sizes.dims[dim]}")
            if isinstance(dim, str):
                fixed.setdefault(dim, size)
    return fixed


def fits(each: Input, shape: Sequence[int]) -> bool:
    if each.dims is None:
        return True
    pairs = zip(each.dims, shape, strict=False)
    return len(shape) == len(each.dims) and all(d == n for d, n in pairs if isinstance(d, int))


def require_fit(each: Input, shape: Sequence[int]) -> None:
    if not fits(each, shape):
        wanted = ", ".join("?" if dim is None else str(dim) for dim in each.dims or ())
        raise BadInput(f"input {each.name!r} has the shape [{wanted}], not {list(shape)}")


def _shape(each: Input, sizes: Sizes, fixed: dict[str, int], length: int) -> tuple[int, ...]:
    if each.name in sizes.shapes:
        return tuple(sizes.shapes[each.name])
    dims = (None, None) if each.dims is None else each.dims
    image = len(dims) == 4 and not re.search("past|cache|key|mask", each.name.lower())

    def size(dim: int | str | None, axis: int) -> int:
        name = str(dim or "").strip()
        if isinstance(dim, int) or name.isdigit():
            return int(name or 0)
        if name in fixed:
            return fixed[name]
        if "+" in name:
            return sum(size(term, 1) for term in name.split("+"))
        if dim is None and each.example is not None:
            return int(each.example.shape[axis])
        lower = name.lower()
        if "total" in lower:  # With a cache, attention covers the old tokens and the new.
            old = next((n for key, n in fixed.items() if "past" in key.lower()), length)
            new = (n for key, n in fixed.items() if re.match("seq", key.lower()))
            return old + next(new, length)
        if "batch" in lower or (axis == 0 and not re.search("seq|len|time", lower)):
            return 1
        if "chan" in lower or (image and axis == 1 and dims[3] not in (1, 3)):
            return 3
        if length == _LENGTHS[0] and (image or lower in ("height", "width")):
            return 224
        # The batch axis of a recurrent state, which is [layers, batch, size].
        return 1 if axis == 1 and len(dims) == 3 and "state" in each.name.lower() else length

    for axis, dim in enumerate(dims):  # A name means one size, wherever it appears.
        if isinstance(dim, str) and "total" not in dim.lower() and "+" not in dim:
            fixed.setdefault(dim, size(dim, axis))
    return tuple(size(dim, axis) for axis, dim in enumerate(dims))


def _values(
    each: Input, shape: tuple[int, ...], cautious: bool, random: np.random.Generator
) -> np.ndarray:
    assert each.dtype is not None
    name, kind = each.name.lower(), each.dtype.kind
    values: Any = np.ones(shape)
    if each.example is not None:
        return np.resize(each.example, shape)
    if kind == "O":
        values = random.choice(_WORDS, shape)
    elif kind == "b":
        varied = shape and not re.search("attention|padding", name)
        values = random.random(shape) < 0.5 if varied else np.full(shape, not cautious)
    elif "mask" in name:
        pass
    elif kind in "fc":
        # Cautious values are safe for logarithms, roots and divisions.
        values = random.uniform(0.1, 1, shape) if cautious else random.standard_normal(shape)
    elif re.fullmatch(r"sr|sampl\w*rate", name):
        values = np.full(shape, 16000)
    elif re.search("type|segment", name) or (cautious and (each.rows or "ids" in name)):
        values = np.zeros(shape)
    elif "position" in name and shape:
        values = np.broadcast_to(np.arange(shape[-1]) % (each.rows or 2**31), shape)
    elif each.rows:
        values = random.integers(0, min(each.rows, np.iinfo(each.dtype).max), shape)
    elif each.dtype.itemsize == 1 and not cautious:
        values = random.integers(np.iinfo(each.dtype).min, np.iinfo(each.dtype).max + 1, shape)
    elif re.search("ids|token", name):
        values = random.integers(0, 100, shape)
    values = np.array(values, each.dtype, order="C")
    if each.last is not None:
        values[values == each.last] = 0
        values[..., -1:] = each.last
    return np.asarray(values)


def _lengths(inputs: Sequence[Input], feed: Feed) -> Feed:
    """Each length input, set to the whole of the input whose name is most like its own."""
    plain = [each for each in inputs if not each.containers]
    lengths = [i for i in plain if LENGTH.search(i.name) and feed[i.name].dtype.kind in "iuf"]
    others, found = [i for i in plain if i not in lengths and feed[i.name].ndim], {}
    for each in lengths if others else []:
        stem = re.sub(r"[_.]?len(gth)?s?$", "", each.name) or "?"
        main = max(others, key=lambda i: (i.name.startswith(stem), feed[i.name].size))
        shape, values = feed[main.name].shape, feed[each.name]
        free = [axis for axis, dim in enumerate(main.dims or ()) if not isinstance(dim, int)]
        axes = [axis for axis in free if shape[axis] != values.size] or range(len(shape))
        axis = max(axes, key=lambda axis: shape[axis])
        if main.example is not None and each.example is not None:
            # An example's lengths stand, unless the axis that they count has been resized.
            counted = (a for a, size in enumerate(main.example.shape) if size >= each.example.max())
            axis = next((a for a in counted if a and shape[a] != main.example.shape[a]), -1)
        if axis >= 0 and values.size in (1, *shape):
            # Lengths that are floats are shares of the whole.
            found[each.name] = np.full_like(values, 1 if values.dtype.kind == "f" else shape[axis])
    return found


def _wrapped(containers: Sequence[str], values: np.ndarray) -> Any:
    if not containers:
        return values
    inner = _wrapped(containers[1:], values)
    if containers[0] == "sequence":
        return [inner, inner]
    item = inner.flat[0] if isinstance(inner, np.ndarray) else inner
    keys = _WORDS[:3] if containers[0] == "string" else range(3)
    return dict.fromkeys(keys, item.item() if isinstance(item, np.generic) else item)
