"""Hand numbered feeds to this command's own workers, whichever NumPy they have."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._models.signature import ModelInput


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        items = value.ravel().tolist() if value.dtype.kind == "O" else value.tobytes()
        return _array, (items, value.dtype.str, value.shape)


def _array(items: Any, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    flat = np.frombuffer(items, dtype) if isinstance(items, bytes) else items
    return np.array(flat, dtype).reshape(shape)


def write(feeds: Iterable[tuple[int, ModelInput]], path: Path) -> str:
    with open(path, "wb") as file:
        for feed in feeds:
            _Pickler(file, protocol=4).dump(feed)
    return str(path)


def read(path: str) -> Iterator[tuple[int, ModelInput]]:
    """One at a time, so that they do not count in an engine's peak memory."""
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def inputs(path: str) -> Iterator[ModelInput]:
    """Each sample's inputs, without its number."""
    return (model_input for _, model_input in read(path))


def first(path: str) -> ModelInput:
    return next(inputs(path))


def subset(path: str, numbers: Iterable[int]) -> str:
    """A file beside this one that holds only the samples with these numbers."""
    wanted = set(numbers)
    name = hashlib.sha256(repr(sorted(wanted)).encode()).hexdigest()[:16]
    target = Path(f"{path}-{name}")
    if not target.exists():
        write((sample for sample in read(path) if sample[0] in wanted), target)
    return str(target)


def digest(feeds: Iterable[ModelInput]) -> str:
    """A hash of the feeds' values, which does not depend on the version of NumPy or of Python."""
    whole = hashlib.sha256()
    for feed in feeds:
        for name, value in feed.items():
            for part in value if isinstance(value, list) else [value]:
                array = np.asarray(part)
                whole.update(f"{name} {array.dtype} {array.shape}".encode())
                whole.update(
                    repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
                )
    return whole.hexdigest()
