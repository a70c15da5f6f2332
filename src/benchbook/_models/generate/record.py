"""The records that ``generate`` saves, which are its file format."""

from dataclasses import dataclass, field
from typing import Any

from benchbook._core.records import ComparisonRecord, validate_columns


@dataclass(frozen=True)
class QualityRecord:
    """An engine's predictions of a text, against the reference's."""

    #: At how many of the text's positions its top token is the reference's.
    same_tops: int
    positions: int
    kl: float
    perplexity: float


@dataclass(frozen=True)
class DecoderRecord:
    """What an engine's check showed."""

    lossy: bool
    quality: QualityRecord
    #: What it writes after the text's opening.
    continuation: str
    #: The bytes that it reads to decode one token, after each length of prompt.
    read_bytes: list[int]
    on_cpu: bool


@dataclass(frozen=True)
class GenerationRecord:
    """A language model's engines. A pass of ``timing`` is laid out as :func:`phases` says."""

    timing: ComparisonRecord
    prompt_tokens: list[int]
    new_tokens: int
    decoders: dict[str, DecoderRecord]
    #: The start of the text, which every engine continues.
    opening: str
    #: The reference's perplexity.
    perplexity: float | None
    #: The bytes a second that main memory gave.
    bandwidth: float
    parameters: int
    #: A study's own columns, each with a value for every row.
    columns: dict[str, list[Any]] = field(default_factory=dict)
    #: The engine whose model was saved, and the folder that it is in.
    saved_engine: str | None = None
    saved_folder: str | None = None

    def validate(self) -> None:
        """Raise ValueError if the parts of a record that was read do not fit together."""
        rows = len(self.timing.candidates) * len(self.prompt_tokens)
        validate_columns(self.columns, rows)
        if not (self._has_its_figures() and self._timing_fits() and self._decoders_fit()):
            raise ValueError("decoders do not match the timing")

    def _has_its_figures(self) -> bool:
        if self.decoders and not self.perplexity:
            return False
        return bool(self.bandwidth and self.prompt_tokens and self.new_tokens > 0)

    def _timing_fits(self) -> bool:
        """Whether each engine that was timed was also checked, and made every call of a pass."""
        calls = len(self.prompt_tokens) * (1 + self.new_tokens)
        timed = [candidate for candidate in self.timing.candidates if candidate.samples]
        return all(engine.mix == calls and engine.name in self.decoders for engine in timed)

    def _decoders_fit(self) -> bool:
        for decoder in self.decoders.values():
            quality = decoder.quality
            if len(decoder.read_bytes) != len(self.prompt_tokens):
                return False
            if quality.positions <= 0 or not 0 <= quality.same_tops <= quality.positions:
                return False
        return True


def phases(prompts: int, new_tokens: int) -> list[tuple[slice, slice]]:
    """Where each prompt's calls lie in a pass: its one prefill, and then the calls that decode."""
    calls_per_prompt = 1 + new_tokens
    slices = []
    for number in range(prompts):
        start = number * calls_per_prompt
        prefill = slice(start, start + 1)
        decoding = slice(start + 1, start + calls_per_prompt)
        slices.append((prefill, decoding))
    return slices
