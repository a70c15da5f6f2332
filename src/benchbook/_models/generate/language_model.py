"""Prepare a language model: what every engine is to read, and the logits that are right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchbook._core.errors import refusing
from benchbook._core.log import stage
from benchbook._models.generate.plan import Plan
from benchbook._models.generate.reference import Conversation, ReferenceModel
from benchbook._models.loaders.source import Source
from benchbook._process.worker import Worker


@dataclass(frozen=True)
class LanguageModel:
    """A causal language model that is ready to be benchmarked."""

    #: The local folder of its files, so that every engine gets the same revision.
    checkpoint: Source
    #: A hash of those files.
    digest: str
    plan: Plan
    #: The reference's logits for each position of the plan's sequences.
    logits_file: Path


class ReferenceWorker:
    """A worker that keeps the model's config and tokenizer, and sleeps between requests."""

    def __init__(self, source: Source, worker: Worker) -> None:
        self._source = source
        self._worker = worker

    def plan(self, text: str, title: str, prompts: Sequence[int], new_tokens: int) -> Plan:
        """Choose the tokens to score and to time. This fetches no weights."""
        with stage(f"reading the settings of {self._source.given}"):
            self._request(self._worker.keep, ReferenceModel, self._source)
            plan: Plan = self._ask(ReferenceModel.plan, text, title, prompts, new_tokens)
        return plan

    def prepare(self, plan: Plan, logits_file: Path) -> LanguageModel:
        """Fetch the weights, and write the right logits."""
        with stage(f"fetching the weights of {self._source.given}"):
            checkpoint = Source("folder", self._ask(ReferenceModel.fetch), self._source.given)
            digest = checkpoint.digest()
        with stage("computing the reference logits"):
            sequences = [plan.scored, *plan.timed]
            self._ask(ReferenceModel.write_logits, sequences, logits_file)
        return LanguageModel(checkpoint, digest, plan, logits_file)

    def text_of(self, tokens: Sequence[int], before: Sequence[int] = ()) -> str:
        """The text that these tokens add to those ``before``."""
        return str(self._ask(ReferenceModel.text_of, tokens, before))

    def save_tokenizer(self, folder: Path) -> Conversation:
        """Write the tokenizer's files. A failure is raised as it is, since results are at stake."""
        conversation: Conversation = self._worker.ask(ReferenceModel.save_tokenizer, folder)
        return conversation

    def _ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        return self._request(self._worker.ask, method, *arguments)

    def _request(self, send: Callable[..., Any], *arguments: object) -> Any:
        try:
            with refusing(f"cannot prepare {self._source.given}"):
                return send(*arguments)
        finally:
            self._worker.suspend()
