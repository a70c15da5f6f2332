"""What every framework tells of a model that it has opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchbook._models.inputs import Feed, Input

#: Scores this close, as a share of their size, count as tied: rounding can swap them.
JITTER = 2e-5


class Traits(NamedTuple):
    """Which operators it has, of those whose results may rightly differ."""

    random: bool = False
    thresholds: bool = False
    #: If it ranks scores, this runs it with their ties broken at random.
    untied: Callable[[Feed], dict[str, Any]] | None = None


@dataclass(frozen=True)
class Purpose:
    """What a model's config says of its use."""

    #: What its first output is: one of ``agreement.TASKS``.
    gives: str | None = None
    labels: dict[int, str] = field(default_factory=dict)
    #: The most tokens that it takes.
    longest: int | None = None


@dataclass(frozen=True)
class Opened:
    inputs: list[Input]
    #: Gives the reference outputs by name, and ``whose`` says what computes them.
    run: Callable[[Feed], dict[str, Any]]
    whose: str
    #: What an engine of its own framework loads.
    path: str
    parameters: int
    #: Stands for its weights and its graph on these feeds. None keeps it out of the cache.
    digest: Callable[[Sequence[Feed]], str | None]
    size: int | None = None
    #: Writes it as ONNX, for these feeds.
    export: Callable[[Sequence[Feed], Path], None] | None = None
    #: The precision that it already has, if that is less than float32.
    precision: str | None = None
    usual: dict[str, int] = field(default_factory=dict)
    task: str | None = None
    notes: list[str] = field(default_factory=list)
    traits: Callable[[Feed], Traits] = lambda _: Traits()
    purpose: Purpose = field(default_factory=Purpose)
