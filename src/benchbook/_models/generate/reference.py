"""In a worker: read a language model's config and tokenizer, then find the right logits."""

import inspect
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from benchbook._core.errors import BadInput, as_failure
from benchbook._models.generate.plan import MAX_SCORED, Plan, TokenSequence
from benchbook._models.inputs.text_processor import knows_words
from benchbook._models.loaders import causal
from benchbook._models.loaders.checkpoint import Checkpoint
from benchbook._models.loaders.source import Source

_OPENING_TOKENS = 24
_OTHER_WAY = "take another, as generate runs only float models that transformers has code for"
_MESSAGES = [
    {"role": "user", "content": 'Is 12 + 345 an "odd" number?\nÉté, 夏.'},
    {"role": "assistant", "content": "Yes, it is."},
    {"role": "user", "content": "Why?"},
]


class Conversation(NamedTuple):
    """Some messages, with the prompt that transformers makes of them, in tokens and decoded."""

    messages: list[dict[str, str]]
    has_chat_template: bool
    tokens: list[int]
    text: str


class ReferenceModel:
    """A language model's config and tokenizer. No weight is fetched before ``fetch``."""

    def __init__(self, source: Source) -> None:
        self._given = source.given
        self._checkpoint = Checkpoint(source.location, source.given, _OTHER_WAY)
        with self._checkpoint.explained():
            self._folder = self._checkpoint.fetch_settings()
            self._config = causal.read_config(self._folder)
            causal.require_decoder(self._config, source.given)
            self._weightless = causal.without_weights(self._config)

    def plan(self, text: str, title: str, prompts: Sequence[int], new_tokens: int) -> Plan:
        """Choose the tokens of the text to score, and those to time after each length of prompt."""
        context = causal.context_length(self._config)
        rescaling_length = causal.rescaling_length(self._config)
        for prompt in sorted(prompts, reverse=True):
            self._require_room(prompt, new_tokens, context, rescaling_length)

        tokens = self._tokenize(text, title)
        scored = tokens[: min(filter(None, [MAX_SCORED, context, rescaling_length]))]
        timed = [_timed_sequence(tokens, prompt, new_tokens) for prompt in prompts]
        lengths = [len(scored), *(sequence.length for sequence in timed)]
        halfway = [prompt + new_tokens // 2 for prompt in prompts]
        window = getattr(self._config.get_text_config(decoder=True), "sliding_window", None)
        return Plan(
            scored=TokenSequence(scored[:1], scored[1:-1]),
            following=scored[1:],
            timed=timed,
            opening=tokens[: min(_OPENING_TOKENS, max(prompts))],
            parameters=sum(weight.numel() for weight in self._weightless.parameters()),
            cached=[causal.cached_values(self._config, length) for length in halfway],
            most_cached=sum(causal.cached_values(self._config, length) for length in lengths),
            notes=self._notes(title, len(scored), len(tokens)),
            window=window if window and window < max(lengths) else None,
        )

    def fetch(self) -> str:
        """Fetch the weights, and return the local folder of all the model's files."""
        self._checkpoint.fetch_weights()
        return self._folder

    def write_logits(self, sequences: Sequence[TokenSequence], path: Path) -> None:
        """Run each sequence whole, with no KV cache, so that eager's cache is checked too."""
        import torch

        with self._checkpoint.explained():
            model = causal.load(self._folder)
        can_skip_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        with open(path, "wb") as file, torch.no_grad():
            for sequence in sequences:
                ids = torch.tensor([sequence.prompt + sequence.steps])
                positions = len(sequence.steps) + 1  # The prompt's last token, and each step.
                options = {"logits_to_keep": positions} if can_skip_logits else {}
                with _refusing_errors(f"{self._given} fails on {sequence.length:,} tokens"):
                    output = model(input_ids=ids, use_cache=False, **options)
                logits = output.logits[0, -positions:]
                if not logits.isfinite().all():
                    raise BadInput(f"{self._given} gives NaN or infinite logits in float32")
                logits.float().numpy().tofile(file)

    def text_of(self, tokens: Sequence[int], before: Sequence[int] = ()) -> str:
        """The text that the tokens add to those ``before``, up to the token that ends a text."""
        end = self._tokenizer.eos_token_id
        kept = list(itertools.takewhile(lambda token: token != end, tokens))
        start = str(self._tokenizer.decode(list(before), skip_special_tokens=True))
        whole = str(self._tokenizer.decode([*before, *kept], skip_special_tokens=True))
        shared = os.path.commonprefix([start, whole])  # noqa: RUF071  It compares characters.
        return whole.removeprefix(shared)

    def save_tokenizer(self, folder: Path) -> Conversation:
        """Write the tokenizer's files, and return an example of what they must give."""
        tokenizer = self._tokenizer
        tokenizer.save_pretrained(folder)
        has_chat_template = bool(tokenizer.chat_template)
        with _refusing_errors(f"the tokenizer of {self._given} fails on a conversation"):
            if has_chat_template:
                messages = _MESSAGES
                tokens = tokenizer.apply_chat_template(
                    messages, add_generation_prompt=True, return_dict=False
                )
            else:
                messages = _MESSAGES[:1]
                tokens = tokenizer.encode(messages[0]["content"])
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        return Conversation(messages, has_chat_template, tokens, text)

    def _require_room(
        self, prompt: int, new_tokens: int, context: int | None, rescaling_length: int | None
    ) -> None:
        """Refuse a prompt from which the model could not decode so many tokens."""
        if context and prompt + new_tokens > context:
            raise BadInput(
                f"a prompt of {prompt:,} tokens and {new_tokens:,} new ones are beyond the "
                f"context of {self._given}, which holds {context:,}; lower --prompt-tokens "
                "or --new-tokens"
            )
        if rescaling_length and prompt <= rescaling_length < prompt + new_tokens:
            raise BadInput(
                f"{self._given} rescales its positions after {rescaling_length:,} tokens, which "
                f"voids its cache while it decodes from a prompt of {prompt:,}; choose a "
                f"--prompt-tokens above {rescaling_length:,}, or of at most "
                f"{rescaling_length - new_tokens:,}"
            )

    def _notes(self, title: str, scored: int, available: int) -> list[str]:
        which = f"the first {scored:,}" if scored < available else f"all {available:,}"
        notes = [f"Quality is on {which} tokens of {title}, against eager PyTorch in float32."]
        if not causal.cache_argument(self._weightless):
            notes.append("This model has no cache, so every token reads the whole text again.")
        return notes

    def _tokenize(self, text: str, title: str) -> list[int]:
        tokenizer = self._tokenizer
        with _refusing_errors(f"the tokenizer of {self._given} fails on {title}"):
            tokens: list[int] = tokenizer(text, verbose=False)["input_ids"]
        if len(tokens) < 2:
            raise BadInput(f"{title} is too short to judge quality on; give a paragraph or more")
        vocabulary_size = len(self._weightless.get_input_embeddings().weight)
        if max(tokens) >= vocabulary_size:
            raise BadInput(
                f"the tokenizer of {self._given} gives the token {max(tokens):,}, but the model "
                f"has only {vocabulary_size:,}; put its own tokenizer beside it"
            )
        return tokens

    @cached_property
    def _tokenizer(self) -> Any:
        import transformers

        lacking = f"{self._given} has no tokenizer; put its tokenizer.json beside it"
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._folder, trust_remote_code=False
            )
        except Exception as error:  # Each kind of tokenizer has errors of its own.
            cause = " ".join(str(error).split())[:200]
            raise BadInput(f"{lacking} ({cause})") from None
        if not knows_words(tokenizer):
            raise BadInput(lacking)
        return tokenizer


@contextmanager
def _refusing_errors(context: str) -> Iterator[None]:
    """Raise whatever the model's own library raises within this as ``BadInput``."""
    try:
        yield
    except Exception as error:
        raise BadInput(f"{context}: {as_failure(error).message}") from None


def _timed_sequence(tokens: list[int], prompt: int, new_tokens: int) -> TokenSequence:
    """The text's first tokens. A short text is repeated, but not the token that may open it."""
    repeated = itertools.chain(tokens[:1], itertools.cycle(tokens[1:]))
    sequence = list(itertools.islice(repeated, prompt + new_tokens))
    return TokenSequence(sequence[:prompt], sequence[prompt:])
