"""In a worker: find the positions of a model's outputs that are only padding."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchbook._measure.check.snapshot import Array, snapshot
from benchbook._models.quality.allowed import Key, NamedOutputs
from benchbook._models.quality.output_check import are_same
from benchbook._models.signature import LENGTH_INPUT_NAME, ModelInput

#: Runs the reference on an input, and returns snapshots of its outputs.
Run = Callable[[ModelInput], NamedOutputs]

_MASK_NAME = re.compile("mask|pad", re.IGNORECASE)


class PaddedOutput(NamedTuple):
    """One sample's output that has padded positions."""

    key: Key
    #: True at the padded positions of the output's first two axes.
    mask: np.ndarray
    #: The name of the input that marks them.
    marked_by: str


class _Guess(NamedTuple):
    """One way to read an input as the mark of padding."""

    input_name: str
    is_trailing: bool
    #: True at the padded positions, with a row for each text of the batch.
    padded: np.ndarray


def padded_outputs(
    run: Run, inputs: Sequence[ModelInput], outputs: Sequence[NamedOutputs]
) -> Iterator[PaddedOutput]:
    """Guess the padding from each sample's inputs, and keep what an experiment confirms.

    Each kind of guess is tried once, on the most padded sample that gives rise to it.
    """
    guesses = [list(_guesses(model_input)) for model_input in inputs]
    most_padding = [max(map(_padded_count, own_guesses), default=0) for own_guesses in guesses]
    most_padded_first = sorted(range(len(inputs)), key=lambda number: -most_padding[number])

    confirmed: dict[tuple[str, bool], set[str] | None] = {}
    for number in most_padded_first:
        for guess in guesses[number]:
            kind = (guess.input_name, guess.is_trailing)
            if kind not in confirmed:
                confirmed[kind] = _outputs_by_position(run, inputs[number], outputs[number], guess)
            names = confirmed[kind]
            if names is None:
                continue
            for name, mask in _masks(outputs[number], guess.padded).items():
                if name in names:
                    yield PaddedOutput((name, number), mask, guess.input_name)
            break


def _padded_count(guess: _Guess) -> int:
    return int(guess.padded.sum())


def _guesses(model_input: ModelInput) -> Iterator[_Guess]:
    """Every reading of an input as the texts' lengths, or as a mask over their positions."""
    arrays = {
        name: values
        for name, values in model_input.items()
        if isinstance(values, np.ndarray) and values.size
    }
    widths = {values.shape[1] for values in arrays.values() if values.ndim > 1}
    for name, values in arrays.items():
        if LENGTH_INPUT_NAME.search(name) and values.ndim == 1 and values.dtype.kind in "iu":
            yield from _guesses_from_lengths(name, values, widths)
        elif _MASK_NAME.search(name) and values.ndim == 2 and values.dtype.kind in "biuf":
            yield from _guesses_from_mask(name, values)


def _guesses_from_lengths(name: str, lengths: np.ndarray, widths: set[int]) -> Iterator[_Guess]:
    for width in widths:
        if 0 < lengths.min() < width and lengths.max() <= width:
            yield _Guess(name, is_trailing=True, padded=np.arange(width) >= lengths[:, None])


def _guesses_from_mask(name: str, mask: np.ndarray) -> Iterator[_Guess]:
    marked = mask != 0
    if _is_causal(marked) or _is_causal(~marked):
        return
    if "pad" in name.lower() or mask.min() < 0:  # A mask with negative values is added to scores.
        readings = [marked]
    elif "attention" in name.lower():
        readings = [~marked]
    else:
        readings = [marked, ~marked]

    for padded in readings:
        if _ends_its_rows(padded):
            yield _Guess(name, is_trailing=True, padded=padded)
    for padded in readings:
        if _ends_its_rows(padded[:, ::-1]):
            yield _Guess(name, is_trailing=False, padded=padded)


def _is_causal(mask: np.ndarray) -> bool:
    rows, columns = mask.shape
    return rows == columns and np.array_equal(mask, np.tri(rows))


def _ends_its_rows(padded: np.ndarray) -> bool:
    """Whether there is padding, and each row has real positions first and only padding after."""
    starts_real = not padded[:, 0].any()
    never_turns_back = (padded[:, 1:] >= padded[:, :-1]).all()
    return bool(padded.any() and starts_real and never_turns_back)


def _masks(snapshots: NamedOutputs, padded: np.ndarray) -> dict[str, np.ndarray]:
    """The mask for each array whose first two axes fit it, with the batch first or second."""
    masks = {}
    for name, value in snapshots.items():
        if not isinstance(value, Array):
            continue
        if value.values.shape[:2] == padded.shape:
            masks[name] = padded
        elif value.values.shape[:2] == padded.T.shape:
            masks[name] = padded.T
    return masks


def _outputs_by_position(
    run: Run, model_input: ModelInput, outputs: NamedOutputs, guess: _Guess
) -> set[str] | None:
    """The outputs that hold nothing but padding where the guess says. None if the guess is wrong.

    A shape proves nothing, since a pooled vector can be as wide as a text is long. So other values
    are put at the padded positions. An output that has a value for each position stays the same
    at the real ones, and at the padded ones it either moves or repeats one fill value.
    """
    masks = _masks(outputs, guess.padded)
    changed_input = _with_other_padding(model_input, guess)
    try:
        again = run(changed_input)
        at_padding = {name: again[name].values[mask] for name, mask in masks.items()}
        at_real = {name: again[name].values[~mask] for name, mask in masks.items()}
    except Exception:  # The model refuses the other values, or its outputs' shapes follow them.
        return None

    by_position = set()
    for name, mask in masks.items():
        before = outputs[name].values
        if not _are_same_arrays(at_real[name], before[~mask]):
            return None
        has_moved = not _are_same_arrays(at_padding[name], before[mask])
        if has_moved or _is_one_fill_value(at_padding[name], output_rank=before.ndim):
            by_position.add(name)
    return by_position


def _with_other_padding(model_input: ModelInput, guess: _Guess) -> ModelInput:
    """A copy of the input in which the first real position's value is at every padded one."""
    changed = dict(model_input)
    for name, mask in _masks(snapshot(model_input), guess.padded).items():
        if name != guess.input_name:
            changed[name] = model_input[name].copy()
            changed[name][mask] = model_input[name][~mask][0]
    return changed


def _is_one_fill_value(at_padding: np.ndarray, output_rank: int) -> bool:
    repeats = len(at_padding) > 1 and (at_padding == at_padding[0]).all()
    # The end of a sparse vector can be all zeros too.
    may_be_sparse_vector = output_rank <= 2 and not at_padding.any()
    return bool(repeats and not may_be_sparse_vector)


def _are_same_arrays(got: np.ndarray, expected: np.ndarray) -> bool:
    return are_same({"output": snapshot(got)}, {"output": snapshot(expected)})
