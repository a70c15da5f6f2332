"""The tokens that every engine reads, and whether the engines all fit in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from benchbook._core.errors import BadInput
from benchbook._models.engines.decoding import Decoding
from benchbook._report import units

MAX_SCORED = 1024
MAX_TOKENS = 2**17
# A worker's libraries and working memory.
_WORKER_BYTES = 2**29
_FLOAT32_BYTES = 4


@dataclass(frozen=True)
class TokenSequence:
    """A prompt to prefill, and the tokens that then go through the KV cache one by one."""

    prompt: list[int]
    steps: list[int]

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.steps)


@dataclass(frozen=True)
class Plan:
    """What every engine is to do, and what that takes."""

    #: The text that quality is scored on, and the token that follows each of its positions.
    scored: TokenSequence
    following: list[int]
    #: A sequence for each length of prompt. All have as many steps.
    timed: list[TokenSequence]
    #: The prompt that each engine continues in its own words.
    opening: list[int]
    parameters: int
    #: The values in the KV cache halfway through each timed sequence, and in all caches at most.
    cached: list[int]
    most_cached: int
    notes: Sequence[str]
    #: The model's sliding window, if a sequence is longer.
    window: int | None = None

    def timed_tokens(self) -> list[tuple[list[int], list[int]]]:
        """Each timed prompt with its steps. Two runs did the same work if these are equal."""
        return [(sequence.prompt, sequence.steps) for sequence in self.timed]


def require_memory(plan: Plan, engines: Mapping[str, Decoding], free: int, given: str) -> None:
    """Refuse engines that would not fit in ``free`` bytes together, and name some that would."""
    needed = _bytes_needed(plan, engines.values())
    if needed <= free:
        return
    fitting: dict[str, Decoding] = {}
    for name, decoding in engines.items():
        if _bytes_needed(plan, [*fitting.values(), decoding]) <= free:
            fitting[name] = decoding
    if fitting:
        fix = f"--engines {','.join(fitting)} would fit"
    else:
        fix = "every engine is checked against float32, so take a smaller model or a larger machine"
    raise BadInput(
        f"{given} cannot fit in memory: its {units.number(plan.parameters / 1e9)} billion "
        f"parameters need about {units.memory(needed)} on these engines, and {units.memory(free)} "
        f"is free; {fix}"
    )


def _bytes_needed(plan: Plan, decodings: Collection[Decoding]) -> float:
    """The larger of what preparing the model and timing the engines take."""
    cache_bytes = plan.most_cached * _FLOAT32_BYTES
    # The engines take turns, so all of them are in memory at once.
    for_timing = 0.0
    for decoding in decodings:
        for_timing += _WORKER_BYTES
        if decoding.on_cpu:
            for_timing += plan.parameters * decoding.bytes_per_weight + cache_bytes

    # The reference holds the weights in float32, and the builder of ONNX files holds them twice.
    builds_onnx = any(decoding.format != "pytorch" for decoding in decodings)
    copies = 2 if builds_onnx else 1
    for_preparing = copies * plan.parameters * _FLOAT32_BYTES + cache_bytes
    return _WORKER_BYTES + max(for_timing, for_preparing)
