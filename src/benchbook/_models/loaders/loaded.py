"""What every framework tells of a model that it has opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from benchbook._models.loaders.purpose import Purpose
from benchbook._models.signature import InputSpec, ModelInput

#: Scores this close, as a share of their size, count as tied: rounding can swap them.
JITTER = 2e-5

#: Calls a model once, and returns its outputs by name.
RunModel = Callable[[ModelInput], dict[str, Any]]


class Traits(NamedTuple):
    """Which operators a model has, of those whose results may rightly differ between engines."""

    #: Whether it draws random numbers.
    random: bool = False
    #: Whether it selects values by a condition, so that rounding can change how many it keeps.
    thresholds: bool = False
    #: If it ranks scores, this runs it with their ties broken at random.
    run_with_random_ties: RunModel | None = None


class TextPipeline(Protocol):
    """A library that goes from texts to the answer with more than a plain tokenizer."""

    tokenizer: Any
    #: The text that the library puts before each of the user's.
    prompt: str
    wraps_in_chat_template: bool

    def tokens(self, texts: Sequence[str]) -> ModelInput:
        """The arrays that the library makes of one text, or of a pair."""

    def answer(self, texts: Sequence[str]) -> dict[str, Any]:
        """The library's outputs for one text, or for a pair."""


@dataclass(frozen=True)
class LoadedModel:
    """A model that is open in its own framework, which gives the reference outputs."""

    inputs: list[InputSpec]
    run: RunModel
    #: Completes the sentence "Outputs are checked against …".
    whose: str
    #: What an engine of the model's own framework loads.
    path: str
    parameters: int
    #: Hashes its weights and its graph on these inputs. None keeps it out of the cache.
    digest: Callable[[Sequence[ModelInput]], str | None]
    #: The bytes of its files.
    size: int | None = None
    #: Writes it as ONNX, for these inputs.
    export: Callable[[Sequence[ModelInput], Path], None] | None = None
    #: The precision that it already has, if that is less than float32.
    precision: str | None = None
    #: The usual size of each named dimension, for generated inputs.
    usual_sizes: dict[str, int] = field(default_factory=dict)
    #: The kind of data that it works on, such as ``text``, if it says.
    modality: str | None = None
    notes: list[str] = field(default_factory=list)
    #: Finds its traits, for which it may have to be run on the given input.
    traits: Callable[[ModelInput], Traits] = lambda _: Traits()
    purpose: Purpose = field(default_factory=Purpose)
    pipeline: TextPipeline | None = None
    #: The folder of its tokenizer or image processor.
    settings_folder: str | None = None
    #: By output, the axes that the model declares to be of any size.
    free_axes: dict[str, list[int]] = field(default_factory=dict)
