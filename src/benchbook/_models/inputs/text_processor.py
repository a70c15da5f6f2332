"""In a worker: tokenize texts as the model's own library does, and make edge cases of them."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.inputs.processor import Item, Processor
from benchbook._models.loaders.checkpoint import TOKENIZER_FILES
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput

STOCK_TEXT = (
    "The train left the coast at dawn, and by noon we had crossed both rivers and the old wall."
)
# Attention over a longer text takes minutes and gigabytes on a CPU.
_LONGEST_EDGE_CASE = 2048
# transformers gives a huge number for a tokenizer that has no limit.
_NO_LIMIT = 10**9
_BISECTIONS = 8
# A long text is joined from so many characters of each sample.
_PIECE = 200


class TextProcessor(Processor):
    def __init__(self, source: Source, opened: LoadedModel) -> None:
        super().__init__(source, opened)
        self._pipeline = opened.pipeline
        self._tokenizer = opened.pipeline.tokenizer if opened.pipeline else self._load()
        if not knows_words(self._tokenizer):
            raise self.lacking("tokenizer", TOKENIZER_FILES[0])

        (ids,) = (each for each in opened.inputs if each.name == "input_ids")
        length = (ids.dims or (None,))[-1]
        limit = min(self._tokenizer.model_max_length, opened.purpose.longest or _NO_LIMIT)
        if isinstance(length, int):
            limit = length
        self._padded = isinstance(length, int)
        self._limit = int(limit) if limit < _NO_LIMIT else None
        self._tokenizer.model_max_length = self._limit or self._tokenizer.model_max_length
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

        fast = hasattr(self._tokenizer, "backend_tokenizer")
        self.part = "text" if fast else "text by transformers"
        self.packages = "tokenizers" if fast else "transformers"
        self.settings = {
            "PROMPT": opened.pipeline.prompt if opened.pipeline else "",
            "MAX_TOKENS": self._limit,
            "CHECKED_TOKENS": None,
            "CUT_FROM": self._tokenizer.truncation_side,
            "PADDING": self._padding(),
        }

    def arrays(self, item: Item) -> ModelInput:
        needed = {each.name for each in self.needed}
        if self._pipeline:
            arrays = self._pipeline.tokens(item)
            if "token_type_ids" in needed:
                arrays.setdefault("token_type_ids", np.zeros_like(arrays["input_ids"]))
        else:
            arrays = dict(
                self._tokenizer(
                    *item,
                    truncation=self._limit is not None,
                    padding="max_length" if self._padded else False,
                    return_attention_mask="attention_mask" in needed or None,
                    return_token_type_ids="token_type_ids" in needed or None,
                    return_tensors="np",
                )
            )
        if "position_ids" in needed:
            arrays["position_ids"] = np.arange(arrays["input_ids"].size)[None]
        return arrays

    def answer(self, item: Item) -> dict[str, Any]:
        return self._pipeline.answer(item) if self._pipeline else super().answer(item)

    def notes(self, items: Sequence[Item]) -> list[str]:
        cut = sum(self._length(item) > self._limit for item in items) if self._limit else 0
        note = f"Texts beyond the limit of {self._limit} tokens are cut there: {cut}."
        return [note] if cut else []

    def save(self, folder: Path) -> None:
        if self._pipeline and self._pipeline.wraps_in_chat_template:
            raise BadInput(
                f"{self.source.given} wraps each text in a chat template, which predict.py cannot "
                "reproduce; benchbook run times it, and tune takes its tokens as an .npz file"
            )
        self._tokenizer.save_pretrained(folder)

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        first, longest = items[0], self._longest_that_runs(items)
        tokens = min(self._length(longest), self._limit or _NO_LIMIT)
        cases = {f"a text of {tokens:,} tokens": longest}
        if len(first) == 2:
            cases["a pair whose first text is the long one"] = longest[::-1]
        else:
            cases["a pair of texts"] = (first[0], items[-1][0])
        cases |= {
            "a text in another letter case": tuple(text.swapcase() for text in first),
            "a text with capitals": tuple(text.title() for text in first),
            "a text with spaces and accents": tuple(f" Été  {text}\n" for text in first),
            "a text of one word": tuple(text.split()[0] for text in first),
        }
        # Beyond what is checked, an export may have taken the wrong branch, so predict.py refuses.
        checked = max(map(self._length, [longest, *items]))
        if not self._padded and checked < (self._limit or _NO_LIMIT):
            self.settings["CHECKED_TOKENS"] = checked
        return cases

    def _longest_that_runs(self, items: Sequence[Item]) -> Item:
        """The user's texts, joined until they pass the model's limit or the model fails."""
        wanted = min((self._limit or _NO_LIMIT) + 8, _LONGEST_EDGE_CASE)
        texts = itertools.cycle([*(item[-1] for item in items), STOCK_TEXT])
        before = tuple(first[:_PIECE] for first in items[0][:-1])
        text = f"{next(texts)[:_PIECE]} "
        while self._length((*before, text)) < wanted:
            text += f"{next(texts)[:_PIECE]} "
        if self._runs((*before, text)):
            return (*before, text)
        fits, fails = 1, len(text)
        for _ in range(_BISECTIONS):
            middle = (fits + fails) // 2
            if self._runs((*before, text[:middle])):
                fits = middle
            else:
                fails = middle
        return (*before, text[:fits])

    def _runs(self, item: Item) -> bool:
        try:
            self.answer(item)
        except Exception:  # A table of positions can end before any limit that is declared.
            return False
        return True

    def _length(self, item: Item) -> int:
        """Its count of tokens, before any cut."""
        prompted = (self.settings["PROMPT"] + item[0], *item[1:])
        return len(self._tokenizer(*prompted, verbose=False)["input_ids"])

    def _padding(self) -> dict[str, Any] | None:
        """For a model of one fixed length, how tokenizers is to pad a text."""
        if not self._padded:
            return None
        return {
            "length": self._limit,
            "direction": self._tokenizer.padding_side,
            "pad_id": self._tokenizer.pad_token_id,
            "pad_type_id": self._tokenizer.pad_token_type_id,
        }

    def _load(self) -> Any:
        import transformers

        folder = self.opened.settings_folder or self.settings_folder(TOKENIZER_FILES, "tokenizer")
        try:
            return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # Each kind of tokenizer has errors of its own.
            raise self.unloadable("tokenizer", error) from None


def knows_words(tokenizer: Any) -> bool:
    """With no files, transformers makes up a tokenizer that knows none."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 2
