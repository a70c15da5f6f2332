"""Read the user's true labels as classes, sets of tags or numbers. A refusal names the row."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchbook._core import decimals
from benchbook._core.errors import BadInput
from benchbook._models.inputs.processor import Samples

_MOST_NAMES_LISTED = 8
# What stands around a list of tags, or around one of them, once Python has printed it.
_LIST_MARKS = "[](){}'\" "
_TRUTH_VALUES = {"false": "0", "true": "1"}


def as_classes(samples: Samples, names: Mapping[int, str], count: float) -> np.ndarray:
    """Each sample's class index, for a model with these class names and this many classes."""
    words = [[_as_word(cell)] for cell in _cells(samples)]
    indices = _indices(samples, words, names, count)
    return np.array([index for (index,) in indices])


def as_tags(samples: Samples, names: Mapping[int, str], count: int) -> np.ndarray:
    """A row of booleans for each sample. A cell lists its tags, or has a 0 or a 1 for every tag."""
    words = [_listed_words(cell) for cell in samples.labels or ()]
    flags = [[_TRUTH_VALUES.get(word.lower(), word) for word in row] for row in words]
    if all(len(row) == count and set(row) <= {"0", "1"} for row in flags):
        return np.array(np.array(flags) == "1")
    is_on = np.zeros((len(words), count), bool)
    for row, indices in enumerate(_indices(samples, words, names, count)):
        is_on[row, indices] = True
    return is_on


def as_numbers(samples: Samples) -> np.ndarray:
    """Each sample's similarity or relevance."""
    words = [_as_word(cell) for cell in _cells(samples)]
    mark = decimals.only_mark(words) or "."
    numbers = []
    for place, word in zip(samples.places, words, strict=True):
        number = decimals.readings(_TRUTH_VALUES.get(word.lower(), word)).get(mark, math.nan)
        if not math.isfinite(number):
            raise BadInput(f"{place}: the label {word[:60]!r} is not a number")
        numbers.append(number)
    return np.array(numbers)


def as_single_texts(pairs: Samples) -> Samples:
    """For an embedding model, two samples from each different pair. Both have the pair's label."""
    if pairs.kind != "text" or len(pairs.items[0]) != 2:
        raise BadInput(
            "for an embedding model, --labels takes the similarity of a pair of texts; name "
            "their two columns by giving --column twice"
        )
    as_numbers(pairs)  # Its refusal should come before the model has run.
    first_numbers: dict[tuple[str, ...], int] = {}
    for number, pair in enumerate(pairs.items):
        first_numbers.setdefault(pair, number)
    distinct = pairs.only(list(first_numbers.values()))

    notes = list(pairs.notes)
    if distinct.count < pairs.count:
        notes.append(
            f"Pairs that repeat an earlier one are left out: {pairs.count - distinct.count}."
        )
    items: list[tuple[str, ...]] = [(text,) for pair in distinct.items for text in pair]
    places = [f"{place}, text {which}" for place in distinct.places for which in (1, 2)]
    labels = [label for label in _cells(distinct) for _ in range(2)]
    return Samples("text", items, places, notes, labels)


def _cells(samples: Samples) -> list[Any]:
    assert samples.labels is not None
    for place, cell in zip(samples.places, samples.labels, strict=True):
        if cell in (None, "", []):
            raise BadInput(f"{place} has no label; give it one, or leave it out")
    return samples.labels


def _as_word(cell: Any) -> str:
    """A cell as text, in which a whole number looks the same however it was saved."""
    if isinstance(cell, list) and len(cell) == 1:  # A column of an array has a list in each row.
        return _as_word(cell[0])
    return re.sub(r"^(\d+)\.0$", r"\1", str(cell).strip())


def _listed_words(cell: Any) -> list[str]:
    if cell is None:  # A workbook leaves out the empty cells at the end of a row.
        return []
    if isinstance(cell, list):
        return [_as_word(item) for item in cell]
    text = str(cell).strip(_LIST_MARKS)
    has_only_numbers = re.fullmatch(r"[\d.\s]*", text)
    parts = text.split() if has_only_numbers else re.split("[,;|]", text)
    words = [_as_word(part.strip(_LIST_MARKS)) for part in parts]
    return [word for word in words if word]


def _indices(
    samples: Samples, words: list[list[str]], names: Mapping[int, str], count: float
) -> list[list[int]]:
    """The index of each sample's words. Either all the words are names, or all are indices.

    Names come first, since those of some models are numbers, as star ratings are.
    """
    distinct = {word for row in words for word in row}
    spellings = _spellings(names)
    by_name = {word: spellings[_plain(word)] for word in distinct if _plain(word) in spellings}
    by_name |= _exact_names(names, distinct)
    numerals = {word: _TRUTH_VALUES.get(word.lower(), word) for word in distinct}
    by_index = {
        word: int(numeral)
        for word, numeral in numerals.items()
        if re.fullmatch("[0-9]{1,9}", numeral) and int(numeral) < count
    }
    known = by_name if len(by_name) >= len(by_index) else by_index
    for place, row in zip(samples.places, words, strict=True):
        unknown = [word for word in row if word not in known]
        if unknown:
            raise BadInput(
                f"{place}: the model does not know the label {unknown[0][:60]!r}; "
                f"{_advice(names, count)}"
            )
    return [[known[word] for word in row] for row in words]


def _exact_names(names: Mapping[int, str], words: set[str]) -> dict[str, int]:
    """The words that are the whole name of just one class."""
    indices = defaultdict(list)
    for index, name in names.items():
        indices[name].append(index)
    return {word: indices[word][0] for word in words if len(indices[word]) == 1}


def _spellings(names: Mapping[int, str]) -> dict[str, int]:
    """The index for each name, and for each synonym in one such as ``tench, Tinca tinca``.

    A spelling that two classes share is left out.
    """
    indices = defaultdict(set)
    for index, name in names.items():
        for spelling in [name, *name.split(",")]:
            indices[_plain(spelling)].add(index)
    return {spelling: min(found) for spelling, found in indices.items() if len(found) == 1}


def _plain(name: str) -> str:
    return name.replace("_", " ").strip().casefold()


def _advice(names: Mapping[int, str], count: float) -> str:
    indices = f"the indices 0 to {count - 1}" if math.isfinite(count) else "indices"
    if not names:
        return f"it has no class names, so give {indices}"
    listed = ", ".join(repr(name) for name in list(names.values())[:_MOST_NAMES_LISTED])
    if len(names) > _MOST_NAMES_LISTED:
        listed += ", …"
    return f"give either {indices} in every row, or its class names: {listed}"
