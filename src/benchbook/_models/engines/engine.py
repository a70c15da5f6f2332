"""What an engine is, and how its own process makes a workload of it."""

import copy
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchbook._core.arguments import require_amount
from benchbook._core.errors import Failure, Unavailable, missing_extra
from benchbook._core.machine import cpu_features
from benchbook._core.threads import default_threads
from benchbook._measure.stopwatch import Workload
from benchbook._models.inputs import sample_file
from benchbook._models.signature import ModelInput

PROFILED_CALLS = 3
_FORMS = ("onnx", "onnx-int8", "onnx-int4", "onnx-fp16", "onnx-fixed", "pytorch", "paddle")


def _always() -> bool:
    return True


@dataclass(frozen=True)
class Engine:
    """A way to run a model, which another package adds through the ``benchbook.engines`` group.

    :param form: The form of the model that it takes, such as ``"onnx"``.
    :param load: ``load(path, threads)`` runs in the engine's own process. It returns a function
        from a dict of arrays, by name, to a list of the outputs, in the model's order.
    :param tolerance: Marks it as lossy, and is the share of an output's norm that it may be off.
    :param require: Raises :class:`Unavailable`, with the fix, if this machine cannot run it.
    """

    form: str
    load: Callable[[str, int], Callable[[Any], Any]]
    tolerance: float | None = None
    require: Callable[[], object] = _always

    def __post_init__(self) -> None:
        if self.form not in _FORMS:
            raise ValueError(f"there is no form {self.form!r}; choose from {', '.join(_FORMS)}")
        if not (callable(self.load) and callable(self.require)):
            raise TypeError("an engine's load and require must be functions")
        if self.tolerance is not None:
            require_amount("tolerance", self.tolerance)

    def takes(self, own_form: str) -> bool:
        """Whether a model that comes in that form can be given to it."""
        return self.form == own_form or self.form.startswith("onnx")


@dataclass(frozen=True)
class DefaultEngine(Engine):
    """One that runs unasked wherever it is ``present``, as the funnel's ``column``."""

    column: str = ""
    device: str = "cpu"
    present: Callable[[], bool] = _always


@dataclass(frozen=True)
class Recipe:
    """How the ``predict.py`` that ``tune`` ships runs an engine, without benchbook."""

    #: The module to import, which also picks the branch of the script's template.
    runtime: str
    packages: str
    device: str = "cpu"
    #: Whatever else that branch needs.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The engine that it compiles. That is slow, so ``tune`` does it only if that one comes close.
    compiles: str | None = None
    #: Whether it runs on ONNX Runtime's CPU kernels, whose int8 the script can test as it loads.
    can_guard_int8: bool = False


@dataclass(frozen=True)
class Loaded:
    """What ``load`` may return, to keep ``feed`` and ``read`` out of the timed ``run``."""

    run: Callable[[Any], Any]
    feed: Callable[[ModelInput], Any] = dict
    read: Callable[[Any], Sequence[Any]] = copy.copy
    #: Seconds per call by operator.
    profile: Callable[[Any], dict[str, float]] | None = None
    #: The count that the engine reports, if nothing else can tell.
    threads: int | None = None

    def __call__(self, inputs: ModelInput) -> Sequence[Any]:
        return self.read(self.run(self.feed(inputs)))


def workload(
    engine: Engine, path: str, samples_file: str, names: Sequence[str], timed: Sequence[int] = (0,)
) -> Workload:
    """The feeds with these numbers are timed, and all are checked."""
    engine.require()
    if not callable(function := engine.load(path, default_threads())):
        raise TypeError(f"load must return a function, not {type(function).__name__}")
    loaded = function if isinstance(function, Loaded) else Loaded(lambda f: function(dict(f)))
    ready = {n: loaded.feed(feed) for n, feed in sample_file.read(samples_file) if n in timed}
    calls = [partial(loaded.run, ready[number]) for number in timed]

    def outputs(first: Any) -> dict[tuple[str, int], Any]:
        found = named(timed[0], loaded.read(first))
        for number, feed in sample_file.read(samples_file):
            found |= named(number, loaded(feed)) if number != timed[0] else {}
        return found

    def named(number: int, values: Any) -> dict[tuple[str, int], Any]:
        if not isinstance(values, list | tuple):
            raise TypeError(f"it must return a list of outputs, not {type(values).__name__}")
        if len(values) != len(names):
            raise Failure("mismatch", f"it gives {len(values)} outputs, expected {len(names)}")
        # The next call may reuse its buffers.
        return {(name, number): copy.deepcopy(v) for name, v in zip(names, values, strict=True)}

    profile = partial(loaded.profile, ready[timed[len(timed) // 2]]) if loaded.profile else dict
    return Workload(calls[0], outputs, profile, loaded.threads, calls)


def imported(module: str) -> Any:
    """An optional runtime, without which its engines are unavailable."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise Unavailable(missing_extra(module)) from None


def require_bfloat16() -> None:
    if not any("bf16" in name for name in cpu_features()):
        raise Unavailable(
            "it needs a CPU with bfloat16 instructions (AVX-512 BF16, AMX or Arm's BF16), "
            "as emulating them is far slower than float32"
        )
