"""Read the user's samples, and fit them to the model's inputs."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.signature import InputSpec, ModelInput, fits, require_fit

MAX_SAMPLES = 10_000


class ArraySample(NamedTuple):
    """A sample, and the outputs that its folder says to expect, in order."""

    inputs: ModelInput
    expected: list[Path]


def holds_arrays(path: Path) -> bool:
    """Whether it is for ``read_arrays``, as opposed to texts or images."""
    if path.is_dir():
        patterns = ("[!.]*.[nN][pP][yzYZ]", "input_*.pb", "*/input_*.pb")
        return any(any(path.glob(pattern)) for pattern in patterns)
    if path.suffix.lower() in (".npz", ".npy", ".xlsx") or not path.is_file():
        return path.suffix.lower() != ".xlsx" and path.is_file()
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(6).startswith((b"PK\x03\x04", b"\x93NUMPY"))
    return False


def by_row(given: list[ArraySample], inputs: Sequence[InputSpec]) -> list[ArraySample]:
    """One batch as a sample for each row, if the model takes a single row."""
    feed = given[0].inputs
    used = [each for each in inputs if each.name in feed and np.ndim(feed[each.name])]
    single = all(not i.containers and fits(i, (1, *feed[i.name].shape[1:])) for i in used)
    if given[1:] or given[0].expected or not single or len({len(feed[i.name]) for i in used}) != 1:
        return given
    if (count := len(feed[used[0].name])) > MAX_SAMPLES:
        raise BadInput(f"the inputs hold more than the limit of {MAX_SAMPLES:,} samples")
    return [
        ArraySample(feed | {i.name: feed[i.name][n : n + 1] for i in used}, [])
        for n in range(count)
    ]


def read_arrays(location: str, inputs: Sequence[InputSpec]) -> list[ArraySample]:
    """From an .npz or .npy file, an ONNX test data folder, or a folder of any of those."""
    top = Path(location)
    paths = [top]
    if top.is_dir() and not any(top.glob("input_*.pb")):
        found = (p for p in top.iterdir() if not p.name.startswith("."))
        paths = _ordered(
            [p for p in found if p.suffix.lower() in (".npz", ".npy") or any(p.glob("input_*.pb"))]
        )
    given = []
    for path in paths:
        try:
            arrays = _from_folder(path, inputs) if path.is_dir() else _from_file(path)
            feeds = _unstacked(_named(arrays, inputs), inputs)
            expected = _ordered(list(path.glob("output_*.pb")))
            given += [ArraySample(fitted_to(feed, inputs), expected) for feed in feeds]
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        if len(given) > MAX_SAMPLES:
            raise BadInput(f"{top} holds more than the limit of {MAX_SAMPLES:,} samples")
    if not given:
        raise BadInput(f"{top} holds no samples: no .npz or .npy file, and no input_0.pb")
    return given


def split(
    given: list[ArraySample], inputs: Sequence[InputSpec]
) -> tuple[list[ArraySample], list[ModelInput]]:
    """Samples to check, and others to calibrate on. One batch is cut in two."""
    if len(given) == 1:
        feed = given[0].inputs
        halves = [
            {n: v[start::2] for n, v in feed.items() if getattr(v, "ndim", 0) and len(v) > 1}
            for start in (0, 1)
        ]
        used = [each for each in inputs if each.name in feed]
        if all(i.name in half and fits(i, half[i.name].shape) for half in halves for i in used):
            given = [ArraySample(fitted_to(half, inputs), []) for half in halves]
    if len(given) < 2:
        raise BadInput("--calibrate needs two samples or more, to keep some apart for the check")
    return given[::2], [each.inputs for each in given[1::2]]


def refitted(feed: ModelInput, inputs: Sequence[InputSpec]) -> ModelInput:
    """Another model's feed, in this one's types. It raises if it does not fit."""
    held = {each.name: feed[each.name] for each in inputs if each.containers and each.name in feed}
    plain = [each for each in inputs if each.name not in held]
    arrays = _named({name: value for name, value in feed.items() if name not in held}, plain)
    fitted = fitted_to(arrays, plain)
    if any((fitted[name].dtype.kind == "f") != (arrays[name].dtype.kind == "f") for name in fitted):
        raise BadInput("one takes floats where the other takes integers")
    return fitted | held


def read_value(path: Path, sequence: bool) -> tuple[str, Any]:
    """The name and value in one of ONNX's test data files."""
    import onnx
    from onnx import numpy_helper

    try:
        if sequence:
            items = onnx.SequenceProto.FromString(path.read_bytes())
            return items.name, numpy_helper.to_list(items)
        tensor = onnx.load_tensor(path)
        return tensor.name, numpy_helper.to_array(tensor)
    except Exception as error:  # Protobuf and ONNX raise many kinds.
        raise BadInput(f"{path.name} is damaged, or holds another kind of value: {error}") from None


