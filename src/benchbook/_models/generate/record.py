"""What ``generate`` saves. These records are its file format."""

from dataclasses import dataclass, field
from typing import Any

from benchbook._core.records import ComparisonRecord, validate_columns


@dataclass(frozen=True)
class QualityRecord:
    """An engine's predictions of a text, against the reference's."""

    same_tops: int
    positions: int
    kl: float
    perplexity: float


@dataclass(frozen=True)
class DecoderRecord:
    """What an engine's check showed."""

    lossy: bool
    quality: QualityRecord
    continuation: str
    #: What one token reads, after each length of prompt.
    read_bytes: list[int]
    on_cpu: bool


@dataclass(frozen=True)
class GenerationRecord:
    """A language model's engines. A pass of ``timing`` is laid out as :func:`phases` says."""

    timing: ComparisonRecord
    prompt_tokens: list[int]
    new_tokens: int
    decoders: dict[str, DecoderRecord]
    #: What they continue.
    opening: str
    #: The reference's.
    perplexity: float | None
    #: Bytes a second, from main memory.
    bandwidth: float
    parameters: int
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def validate(self) -> None:
        """Raise ValueError if the parts of a record that was read do not fit together."""
        prompts = len(self.prompt_tokens)
        validate_columns(self.columns, len(self.timing.candidates) * prompts)
        timed = [c for c in self.timing.candidates if c.samples]
        calls = prompts * (1 + self.new_tokens)
        whole = all(c.mix == calls and c.name in self.decoders for c in timed) and all(
            len(d.read_bytes) == prompts and 0 <= d.quality.same_tops <= d.quality.positions > 0
            for d in self.decoders.values()
        )
        known = self.bandwidth and (self.perplexity or not self.decoders)
        if not (whole and known and prompts and self.new_tokens > 0):
            raise ValueError("decoders do not match the timing")


def phases(prompts: int, new_tokens: int) -> list[tuple[slice, slice]]:
    """For each prompt, the call that reads it, and then the calls that decode."""
    starts = range(0, prompts * (1 + new_tokens), 1 + new_tokens)
    return [(slice(n, n + 1), slice(n + 1, n + 1 + new_tokens)) for n in starts]
