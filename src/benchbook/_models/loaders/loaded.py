"""What every framework tells of a model that it has opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import InputSpec, ModelInput

#: Scores this close, as a share of their size, count as tied: rounding can swap them.
JITTER = 2e-5


class Traits(NamedTuple):
    """Which operators it has, of those whose results may rightly differ."""

    random: bool = False
    thresholds: bool = False
    #: If it ranks scores, this runs it with their ties broken at random.
    untied: Callable[[ModelInput], dict[str, Any]] | None = None


class TextPipeline(Protocol):
    """A library that goes from texts to the answer with more than a plain tokenizer."""

    tokenizer: Any
    #: What it puts before each text.
    prompt: str
    wraps_in_chat_template: bool

    def tokens(self, texts: Sequence[str]) -> ModelInput:
        """The arrays that it makes of one text, or of a pair."""

    def answer(self, texts: Sequence[str]) -> dict[str, Any]:
        """What it gives for one text, or for a pair."""


@dataclass(frozen=True)
class LoadedModel:
    inputs: list[InputSpec]
    #: Gives the reference outputs by name, and ``whose`` says what computes them.
    run: Callable[[ModelInput], dict[str, Any]]
    whose: str
    #: What an engine of its own framework loads.
    path: str
    parameters: int
    #: Stands for its weights and its graph on these feeds. None keeps it out of the cache.
    digest: Callable[[Sequence[ModelInput]], str | None]
    size: int | None = None
    #: Writes it as ONNX, for these feeds.
    export: Callable[[Sequence[ModelInput], Path], None] | None = None
    #: The precision that it already has, if that is less than float32.
    precision: str | None = None
    usual: dict[str, int] = field(default_factory=dict)
    modality: str | None = None
    notes: list[str] = field(default_factory=list)
    traits: Callable[[ModelInput], Traits] = lambda _: Traits()
    purpose: Purpose = field(default_factory=Purpose)
    pipeline: TextPipeline | None = None
    #: The folder of its tokenizer or image processor.
    settings_folder: str | None = None
    #: By output, the axes that the model declares to be of any size.
    free_axes: dict[str, list[int]] = field(default_factory=dict)