def _ordered(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), path.name))


def _from_folder(folder: Path, inputs: Sequence[InputSpec]) -> ModelInput:
    files = _ordered(list(folder.glob("input_*.pb")))
    if len(files) > len(inputs):
        raise BadInput(f"it has {len(files)} inputs, but the model takes {len(inputs)}")
    pairs = zip(files, inputs, strict=False)
    values = [read_value(file, "sequence" in each.containers) for file, each in pairs]
    if len({name for name, _ in values} & {each.name for each in inputs}) == len(values):
        return dict(values)
    return {each.name: value for each, (_, value) in zip(inputs, values, strict=False)}


def _from_file(path: Path) -> ModelInput:
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise BadInput("it is not an .npz or .npy file; save one with numpy.savez")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except BadInput:
        raise
    except Exception as error:
        if "allow_pickle" in str(error):
            raise BadInput("it holds pickled objects; save plain arrays, and text as str") from None
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise BadInput(f"it cannot be read: {cause}") from None


def _named(arrays: ModelInput, inputs: Sequence[InputSpec]) -> ModelInput:
    names = [each.name for each in inputs]
    if list(arrays) == [f"arr_{n}" for n in range(len(arrays))] and len(arrays) <= len(names):
        arrays = dict(zip(names, arrays.values(), strict=False))
    wanted = ", ".join(each.name for each in inputs if each.dtype is not None)
    if extra := [name for name in arrays if name not in names]:
        raise BadInput(f"the model has no input {extra[0]!r}; it takes {wanted}")
    if missing := [i.name for i in inputs if i.name not in arrays and not i.optional]:
        raise BadInput(f"it lacks the input {missing[0]!r}; the model takes {wanted}")
    if not all(isinstance(value, np.ndarray | list) for value in arrays.values()):
        raise BadInput("it holds files that are not arrays")
    return {name: arrays[name] for name in names if name in arrays}


def _unstacked(arrays: ModelInput, inputs: Sequence[InputSpec]) -> list[ModelInput]:
    """Arrays with one axis too many, or a batch where the model takes one row, are samples."""
    parts = {}
    for each in inputs:
        if each.name in arrays and not each.containers:
            array = arrays[each.name]
            if not fits(each, array.shape) and array.ndim:
                if fits(each, array.shape[1:]):
                    parts[each.name] = array
                elif fits(each, (1, *array.shape[1:])):
                    parts[each.name] = array[:, None]
    for each in (each for each in inputs if each.dims is None and each.name in arrays):
        # An input of any shape, such as token types, goes with the one that it resembles.
        for name in [n for n in parts if arrays[n].shape == np.shape(arrays[each.name])][:1]:
            parts[each.name] = arrays[each.name].reshape(parts[name].shape)
    if len(counts := {len(array) for array in parts.values()}) != 1:
        return [arrays]
    count = min(counts.pop(), MAX_SAMPLES + 1)
    return [arrays | {name: array[n, ...] for name, array in parts.items()} for n in range(count)]


def fitted_to(feed: ModelInput, inputs: Sequence[InputSpec]) -> ModelInput:
    fitted: ModelInput = {}
    for each in (each for each in inputs if each.name in feed):
        value = feed[each.name]
        if each.containers not in ((), ("sequence",)):
            raise BadInput(f"input {each.name!r} is a map, which a samples file cannot hold")
        if each.containers:
            fitted[each.name] = [_converted(each, np.asarray(item)) for item in value]
        else:
            fitted[each.name] = _converted(each, value)
    return fitted


def _converted(each: InputSpec, array: np.ndarray) -> np.ndarray:
    """In the model's type, if that changes no value beyond float rounding."""
    require_fit(each, array.shape)
    dtype = each.dtype or (np.dtype("float32") if array.dtype.kind == "f" else array.dtype)
    if (dtype.kind == "O") != (array.dtype.kind in "OSU"):
        wanted = "strings" if dtype.kind == "O" else dtype
        raise BadInput(f"input {each.name!r} takes {wanted}, not {array.dtype}")
    if array.dtype.kind == "S":
        array = np.asarray(np.char.decode(array, "utf-8"))
    with np.errstate(all="ignore"):
        converted = np.array(array, dtype, order="C")
    if dtype.kind == "f" and array.dtype.kind != "c":
        same = np.array_equal(np.isfinite(converted), np.isfinite(array))
    else:
        same = dtype.kind in "Oc" or np.array_equal(converted, array)
    if not same:
        raise BadInput(f"input {each.name!r} takes {dtype}, which cannot hold these values")
    return converted
