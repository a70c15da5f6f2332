"""In a worker: read a language model's config and tokenizer, then find the right logits."""

import inspect
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models.generate.plan import MAX_SCORED, Passage, Plan
from benchbook._models.inputs.text_processor import knows_words
from benchbook._models.loaders import causal
from benchbook._models.loaders.checkpoint import Checkpoint
from benchbook._models.loaders.source import Source

_OPENING = 24
_OTHER_WAY = "take another, as generate runs only float models that transformers has code for"


class ReferenceModel:
    """No weight is fetched or loaded before ``write``."""

    def __init__(self, source: Source) -> None:
        self._source, self._files = source, Checkpoint(source.location, source.given, _OTHER_WAY)
        with self._files.explained():
            self._folder = self._files.fetch_settings()
            self._config = causal.read_config(self._folder)
            causal.require_decoder(self._config, source.given)
            self._outline = causal.outline(self._config)

    def plan(self, text: str, name: str, prompts: Sequence[int], new_tokens: int) -> Plan:
        limit, longest = causal.context(self._config), max(prompts)
        if limit and longest + new_tokens > limit:
            raise BadInput(
                f"a prompt of {longest:,} tokens and {new_tokens:,} new ones are beyond the "
                f"context of {self._source.given}, which holds {limit:,}; lower --prompt-tokens "
                "or --new-tokens"
            )
        rescaled = causal.rescaling_length(self._config)
        for length in prompts:
            if rescaled and length <= rescaled < length + new_tokens:
                raise BadInput(
                    f"{self._source.given} rescales its positions after {rescaled:,} tokens, which "
                    f"voids its cache while it decodes from a prompt of {length:,}; choose a "
                    f"--prompt-tokens above {rescaled:,}, or of at most {rescaled - new_tokens:,}"
                )
        tokens = self._tokens(text, name)
        scored = tokens[: min(filter(None, [MAX_SCORED, limit, rescaled]))]
        some = f"the first {len(scored):,}" if len(scored) < len(tokens) else f"all {len(tokens):,}"
        notes = [f"Quality is on {some} tokens of {name}, against eager PyTorch in float32."]
        if not causal.cache_argument(self._outline):
            notes.append("This model has no cache, so every token reads the whole text again.")
        # A longer prompt repeats the text, but not the mark that may open it.
        long = [tokens[0], *itertools.islice(itertools.cycle(tokens[1:]), longest + new_tokens)]
        rooms = [len(scored), *(length + new_tokens for length in prompts)]
        window = getattr(self._config.get_text_config(decoder=True), "sliding_window", None)
        return Plan(
            Passage(scored[:1], scored[1:-1]),
            scored[1:],
            [Passage(long[:n], long[n : n + new_tokens]) for n in prompts],
            tokens[: min(_OPENING, longest)],
            sum(weight.numel() for weight in self._outline.parameters()),
            [causal.cached_values(self._config, n + new_tokens // 2) for n in prompts],
            sum(causal.cached_values(self._config, room) for room in rooms),
            notes,
            window if window and window < max(rooms) else None,
        )

    def fetch(self) -> str:
        """The folder of its files, so that every engine gets the same revision."""
        self._files.fetch_weights()
        return self._folder

    def write(self, folder: str, passages: Sequence[Passage], path: Path) -> None:
        """Each passage is read whole, with no cache, so that eager's cache is checked too."""
        import torch

        with self._files.explained():
            model = causal.load(folder)
        spares = "logits_to_keep" in inspect.signature(model.forward).parameters
        with open(path, "wb") as file, torch.no_grad():
            for passage in passages:
                ids, kept = torch.tensor([passage.prompt + passage.steps]), len(passage.steps) + 1
                options = {"logits_to_keep": kept} if spares else {}
                logits = model(input_ids=ids, use_cache=False, **options).logits[0, -kept:]
                if not logits.isfinite().all():
                    raise BadInput(f"{self._source.given} gives NaN or infinite logits in float32")
                logits.float().numpy().tofile(file)

    def words(self, tokens: Sequence[int], before: Sequence[int] = ()) -> str:
        """The text that they add, up to the mark that ends it."""
        tokens = [*itertools.takewhile(lambda token: token != self._tokenizer.eos_token_id, tokens)]
        start, whole = (
            str(self._tokenizer.decode(part, skip_special_tokens=True))
            for part in (list(before), [*before, *tokens])
        )
        return whole[len(os.path.commonprefix([start, whole])) :]  # noqa: RUF071

    def _tokens(self, text: str, name: str) -> list[int]:
        import transformers

        given = self._source.given
        lacking = f"{given} has no tokenizer; put its tokenizer.json beside it"
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._folder, trust_remote_code=False
            )
        except Exception as error:  # Each kind of tokenizer has errors of its own.
            raise BadInput(f"{lacking} ({' '.join(str(error).split())[:200]})") from None
        if not knows_words(self._tokenizer):
            raise BadInput(lacking)
        tokens: list[int] = self._tokenizer(text, verbose=False)["input_ids"]
        if len(tokens) < 2:
            raise BadInput(f"{name} is too short to judge quality on; give a paragraph or more")
        if max(tokens) >= (rows := len(self._outline.get_input_embeddings().weight)):
            raise BadInput(
                f"the tokenizer of {given} gives the token {max(tokens):,}, but the model has only "
                f"{rows:,}; put its own tokenizer beside it"
            )
        return tokens
