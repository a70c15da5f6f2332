"""Read samples that the user saved as arrays, and divide them by rows."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.inputs.fitting import fitted_to, match_names
from benchbook._models.signature import InputSpec, ModelInput, fits

MAX_SAMPLES = 10_000
_NUMPY_SUFFIXES = (".npz", ".npy")
# The first bytes of an .npy file, and of a zip archive such as an .npz file.
_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK\x03\x04"
_EMPTY_ZIP_MAGIC = b"PK\x05\x06"


class ArraySample(NamedTuple):
    """A sample, and the files of the outputs that its folder says to expect, in order."""

    inputs: ModelInput
    expected: list[Path]


def holds_arrays(path: Path) -> bool:
    """Whether a file or folder is for ``read_arrays``, as opposed to texts or images."""
    if path.is_dir():
        patterns = ("[!.]*.[nN][pP][yzYZ]", "input_*.pb", "*/input_*.pb")
        return any(any(path.glob(pattern)) for pattern in patterns)
    suffix = path.suffix.lower()
    if not path.is_file() or suffix == ".xlsx":  # A workbook is a zip archive too.
        return False
    if suffix in _NUMPY_SUFFIXES:
        return True
    try:
        with open(path, "rb") as file:
            return file.read(len(_NPY_MAGIC)).startswith((_ZIP_MAGIC, _NPY_MAGIC))
    except OSError:
        return False


def read_arrays(
    location: str, specs: Sequence[InputSpec], labels: str | None = None
) -> list[ArraySample]:
    """The samples in an .npz or .npy file, an ONNX test data folder, or a folder of those.

    An array with the name ``labels`` is passed over.
    """
    top = Path(location)
    samples = []
    for path in _sample_paths(top):
        try:
            samples += _read_path(path, specs, labels)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        if len(samples) > MAX_SAMPLES:
            raise BadInput(f"{top} holds more than the limit of {MAX_SAMPLES:,} samples")
    if not samples:
        raise BadInput(f"{top} holds no samples: no .npz or .npy file, and no input_0.pb")
    return samples


def read_labels(location: str, name: str, count: int) -> list[Any]:
    """The true label of each of ``count`` samples, from the array of this name in their files."""
    labels = []
    paths = _sample_paths(Path(location))
    for path in paths:
        arrays = {} if path.is_dir() else _read_numpy_file(path)
        if name not in arrays:
            raise BadInput(f"{path} has no array {name!r} of labels; save one in an .npz file")
        has_one_sample = len(paths) == count
        if has_one_sample:
            labels.append(np.ravel(arrays[name]).tolist())
        else:
            labels += np.atleast_1d(arrays[name]).tolist()
    if len(labels) != count:
        raise BadInput(f"{location} has {count:,} samples, and {len(labels):,} labels in {name!r}")
    return labels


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


def by_row(samples: list[ArraySample], specs: Sequence[InputSpec]) -> list[ArraySample]:
    """Turn a lone batch into a sample for each row, if the model takes a single row."""
    if len(samples) > 1 or samples[0].expected:
        return samples
    batch = samples[0].inputs
    given = [spec for spec in specs if spec.name in batch]
    if any(spec.containers for spec in given):
        return samples
    batched = [spec for spec in given if batch[spec.name].ndim > 0]
    takes_one_row = all(fits(spec, (1, *batch[spec.name].shape[1:])) for spec in batched)
    row_count = _common_length(batch[spec.name] for spec in batched)
    if not takes_one_row or not row_count:
        return samples
    if row_count > MAX_SAMPLES:
        raise BadInput(f"the inputs hold more than the limit of {MAX_SAMPLES:,} samples")

    rows = []
    for number in range(row_count):
        row = {spec.name: batch[spec.name][number : number + 1] for spec in batched}
        rows.append(ArraySample(batch | row, expected=[]))
    return rows


def split_for_calibration(
    samples: list[ArraySample], specs: Sequence[InputSpec]
) -> tuple[list[ArraySample], list[ModelInput]]:
    """Return the samples to check, and the others to calibrate on. A lone batch is cut in two."""
    if len(samples) == 1:
        samples = _halves(samples[0].inputs, specs)
    if len(samples) < 2:
        raise BadInput("--calibrate needs two samples or more, to keep some apart for the check")
    to_check = samples[::2]
    to_calibrate = [sample.inputs for sample in samples[1::2]]
    return to_check, to_calibrate


def refitted(model_input: ModelInput, specs: Sequence[InputSpec]) -> ModelInput:
    """Another model's input, in this model's types. It raises ``BadInput`` if it does not fit."""
    container_names = [spec.name for spec in specs if spec.containers]
    containers = {name: model_input[name] for name in container_names if name in model_input}
    tensors = {name: value for name, value in model_input.items() if name not in containers}
    tensor_specs = [spec for spec in specs if spec.name not in containers]
    originals = match_names(tensors, tensor_specs)
    fitted = fitted_to(originals, tensor_specs)
    for name, original in originals.items():
        was_float = original.dtype.kind == "f"
        is_float = fitted[name].dtype.kind == "f"
        if was_float != is_float:
            raise BadInput("one takes floats where the other takes integers")
    return fitted | containers


def _halves(batch: ModelInput, specs: Sequence[InputSpec]) -> list[ArraySample]:
    """A batch's even rows and its odd rows, or nothing if the model does not take those."""
    given = [spec for spec in specs if spec.name in batch]
    halves = []
    for start in (0, 1):
        half = {}
        for spec in given:
            value = batch[spec.name]
            has_rows = isinstance(value, np.ndarray) and value.ndim > 0 and len(value) > 1
            if not has_rows or not fits(spec, value[start::2].shape):
                return []
            half[spec.name] = value[start::2]
        halves.append(ArraySample(fitted_to(half, specs), expected=[]))
    return halves


