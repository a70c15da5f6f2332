"""In an engine's worker: the calls to time, and the scoring of those same calls."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.stopwatch import Workload
from benchbook._models.engines.decoding import Decoder, Decoding
from benchbook._models.engines.engine import Engine
from benchbook._models.generate.plan import Plan, TokenSequence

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
    #: The engine's largest logit.
    top: float


def score(logits: np.ndarray, right: np.ndarray, following: int = 0) -> Score:
    """Compare an engine's logits with the ``right`` ones, given the token that follows."""
    if not np.isfinite(logits).all():
        raise Failure("mismatch", "its logits hold NaN or infinity")
    got = _centred(logits)
    expected = _centred(right)
    spread = np.std(expected) or 1
    log_probabilities = _log_softmax(got)
    right_log_probabilities = _log_softmax(expected)
    log_ratios = right_log_probabilities - log_probabilities
    divergence = float(np.sum(np.exp(right_log_probabilities) * log_ratios))
    return Score(
        error=float(np.std(got - expected) / spread),
        same_top=bool(expected[got.argmax()] >= expected.max() - _TIE * spread),
        kl=max(divergence, 0),
        loss=-float(log_probabilities[following]),
        right_loss=-float(right_log_probabilities[following]),
        top=float(logits.max()),
    )


def _centred(logits: np.ndarray) -> np.ndarray:
    """A constant added to all logits changes nothing, and would hide an error in their norm."""
    values = logits.astype(float)
    return np.asarray(values - values.mean())


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


class DecodingCalls:
    """An engine's calls: those that are timed, and the same ones with their logits scored."""

    def __init__(self, decoder: Decoder, plan: Plan, logits_file: str) -> None:
        self._decoder = decoder
        self._plan = plan
        self.timed_calls = [call for sequence in plan.timed for call in self._calls(sequence)]
        self._top_logits = [0.0] * len(self.timed_calls)
        self._scores = self._score_every_call(logits_file)

    def __call__(self) -> None:
        """Prefill one token. This is the call that wakes the engine before each turn."""
        self._decoder.start(self._plan.scored.prompt, self._plan.timed[0].length)

    def run_timed(self, number: int) -> None:
        """Like a real loop, look for the top token. All engines then take the text's own."""
        logits = self.timed_calls[number]()
        self._top_logits[number] = logits[logits.argmax()]

    def top_logits(self) -> list[float]:
        """The top logit of each call, when it was last timed."""
        return [float(logit) for logit in self._top_logits]

    def next_score(self) -> Score:
        """Score the next position of the scored text or, after those, the next timed call."""
        return next(self._scores)

    def continuation(self) -> list[int]:
        """The tokens that the engine itself writes after the plan's opening, greedily."""
        count = len(self._plan.timed[0].steps)
        room = max(sequence.length for sequence in self._plan.timed)
        tokens = [int(self._decoder.start(self._plan.opening, room).argmax())]
        while len(tokens) < count:
            tokens.append(int(self._decoder.step(tokens[-1]).argmax()))
        return tokens

    def release(self) -> None:
        self._decoder.release()

    def weights_bytes(self) -> int:
        return self._decoder.weights_bytes

    def _calls(self, sequence: TokenSequence) -> list[partial[np.ndarray]]:
        """The prefill of a sequence's prompt, and then each step of decoding."""
        prefill = partial(self._decoder.start, sequence.prompt, sequence.length)
        steps = [partial(self._decoder.step, token) for token in sequence.steps]
        return [prefill, *steps]

    def _score_every_call(self, logits_file: str) -> Iterator[Score]:
        calls = self._calls(self._plan.scored) + self.timed_calls
        # The timed calls count only by their error, so any token may follow them.
        following = self._plan.following + [0] * len(self.timed_calls)
        with open(logits_file, "rb") as file:
            for call, token in zip(calls, following, strict=True):
                logits = call()
                right = np.fromfile(file, np.float32, len(logits))
                yield score(logits, right, token)


def workload(
    engine: Engine, decoding: Decoding, path: str, plan: Plan, logits_file: str
) -> Workload:
    """Load an engine's decoder, and give the calls to time."""
    engine.require()
    calls = DecodingCalls(decoding.load(path), plan, logits_file)
    mix = [partial(calls.run_timed, number) for number in range(len(calls.timed_calls))]
    # The logits are checked through ``next_score``, so there are no outputs to copy.
    return Workload(calls, outputs=lambda _: None, mix=mix)


def worst_error(decoding: Decoding, path: str, plan: Plan, logits_file: str) -> float:
    """The largest error of a decoder's logits, at every position that is scored or timed."""
    calls = DecodingCalls(decoding.load(path), plan, logits_file)
    positions = len(plan.following) + len(calls.timed_calls)
    return max(calls.next_score().error for _ in range(positions))
