"""The scenario of ``generate``: score each engine on a text, then time its prefill and decoding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._core.records import ComparisonRecord, joint_digest
from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import Isolated
from benchbook._measure.stopwatch import Stopwatch
from benchbook._models.engines import DECODINGS
from benchbook._models.generate.language_model import LanguageModel
from benchbook._models.generate.record import QualityRecord
from benchbook._models.generate.scoring import DecodingCalls, Score, workload
from benchbook._models.quality.output_check import COARSE
from benchbook._models.variants import Variant


class Scored(NamedTuple):
    """What an engine's check showed."""

    quality: QualityRecord
    continuation: list[int]
    weights_bytes: int
    #: The top logit of each call that is timed.
    top_logits: list[float]


@dataclass
class TextDecoding:
    """Every engine reads the same tokens through its KV cache. A benchmark fills in the scores."""

    model: LanguageModel
    #: The engines that are not lossy, and the error that they are allowed at any position.
    exact: set[str]
    tolerance: float
    scores: dict[str, Scored] = field(default_factory=dict)
    #: The reference's perplexity, once any engine has been scored.
    perplexity: float | None = None

    def candidate(self, variant: Variant[LanguageModel], path: str) -> Candidate:
        plan = self.model.plan
        work = Isolated(
            workload,
            engine=variant.engine,
            decoding=DECODINGS[variant.name],
            path=path,
            plan=plan,
            logits_file=str(self.model.logits_file),
        )
        calls = sum(1 + len(sequence.steps) for sequence in plan.timed)
        return Candidate(variant.name, work, mix=calls)

    def checker(self, candidates: list[Candidate]) -> OutputChecker:
        return _LogitsChecker(candidates, self)

    def describe(self, record: ComparisonRecord) -> ComparisonRecord:
        plan = self.model.plan
        lengths = ", ".join(str(len(sequence.prompt)) for sequence in plan.timed)
        return replace(
            record,
            model=self.model.checkpoint.given,
            digest=joint_digest([self.model.digest, repr(plan.timed_tokens())]),
            inputs=f"prompts of {lengths} tokens",
        )


class _LogitsChecker(OutputChecker):
    """Scores each engine once, and holds what is timed to what was scored."""

    def __init__(self, candidates: list[Candidate], scenario: TextDecoding) -> None:
        super().__init__(candidates, baseline_may_fail=True)
        self._scenario = scenario

    def check_first_call(self, candidate: Candidate) -> None:
        scenario = self._scenario
        self.check_new_process(candidate)
        on_text = _next_scores(candidate, len(scenario.model.plan.following))
        _ask(candidate, DecodingCalls.release)  # That text's cache must not count in the peak.
        candidate.runner.ask(Stopwatch.forget_snapshot_memory)
        on_timed_calls = _next_scores(candidate, candidate.mix)

        scenario.perplexity = _perplexity([score.right_loss for score in on_text])
        scenario.scores[candidate.name] = Scored(
            _quality(on_text),
            continuation=_ask(candidate, DecodingCalls.continuation),
            weights_bytes=_ask(candidate, DecodingCalls.weights_bytes),
            top_logits=[score.top for score in on_timed_calls],
        )
        candidate.error = max(score.error for score in on_text + on_timed_calls)
        if candidate.name in scenario.exact and candidate.error > scenario.tolerance:
            message = (
                f"its logits are up to {candidate.error:.2g} off those of eager float32, above the "
                f"tolerance {scenario.tolerance:g}; if that is acceptable, raise --tolerance"
            )
            raise Failure("mismatch", message, known={"error": candidate.error})

    def check_new_process(self, candidate: Candidate) -> None:
        """Make a first call. The logits of this process are checked after its timing."""
        placement = candidate.runner.ask(Stopwatch.checked_call).placement
        candidate.placement = str(placement) or None

    def check_after_timing(self, candidate: Candidate) -> None:
        scenario = self._scenario
        timed = np.array(_ask(candidate, DecodingCalls.top_logits))
        scored = np.array(scenario.scores[candidate.name].top_logits)
        tolerance = scenario.tolerance
        if candidate.name not in scenario.exact:
            tolerance = max(tolerance, COARSE)
        is_close = np.abs(timed - scored).max() <= tolerance * np.abs(scored).max()
        if not is_close:
            raise Failure("mismatch", "while it was timed, it gave other logits than in its check")


def _ask(candidate: Candidate, method: Callable[[DecodingCalls], Any]) -> Any:
    return candidate.runner.ask(Stopwatch.ask, method)


def _next_scores(candidate: Candidate, count: int) -> list[Score]:
    """One request for each position, so that the timeout is not for a whole text."""
    return [_ask(candidate, DecodingCalls.next_score) for _ in range(count)]


def _quality(scores: list[Score]) -> QualityRecord:
    return QualityRecord(
        same_tops=sum(score.same_top for score in scores),
        positions=len(scores),
        kl=fmean(score.kl for score in scores),
        perplexity=_perplexity([score.loss for score in scores]),
    )


def _perplexity(losses: list[float]) -> float:
    return math.exp(min(fmean(losses), 700))  # A float holds no more.