def _sample_paths(top: Path) -> list[Path]:
    """The NumPy files and the test data folders that the user's path stands for."""
    if not top.is_dir() or _is_test_data(top):
        return [top]
    visible = [path for path in top.iterdir() if not path.name.startswith(".")]
    return _in_natural_order(
        path for path in visible if path.suffix.lower() in _NUMPY_SUFFIXES or _is_test_data(path)
    )


def _is_test_data(folder: Path) -> bool:
    return any(folder.glob("input_*.pb"))


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort by name, with ``input_2`` before ``input_10``."""

    def with_padded_numbers(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(12), path.name)

    return sorted(paths, key=with_padded_numbers)


def _read_path(path: Path, specs: Sequence[InputSpec], labels: str | None) -> list[ArraySample]:
    if path.is_dir():
        arrays = _read_test_data(path, specs)
    else:
        arrays = _read_numpy_file(path)
    arrays = {name: array for name, array in arrays.items() if name != labels}
    inputs = _unstack(match_names(arrays, specs), specs)
    expected = _in_natural_order(path.glob("output_*.pb"))
    return [ArraySample(fitted_to(model_input, specs), expected) for model_input in inputs]


def _read_test_data(folder: Path, specs: Sequence[InputSpec]) -> ModelInput:
    """The values in a folder, by their own names if all are the model's, and else in order."""
    files = _in_natural_order(folder.glob("input_*.pb"))
    if len(files) > len(specs):
        raise BadInput(f"it has {len(files)} inputs, but the model takes {len(specs)}")
    by_own_name = {}
    by_position = {}
    for file, spec in zip(files, specs, strict=False):
        own_name, value = read_value(file, sequence="sequence" in spec.containers)
        by_own_name[own_name] = value
        by_position[spec.name] = value
    recognized = by_own_name.keys() & {spec.name for spec in specs}
    return by_own_name if len(recognized) == len(files) else by_position


def _read_numpy_file(path: Path) -> ModelInput:
    try:
        with open(path, "rb") as file:
            start = file.read(len(_NPY_MAGIC))
            if not start.startswith((_NPY_MAGIC, _ZIP_MAGIC, _EMPTY_ZIP_MAGIC)):
                raise BadInput("it is not an .npz or .npy file; save one with numpy.savez")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"arr_0": loaded}
            return dict(loaded)
    except BadInput:
        raise
    except Exception as error:  # A damaged archive fails in many ways.
        if "allow_pickle" in str(error):
            raise BadInput("it holds pickled objects; save plain arrays, and text as str") from None
        cause = str(error)
        if isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno)
        raise BadInput(f"it cannot be read: {cause}") from None


def _unstack(arrays: ModelInput, specs: Sequence[InputSpec]) -> list[ModelInput]:
    """Split arrays that hold several samples. An array that fits the model goes into each."""
    stacks = _find_stacks(arrays, specs)
    count = _common_length(stacks.values())
    if count is None:
        return [arrays]
    inputs = []
    for number in range(min(count, MAX_SAMPLES + 1)):
        # With the ellipsis, a stack of scalars gives arrays and not NumPy scalars.
        sample = {name: stack[number, ...] for name, stack in stacks.items()}
        inputs.append(arrays | sample)
    return inputs


def _find_stacks(arrays: ModelInput, specs: Sequence[InputSpec]) -> dict[str, np.ndarray]:
    """The arrays that hold several samples, each shaped so that its first axis counts them."""
    tensor_specs = [
        spec
        for spec in specs
        if isinstance(arrays.get(spec.name), np.ndarray) and not spec.containers
    ]
    stacks = {}
    for spec in tensor_specs:
        stack = _as_stack(spec, arrays[spec.name])
        if stack is not None:
            stacks[spec.name] = stack

    # An input of any shape, such as token types, goes with the stack that it resembles.
    for spec in tensor_specs:
        array = arrays[spec.name]
        alike = [name for name in stacks if arrays[name].shape == array.shape]
        if spec.dims is None and alike:
            stacks[spec.name] = array.reshape(stacks[alike[0]].shape)
    return stacks


def _as_stack(spec: InputSpec, array: np.ndarray) -> np.ndarray | None:
    """An array is a stack if it has one axis too many, or many rows where the model takes one."""
    if array.ndim == 0 or fits(spec, array.shape):
        return None
    if fits(spec, array.shape[1:]):
        return array
    if fits(spec, (1, *array.shape[1:])):
        return array[:, None]
    return None


def _common_length(arrays: Iterable[np.ndarray]) -> int | None:
    """The length of the first axis, if there are arrays and all agree on it."""
    lengths = {len(array) for array in arrays}
    return lengths.pop() if len(lengths) == 1 else None
