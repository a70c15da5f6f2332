"""In a worker: tokenize texts as the model's own library does, and make edge cases of them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
# transformers gives a huge number for a tokenizer that has no limit.
_NO_LIMIT = 10**9
# Attention over a longer text takes minutes and gigabytes on a CPU.
_MAX_EDGE_CASE_TOKENS = 2048
# The long edge case passes the model's limit by so much, to show that it is cut in the right place.
_TOKENS_PAST_LIMIT = 8
# The long edge case is joined from so many characters of each sample.
_PIECE_CHARACTERS = 200
_BISECTIONS = 8


class TextProcessor(Processor):
    """Prepares texts with the model's tokenizer, or with sentence-transformers' pipeline."""

    def __init__(self, source: Source, model: LoadedModel) -> None:
        super().__init__(source, model)
        self._pipeline = model.pipeline
        self._tokenizer = model.pipeline.tokenizer if model.pipeline else self._load()
        if not knows_words(self._tokenizer):
            raise self._missing_error("tokenizer", TOKENIZER_FILES[0])
        self._prompt = model.pipeline.prompt if model.pipeline else ""

        self._fixed_length = _fixed_length(model)
        self._max_tokens = self._find_max_tokens()
        if self._max_tokens:
            self._tokenizer.model_max_length = self._max_tokens
        if not self._tokenizer.pad_token:
            self._tokenizer.pad_token = self._tokenizer.eos_token

        if hasattr(self._tokenizer, "backend_tokenizer"):
            self.part = "text"
            self.packages = "tokenizers"
        else:
            self.part = "text by transformers"
            self.packages = "transformers"
        self.settings = {
            "PROMPT": self._prompt,
            "MAX_TOKENS": self._max_tokens,
            "CHECKED_TOKENS": None,
            "CUT_FROM": self._tokenizer.truncation_side,
            "PADDING": self._padding_settings(),
        }

    def arrays(self, item: Item) -> ModelInput:
        required = {spec.name for spec in self._required}
        with self._blaming(item):
            if self._pipeline:
                arrays = self._pipeline.tokens(item)
            else:
                arrays = self._tokenize(item, required)
        if "token_type_ids" in required and "token_type_ids" not in arrays:
            arrays["token_type_ids"] = np.zeros_like(arrays["input_ids"])
        if "position_ids" in required:
            arrays["position_ids"] = np.arange(arrays["input_ids"].size)[None]
        return arrays

    def answer(self, item: Item) -> dict[str, Any]:
        if self._pipeline:
            return self._pipeline.answer(item)
        return super().answer(item)

    def pad_values(self, model_input: ModelInput) -> dict[str, int]:
        shape = model_input["input_ids"].shape
        if "attention_mask" not in model_input or len(shape) != 2:
            return {}
        values = {name: 0 for name, array in model_input.items() if array.shape == shape}
        return values | {"input_ids": self._tokenizer.pad_token_id or 0}

    def notes(self, items: Sequence[Item]) -> list[str]:
        limit = self._max_tokens
        if not limit:
            return []
        cut_count = sum(self._count_tokens(item) > limit for item in items)
        if not cut_count:
            return []
        return [f"Texts beyond the limit of {limit} tokens are cut there: {cut_count}."]

    def save(self, folder: Path) -> None:
        if self._pipeline and self._pipeline.wraps_in_chat_template:
            raise BadInput(
                f"{self._source.given} wraps each text in a chat template, which predict.py cannot "
                "reproduce; benchbook run times it, and tune takes its tokens as an .npz file"
            )
        self._tokenizer.save_pretrained(folder)

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        """Unusual texts, by their descriptions. This also sets how long a text was checked."""
        limit = self._max_tokens or _NO_LIMIT
        first = items[0]
        longest = self._longest_that_runs(items)
        longest_tokens = min(self._count_tokens(longest), limit)

        cases = {f"a text of {longest_tokens:,} tokens": longest}
        if len(first) == 2:
            cases["a pair whose first text is the long one"] = longest[::-1]
        else:
            cases["a pair of texts"] = (first[0], items[-1][0])
        cases["a text in another letter case"] = tuple(text.swapcase() for text in first)
        cases["a text with capitals"] = tuple(text.title() for text in first)
        cases["a text with spaces and accents"] = tuple(f" Été  {text}\n" for text in first)
        cases["a text of one word"] = tuple(text.split()[0] for text in first)

        # Beyond what is checked, an export may have taken the wrong branch, so predict.py refuses.
        checked_tokens = max(self._count_tokens(item) for item in [longest, *items])
        if self._fixed_length is None and checked_tokens < limit:
            self.settings["CHECKED_TOKENS"] = checked_tokens
        return cases

    def _load(self) -> Any:
        import transformers

        folder = self._model.settings_folder or self._find_settings("tokenizer", TOKENIZER_FILES)
        try:
            return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # Each kind of tokenizer has errors of its own.
            raise self._loading_error("tokenizer", error) from None

    def _find_max_tokens(self) -> int | None:
        """Where texts are cut: at a fixed length, or at the tokenizer's or the config's limit."""
        if self._fixed_length is not None:
            return self._fixed_length
        limit = min(self._tokenizer.model_max_length, self._model.purpose.max_tokens or _NO_LIMIT)
        return int(limit) if limit < _NO_LIMIT else None

    def _padding_settings(self) -> dict[str, Any] | None:
        """For a model of one fixed length, the arguments of ``Tokenizer.enable_padding``."""
        if self._fixed_length is None:
            return None
        return {
            "length": self._fixed_length,
            "direction": self._tokenizer.padding_side,
            "pad_id": self._tokenizer.pad_token_id,
            "pad_type_id": self._tokenizer.pad_token_type_id,
        }

    def _tokenize(self, item: Item, required: set[str]) -> ModelInput:
        # None leaves it to the tokenizer whether to return an array.
        encoding = self._tokenizer(
            *item,
            truncation=self._max_tokens is not None,
            padding=False if self._fixed_length is None else "max_length",
            return_attention_mask=True if "attention_mask" in required else None,
            return_token_type_ids=True if "token_type_ids" in required else None,
            return_tensors="np",
        )
        return dict(encoding)

    def _count_tokens(self, item: Item) -> int:
        """A sample's number of tokens, with the prompt and before any cut."""
        first, *others = item
        with self._blaming(item):
            encoding = self._tokenizer(self._prompt + first, *others, verbose=False)
        return len(encoding["input_ids"])

    @contextmanager
    def _blaming(self, item: Item) -> Iterator[None]:
        """Raise an error of the tokenizer as ``BadInput``, which quotes the start of the sample."""
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # tokenizers raises a plain Exception.
            raise self._rejection_error("tokenizer", f"the text {item[0][:60]!r}", error) from None

    def _longest_that_runs(self, items: Sequence[Item]) -> Item:
        """The user's texts, joined until they pass the model's limit or the model fails."""
        # In a pair, the second text is the one that grows.
        leading = tuple(text[:_PIECE_CHARACTERS] for text in items[0][:-1])
        long_text = self._join_past_limit(leading, items)
        if self._runs((*leading, long_text)):
            return (*leading, long_text)

        running_length = 1
        failing_length = len(long_text)
        for _ in range(_BISECTIONS):
            middle = (running_length + failing_length) // 2
            if self._runs((*leading, long_text[:middle])):
                running_length = middle
            else:
                failing_length = middle
        return (*leading, long_text[:running_length])

    def _join_past_limit(self, leading: Item, items: Sequence[Item]) -> str:
        """A text made of the samples that, after any ``leading`` one, is longer than the limit."""
        limit = self._max_tokens or _NO_LIMIT
        wanted_tokens = min(limit + _TOKENS_PAST_LIMIT, _MAX_EDGE_CASE_TOKENS)
        texts = [item[-1] for item in items] + [STOCK_TEXT]
        joined = ""
        for text in itertools.cycle(texts):
            joined += text[:_PIECE_CHARACTERS] + " "
            if self._count_tokens((*leading, joined)) >= wanted_tokens:
                break
        return joined

    def _runs(self, item: Item) -> bool:
        try:
            self.answer(item)
        except Exception:  # A table of positions can end before any limit that is declared.
            return False
        return True


def knows_words(tokenizer: Any) -> bool:
    """Whether a tokenizer has a vocabulary. With no files, transformers makes one up with none."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 2


def _fixed_length(model: LoadedModel) -> int | None:
    """The number of tokens that the model takes, if it takes no other."""
    (ids,) = (spec for spec in model.inputs if spec.name == "input_ids")
    length = ids.dims[-1] if ids.dims else None
    return length if isinstance(length, int) else None
