"""In an engine's worker: the calls to time, and the scoring of those same calls."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.stopwatch import Workload
from benchbook._models.engines.decoding import Decoder, Decoding
from benchbook._models.engines.engine import Engine
from benchbook._models.generate.plan import Passage, Plan

# Two logits this close, as a share of their spread, are a tie that rounding may break either way.
_TIE = 1e-4


class Score(NamedTuple):
    """One position's logits, against the reference's."""

    error: float
    same_top: bool
    kl: float
    #: The negative log-likelihood of the token that follows: the engine's, and the reference's.
    loss: float
    right_loss: float
    top: float


def score(logits: np.ndarray, right: np.ndarray, following: int = 0) -> Score:
    if not np.isfinite(logits).all():
        raise Failure("mismatch", "its logits hold NaN or infinity")
    # A constant added to all logits changes nothing, and would hide an error in their norm.
    got, expected = (x - x.mean(dtype=float) for x in (logits.astype(float), right.astype(float)))
    q, p = (x - x.max() - np.log(np.exp(x - x.max()).sum()) for x in (got, expected))
    spread = np.std(expected) or 1
    return Score(
        float(np.std(got - expected) / spread),
        bool(expected[got.argmax()] >= expected.max() - _TIE * spread),
        max(float((np.exp(p) * (p - q)).sum()), 0),
        -float(q[following]),
        -float(p[following]),
        float(logits.max()),
    )


class DecodingCalls:
    """It is the workload's single call: a prompt of one token, which wakes the engine."""

    def __init__(self, decoder: Decoder, plan: Plan, reference: str) -> None:
        self._decoder, self._plan = decoder, plan
        self.calls = [call for passage in plan.timed for call in self._calls(passage)]
        self._tops, self._scores = [0.0] * len(self.calls), self._scoring(reference)

    def __call__(self) -> None:
        self._decoder.start(self._plan.scored.prompt, self._plan.timed[0].room)

    def timed(self, number: int) -> None:
        """Like a real loop, it looks for the top token. All engines then take the text's own."""
        logits = self.calls[number]()
        self._tops[number] = logits[logits.argmax()]

    def tops(self) -> list[float]:
        """The top logit of each call, when it was last timed."""
        return [*map(float, self._tops)]

    def next_score(self) -> Score:
        """For each position of the scored text, and then for each call that is timed."""
        return next(self._scores)

    def continuation(self) -> list[int]:
        opening, count = self._plan.opening, len(self._plan.timed[0].steps)
        room = max(passage.room for passage in self._plan.timed)
        tokens = [int(self._decoder.start(opening, room).argmax())]
        while len(tokens) < count:
            tokens.append(int(self._decoder.step(tokens[-1]).argmax()))
        return tokens

    def release(self) -> None:
        self._decoder.release()

    def weights_bytes(self) -> int:
        return self._decoder.weights_bytes

    def _calls(self, passage: Passage) -> list[partial[np.ndarray]]:
        steps = (partial(self._decoder.step, token) for token in passage.steps)
        return [partial(self._decoder.start, passage.prompt, passage.room), *steps]

    def _scoring(self, reference: str) -> Iterator[Score]:
        following = self._plan.following + [0] * len(self.calls)
        with open(reference, "rb") as file:
            for call, token in zip(
                self._calls(self._plan.scored) + self.calls, following, strict=True
            ):
                logits = call()
                yield score(logits, np.fromfile(file, np.float32, len(logits)), token)


def workload(engine: Engine, decoding: Decoding, path: str, plan: Plan, reference: str) -> Workload:
    engine.require()
    writer = DecodingCalls(decoding.load(path), plan, reference)
    mix = [partial(writer.timed, number) for number in range(len(writer.calls))]
    return Workload(writer, lambda _: None, mix=mix)


def worst_error(decoding: Decoding, path: str, plan: Plan, reference: str) -> float:
    """The largest error of a decoder's logits, at every position that is scored or timed."""
    writer = DecodingCalls(decoding.load(path), plan, reference)
    return max(writer.next_score().error for _ in range(len(plan.following) + len(writer.calls)))
