"""An engine that has loaded a model, with its call split into timed and untimed parts."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchbook._core.errors import BadInput
from benchbook._models.signature import ModelInput

#: The calls that a profile takes its mean over.
PROFILED_CALLS = 3


@dataclass(frozen=True)
class LoadedEngine:
    """What an engine's ``load`` may return, to keep conversions out of the timed call."""

    #: The call that is timed. It takes what ``prepare`` returns.
    run: Callable[[Any], Any]
    #: Turns a dict of arrays into the runtime's own kind of input.
    prepare: Callable[[ModelInput], Any] = dict
    #: Turns what ``run`` returns into a list of the model's outputs.
    read: Callable[[Any], Sequence[Any]] = copy.copy
    #: Given a prepared input, returns the seconds per call by operator.
    profile: Callable[[Any], dict[str, float]] | None = None
    #: The thread count that the runtime reports, if nothing else can tell.
    threads: int | None = None

    def __call__(self, model_input: ModelInput) -> Sequence[Any]:
        prepared = self.prepare(model_input)
        return self.read(self.run(prepared))


def as_loaded_engine(returned: object) -> LoadedEngine:
    """Whatever an engine's ``load`` returned, which may be a plain function."""
    if isinstance(returned, LoadedEngine):
        return returned
    if not callable(returned):
        raise BadInput(f"load must return a function, not {type(returned).__name__}")
    # Each call gets a dict of its own, since the function may change it.
    return LoadedEngine(run=lambda model_input: returned(dict(model_input)))
