"""Score each engine once, and hold what is timed to what was scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._core.records import QualityRecord
from benchbook._generate.plan import Plan
from benchbook._generate.writer import Score, Writer
from benchbook._measure.entry import Entry
from benchbook._measure.referee import Referee
from benchbook._measure.timing import Stopwatch
from benchbook._models.judge import COARSE


class Scored(NamedTuple):
    quality: QualityRecord
    continuation: list[int]
    weights_bytes: int
    #: The top logit of each call that is timed.
    tops: list[float]


@dataclass(kw_only=True)
class Scorer(Referee):
    plan: Plan
    #: The engines that are not lossy, and the error that they are allowed at any position.
    exact: set[str]
    tolerance: float
    tell: Callable[[str], object]
    scored: dict[str, Scored] = field(default_factory=dict)
    #: The reference's, once any engine has been scored.
    perplexity: float | None = None

    def admit(self, entry: Entry) -> None:
        self.tell(f"checking {entry.name}")
        self.readmit(entry)
        count = len(self.plan.following)
        # One request for each, so that the timeout is not for a whole text.
        scores: list[Score] = [_ask(entry, Writer.next_score) for _ in range(count)]
        _ask(entry, Writer.release)  # That text's cache must not count in the peak.
        entry.runner.ask(Stopwatch.forget_snapshot_memory)
        timed: list[Score] = [_ask(entry, Writer.next_score) for _ in range(entry.mix)]
        self.perplexity = _perplexity([each.right_loss for each in scores])
        quality = QualityRecord(
            sum(each.same_top for each in scores),
            count,
            fmean(each.kl for each in scores),
            _perplexity([each.loss for each in scores]),
        )
        asked = (_ask(entry, method) for method in (Writer.continuation, Writer.weights_bytes))
        self.scored[entry.name] = Scored(quality, next(asked), next(asked), [s.top for s in timed])
        entry.error = max(each.error for each in scores + timed)
        if entry.name in self.exact and entry.error > self.tolerance:
            message = (
                f"its logits are up to {entry.error:.2g} off those of eager float32, above the "
                f"tolerance {self.tolerance:g}; if that is acceptable, raise --tolerance"
            )
            raise Failure("mismatch", message, known={"error": entry.error})

    def readmit(self, entry: Entry) -> None:
        entry.placement = str(entry.runner.ask(Stopwatch.checked_call).placement) or None

    def check_again(self, entry: Entry) -> None:
        tops, scored = np.array(_ask(entry, Writer.tops)), np.array(self.scored[entry.name].tops)
        allowed = self.tolerance if entry.name in self.exact else max(self.tolerance, COARSE)
        if not np.abs(tops - scored).max() <= allowed * np.abs(scored).max():
            raise Failure("mismatch", "while it was timed, it gave other logits than in its check")


def _ask(entry: Entry, method: Callable[[Writer], Any]) -> Any:
    return entry.runner.ask(Stopwatch.ask, method)


def _perplexity(losses: list[float]) -> float:
    return math.exp(min(fmean(losses), 700))  # A float holds no more.
