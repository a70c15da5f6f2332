"""What an engine is, and how its own process makes a workload of it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchbook._core.threads import default_threads
from benchbook._measure.timing import Workload
from benchbook._models import feed_file
from benchbook._models.inputs import Feed

PROFILED_CALLS = 3


@dataclass(frozen=True)
class Engine:
    """A way to run a model."""

    form: str
    load: Callable[[str, int], Callable[[Any], Any]]
    tolerance: float | None = None

    def takes(self, own_form: str) -> bool:
        return self.form == own_form or self.form.startswith("onnx")


def _always() -> bool:
    return True


@dataclass(frozen=True)
class Standard(Engine):
    """One that runs unasked wherever it is ``present``, as the funnel's ``column``."""

    column: str = ""
    device: str = "cpu"
    present: Callable[[], bool] = _always


@dataclass(frozen=True)
class Loaded:
    """What ``load`` may return, to keep ``feed`` and ``read`` out of the timed ``run``."""

    run: Callable[[Any], Any]
    feed: Callable[[Feed], Any] = dict
    read: Callable[[Any], Sequence[Any]] = list
    #: Seconds per call by operator.
    profile: Callable[[Any], dict[str, float]] | None = None

    def __call__(self, inputs: Feed) -> Sequence[Any]:
        return self.read(self.run(self.feed(inputs)))


def workload(engine: Engine, path: str, feeds: str, names: Sequence[str]) -> Workload:
    """The first feed is timed, and all are checked."""
    function = engine.load(path, default_threads())
    loaded = function if isinstance(function, Loaded) else Loaded(function)
    first = loaded.feed(next(feed_file.read(feeds))[1])

    def outputs(timed: Any) -> dict[tuple[str, int], Any]:
        found = {}
        for number, feed in feed_file.read(feeds):
            values = loaded(feed) if number else loaded.read(timed)
            for name, value in zip(names, values, strict=True):
                found[name, number] = copy.deepcopy(value)  # The next call may reuse its buffer.
        return found

    profile = partial(loaded.profile, first) if loaded.profile else dict
    return Workload(partial(loaded.run, first), outputs, profile)
