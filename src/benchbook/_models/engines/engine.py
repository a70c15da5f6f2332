"""What an engine is: the format that it takes, how it loads a model, and what it requires."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchbook._core.arguments import require_amount
from benchbook._core.errors import BadInput

_FROM_ONNX = ("onnx", "onnx-int8", "onnx-int4", "onnx-fp16", "onnx-fixed", "openvino-ir-int8")
_FORMATS = (*_FROM_ONNX, "pytorch", "paddle")


def _always() -> bool:
    return True


@dataclass(frozen=True)
class Engine:
    """A way to run a model, which another package adds through the ``benchbook.engines`` group.

    :param form: The format of the model that it takes, such as ``"onnx"``.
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
        if self.form not in _FORMATS:
            raise BadInput(f"there is no form {self.form!r}; choose from {', '.join(_FORMATS)}")
        if not (callable(self.load) and callable(self.require)):
            raise TypeError("an engine's load and require must be functions")
        if self.tolerance is not None:
            require_amount("tolerance", self.tolerance)

    def takes(self, own_format: str) -> bool:
        """Whether it can run a model that comes in this format. Any model can become ONNX."""
        return self.form == own_format or self.form in _FROM_ONNX


@dataclass(frozen=True)
class DefaultEngine(Engine):
    """An engine that runs when the user names none."""

    #: The prefix of its columns in the funnel's report.
    column: str = ""
    device: str = "cpu"
    #: Tells whether the machine has the real device, without which it is not a default.
    present: Callable[[], bool] = _always
