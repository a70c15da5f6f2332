"""The ways a measurement ends without a result, and the status that each one gets."""

import importlib.util
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard

STATUSES = ("ok", "mismatch", "simulated", "unavailable", "failed", "timeout", "killed")

_EXTRAS = {
    "distributed": "cluster",
    "furo": "gallery",
    "huggingface_hub": "torch",
    "onnx": "cpu",
    "onnx_ir": "cpu",
    "onnxruntime": "cpu",
    "onnxruntime_genai": "generate",
    "onnxruntime_qnn": "qnn",
    "onnxscript": "torch",
    "openvino": "openvino",
    "paddle": "paddle",
    "sentence_transformers": "torch",
    "sphinx": "gallery",
    "sphinx_gallery": "gallery",
    "torch": "torch",
    "transformers": "torch",
}

NO_COMPILER = (
    "Inductor needs a C++ compiler, and none was found; install g++, Xcode's or Visual C++"
)
NO_TRITON = "Inductor needs Triton on a GPU; install triton (triton-windows on Windows)"
# What a machine can lack, by a pattern in the type and text of PyTorch's error.
_LACKING = {
    r"^InvalidCxxCompiler|Compiler: \S+ is not found": NO_COMPILER,
    r"Python\.h: No such file": "Inductor needs Python's headers; install python3-dev",
    r"Failed to find C compiler": "Triton needs a C compiler, and none was found; install gcc",
    r"^TritonMissing": NO_TRITON,
    r"^GPUTooOldForTriton": "Inductor needs a GPU of capability 7.0 or later",
}
_CUDA_FIXES = {
    r"driver version is insufficient|driver on your system is too old": (
        "update the driver (CUDA 13 needs 580 or later), or install {} for an older CUDA"
    ),
    r"driver's library did not load": "reinstall the driver or, in a container, pass it in",
    r"no kernel image|ARCH_MISMATCH": "install a build of {} that has kernels for this card",
}

# A spreadsheet's cell holds 32,767 characters.
_LONGEST = 30_000


class Unavailable(RuntimeError):
    """Raise this in a candidate or a study when this machine lacks what it needs.

    In a candidate or a sweep's point, the row gets the status ``unavailable`` and the message, with
    no warning. Anywhere else it ends the study, whose page says "Nothing was measured, because"
    and then the message.
    """

    def as_sentence(self, subject: str) -> str:
        return f"{subject} was measured, because {str(self).removesuffix('.')}."

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback."""
        return [self.as_sentence("Nothing more")]


class BaselineError(RuntimeError):
    """The baseline gave no usable result, so there is nothing to compare with."""


class ResultWarning(UserWarning):
    """A row has a status that its study did not expect, or a stored one cannot be read."""


class NotWritten(ResultWarning):
    """A file could not be written. What was measured is still returned."""

    def __init__(self, path: str, cause: object) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"cannot write {self.path}: {self.cause}"


class BadInput(ValueError):
    """A file or an option cannot be used. The message says why, and needs no traceback."""


class Lacking(BadInput, Unavailable):
    """What was asked for is not here. A command refuses it, and a study ends or goes without."""


class Failure(Exception):
    """The end of one candidate or point, in a form that crosses process boundaries.

    ``known`` holds the fields of its record that were found before the end. ``bad_input`` says
    that the message is a whole refusal of what the user gave, and ``unexpected`` that no code
    foresaw the error. ``causes`` has the full text of the errors that the message is made from.
    """

    def __init__(
        self, status: str, message: str, trace: str = "", known: dict[str, Any] | None = None
    ) -> None:
        self.status, self.message, self.trace, self.known = status, message, trace, known or {}
        self.bad_input = False
        self.unexpected = False
        self.causes: list[str] = []
        super().__init__(status, message, trace, self.known)

    def __str__(self) -> str:
        return f"{self.message}\n{self.trace}".strip()

    def whole(self) -> str:
        """The message on the first line, and below it whatever that leaves out."""
        said = [self.message]
        for cause in self.causes:
            if " ".join(cause.split()) not in " ".join(" ".join(said).split()):
                said.append(cause)
        text, half = "\n\n".join(said), _LONGEST // 2
        if (over := len(text) - _LONGEST) > 0:
            return f"{text[:half]}\n[{over:,} characters are left out]\n{text[-half:]}"
        return text


@contextmanager
def refusing(context: str, always: bool = False) -> Iterator[None]:
    """Raise a worker's failure as ``BadInput``, unless it is an error that no code foresaw.

    The ``context`` goes before a message that is not a whole refusal, or ``always``.
    """
    try:
        yield
    except Failure as failure:
        if failure.bad_input and not always:
            raise BadInput(failure.message) from None
        if failure.unexpected:
            raise RuntimeError(f"{context}: {failure}") from None
        raise BadInput(f"{context}: {failure.message}") from None


def as_failure(error: BaseException) -> Failure:
    """Give an exception its status and a message that fits a table cell."""
    failure, chain = _summed_up(error), [error]
    while (cause := chain[0].__cause__ or chain[0].__context__) and cause not in chain:
        chain.insert(0, cause)
    texts = (str(cause) for cause in chain if not isinstance(cause, Failure))
    failure.causes += [re.sub(r"\x1b\[[\d;]*m", "", text).strip() for text in texts]
    return failure


def _summed_up(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, BadInput):
        refusal = Failure("failed", str(error))
        refusal.bad_input = True
        return refusal
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, BaselineError) and isinstance(error.__cause__, Failure):
        return Failure(error.__cause__.status, str(error), trace)
    if isinstance(error, Unavailable):
        return Failure("unavailable", str(error))
    for cause in _wrapped_by_torch(error):
        if isinstance(cause, Unavailable):
            return Failure("unavailable", str(cause))
        said = f"{type(cause).__name__}: {cause}"
        for pattern, message in _LACKING.items():
            if re.search(pattern, said):
                return Failure("unavailable", message)
        if fix := cuda_fix(first := str(cause).partition("\n")[0], "the library"):
            return Failure("unavailable", f"{first[:300]}; {fix}")
    if is_from_an_extra(error):
        return Failure("failed", missing_extra(str(error.name)), trace)
    text = " ".join(str(error).split())
    if len(text) > 500:
        text = f"{text[:500]}…"
    failure = Failure("failed", f"{type(error).__name__}: {text}".removesuffix(": "), trace)
    # A full disk or a lack of memory is the machine's trouble, and its message says all.
    failure.unexpected = not isinstance(error, OSError | MemoryError)
    return failure


def cuda_fix(complaint: str, library: str) -> str | None:
    """What to do, if the complaint is of a card or a driver that the library does not support."""
    fixes = (fix for pattern, fix in _CUDA_FIXES.items() if re.search(pattern, complaint))
    return next(fixes, "").format(library) or None


def is_from_an_extra(error: BaseException) -> TypeGuard[ModuleNotFoundError]:
    """Whether the error is the absence of a module that one of the package's extras brings."""
    return isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS


def missing_extra(module: str) -> str:
    """Say which extra brings a module that is not installed."""
    return f"{module} is not installed; it comes with benchbook's '{_EXTRAS[module]}' extra"


def require_extra(*modules: str) -> None:
    """Say so at once if one is missing, without the cost of importing any."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BadInput(missing_extra(module))


def _wrapped_by_torch(error: object) -> Iterator[BaseException]:
    while isinstance(error, BaseException):
        yield error
        error = getattr(error, "inner_exception", None)
