"""Where a model's outputs may rightly differ from the reference, and how to allow for that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array
from benchbook._models.quality.detections import can_pair, paired_rows

#: The snapshots of one sample's outputs, by name.
NamedOutputs = dict[str, Any]
#: An output's name, and its sample's number.
Key = tuple[str, int]
#: The snapshots of several samples' outputs.
Outputs = dict[Key, Any]

# Among many samples, a few fall outside any bounds that few draws give.
_OUTLIER_SHARE = 0.02


def keyed(outputs: Sequence[NamedOutputs]) -> Outputs:
    """Several samples' outputs, by name and by the sample's number."""
    by_key = {}
    for number, named in enumerate(outputs):
        for name, output in named.items():
            by_key[name, number] = output
    return by_key


class Noise(NamedTuple):
    """The bounds on a random output's distance from its mean, or on its size if it has no mean."""

    mean: np.ndarray | None
    least: float
    most: float

    def admits(self, got: Any, expected: Any, tolerance: float) -> bool:
        """Whether an engine's output could be one of the model's own draws."""
        if not isinstance(expected, Array):
            return type(got) is type(expected)
        if not isinstance(got, Array) or np.isnan(got.values).any():
            return False
        if self.mean is None:
            same_rank = got.values.ndim == expected.values.ndim
            return same_rank and self.least <= got.values.size <= self.most
        if got.values.shape != self.mean.shape:
            return False
        slack = tolerance * (float(np.linalg.norm(self.mean)) + self.most)
        distance = float(np.linalg.norm(got.values - self.mean))
        return self.least - slack <= distance <= self.most + slack


class Aligned(NamedTuple):
    """Both sides' outputs, with only what can be compared value by value."""

    got: Outputs
    reference: Outputs
    #: The share of the detections that only one side has.
    unpaired: float


class _DetectionCount(NamedTuple):
    """A sample's detections on either side, where a pair counts once."""

    total: int = 0
    unpaired: int = 0


@dataclass
class AllowedDifferences:
    """What the probes of the reference have shown to be no error."""

    #: The bounds of each output that changes from call to call.
    noise: dict[Key, Noise] = field(default_factory=dict)
    #: True at padded positions and at tied ranks. A mask covers its output's leading axes.
    unchecked: dict[Key, np.ndarray] = field(default_factory=dict)
    #: By name, the axis along which an output lists detections: whatever passed a threshold.
    detection_axes: dict[str, int] = field(default_factory=dict)
    #: Why an error of 0 would prove nothing, if it would not.
    caveat: str | None = None
    notes: list[str] = field(default_factory=list)

    def checked(self, key: Key, shape: tuple[int, ...]) -> np.ndarray:
        """True for each of an output's values that is neither padding nor a tied rank."""
        mask = self.unchecked.get(key)
        if mask is None or shape[: mask.ndim] != mask.shape:
            return np.ones(shape, bool)
        trailing_axes = tuple(range(mask.ndim, len(shape)))
        return np.broadcast_to(~np.expand_dims(mask, trailing_axes), shape)

    def align(self, got: Outputs, reference: Outputs, tolerance: float, reorder: bool) -> Aligned:
        """Take out what may rightly differ, and raise a mismatch if the noise is not the model's.

        Lists of detections of the same length are paired in their order, unless ``reorder``.
        """
        self._check_noise(got, reference, tolerance)
        got = {key: output for key, output in got.items() if key not in self.noise}
        reference = {key: reference[key] for key in got}
        self._zero_unchecked(got, reference)
        if not self.detection_axes:
            return Aligned(got, reference, unpaired=0.0)

        total = 0
        unpaired = 0
        for number in sorted({number for _, number in got}):
            count = self._keep_paired(got, reference, number, tolerance, reorder)
            total += count.total
            unpaired += count.unpaired
        return Aligned(got, reference, unpaired / max(total, 1))

    def _check_noise(self, got: Outputs, reference: Outputs, tolerance: float) -> None:
        noisy = [key for key in got if key in self.noise]
        outliers = [
            key for key in noisy if not self.noise[key].admits(got[key], reference[key], tolerance)
        ]
        if len(outliers) > _OUTLIER_SHARE * len(noisy):
            name, _ = outliers[0]
            raise Failure("mismatch", f"output {name!r} is unlike the model's own random draws")

    def _zero_unchecked(self, got: Outputs, reference: Outputs) -> None:
        """Replace outputs in both dicts by copies with 0 at padded positions and at tied ranks."""
        for key in self.unchecked.keys() & got.keys():
            if not _are_arrays_of_one_shape(got[key], reference[key]):
                continue
            checked = self.checked(key, reference[key].values.shape)
            for side in (got, reference):
                values = side[key].values
                zero = values.dtype.type()
                side[key] = side[key]._replace(values=np.where(checked, values, zero))

    def _keep_paired(
        self, got: Outputs, reference: Outputs, number: int, tolerance: float, reorder: bool
    ) -> _DetectionCount:
        """Leave in both dicts only the sample's detections that both have, in the same order."""
        axes = {
            (name, number): axis
            for name, axis in self.detection_axes.items()
            if (name, number) in got
        }
        got_arrays = _detections_first(got, axes)
        expected_arrays = _detections_first(reference, axes)
        if not got_arrays or not expected_arrays or not can_pair(got_arrays, expected_arrays):
            return _DetectionCount()
        got_count = len(got_arrays[0])
        expected_count = len(expected_arrays[0])
        if got_count == expected_count and not reorder:
            return _DetectionCount(total=expected_count)

        got_rows, expected_rows = paired_rows(got_arrays, expected_arrays, tolerance)
        for key, axis in axes.items():
            got[key] = _take(got[key], got_rows, axis)
            reference[key] = _take(reference[key], expected_rows, axis)
        pairs = len(got_rows)
        total = got_count + expected_count - pairs
        return _DetectionCount(total, unpaired=total - pairs)


def _are_arrays_of_one_shape(got: Any, expected: Any) -> bool:
    if not isinstance(got, Array) or not isinstance(expected, Array):
        return False
    return got.values.shape == expected.values.shape


def _detections_first(outputs: Outputs, axes: dict[Key, int]) -> list[np.ndarray] | None:
    """These outputs with a row for each detection, or None if any lacks its axis."""
    arrays = []
    for key, axis in axes.items():
        output = outputs[key]
        if not isinstance(output, Array) or output.values.ndim <= axis:
            return None
        arrays.append(np.moveaxis(output.values, axis, 0))
    return arrays


def _take(output: Array, rows: np.ndarray, axis: int) -> Array:
    return output._replace(values=output.values.take(rows, axis))
