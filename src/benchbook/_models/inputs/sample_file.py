"""Pass numbered samples to this command's own workers, whichever version of NumPy they have."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._models.signature import ModelInput


class _PortablePickler(pickle.Pickler):
    """Writes an array as plain values, since NumPy 1 may not read the pickles of NumPy 2."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        content = value.ravel().tolist() if value.dtype.kind == "O" else value.tobytes()
        return _rebuild_array, (content, value.dtype.str, value.shape)


def _rebuild_array(content: bytes | list[Any], dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    flat = np.frombuffer(content, dtype) if isinstance(content, bytes) else content
    return np.array(flat, dtype).reshape(shape)


def write(samples: Iterable[tuple[int, ModelInput]], path: Path) -> str:
    """Write each sample's number and inputs, and return the file's path."""
    with open(path, "wb") as file:
        for sample in samples:
            _PortablePickler(file, protocol=4).dump(sample)
    return str(path)


def read(path: str) -> Iterator[tuple[int, ModelInput]]:
    """Yield the samples one at a time, so that they do not count in an engine's peak memory."""
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def inputs(path: str) -> Iterator[ModelInput]:
    """Each sample's inputs, without its number."""
    return (model_input for _, model_input in read(path))


def first(path: str) -> ModelInput:
    return next(inputs(path))


def subset(path: str, numbers: Iterable[int]) -> str:
    """The path of a file beside this one that holds only the samples with these numbers."""
    wanted = set(numbers)
    suffix = hashlib.sha256(repr(sorted(wanted)).encode()).hexdigest()[:16]
    target = Path(f"{path}-{suffix}")
    if not target.exists():
        kept = ((number, model_input) for number, model_input in read(path) if number in wanted)
        write(kept, target)
    return str(target)


def digest(model_inputs: Iterable[ModelInput]) -> str:
    """A hash of the inputs' values, which does not depend on the version of NumPy or of Python.

    Saved results hold it, so it must stay the same from one release to the next.
    """
    hasher = hashlib.sha256()
    for model_input in model_inputs:
        for name, value in model_input.items():
            items = value if isinstance(value, list) else [value]
            for item in items:
                array = np.asarray(item)
                hasher.update(f"{name} {array.dtype} {array.shape}".encode())
                hasher.update(_content_of(array))
    return hasher.hexdigest()


def _content_of(array: np.ndarray) -> bytes:
    if array.dtype == object:  # Its own bytes are only pointers.
        return repr(array.tolist()).encode()
    return array.tobytes()
