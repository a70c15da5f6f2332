"""The package's exceptions, and how any exception becomes a row's status and message."""

import importlib.util
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard

#: The values of a row's ``status``.
STATUSES = ("ok", "mismatch", "simulated", "unavailable", "failed", "timeout", "killed")

# A spreadsheet's cell holds 32,767 characters.
_LONGEST_FULL_TEXT = 30_000


class Unavailable(RuntimeError):
    """Raise this in a candidate or a study when this machine lacks what it needs.

    In a candidate or a sweep's point, the row gets the status ``unavailable`` and the message, with
    no warning. Anywhere else it ends the study, whose page says "Nothing was measured, because"
    and then the message.
    """

    def as_sentence(self, subject: str) -> str:
        """The message as a sentence that starts with ``subject``, such as "Nothing"."""
        reason = str(self).removesuffix(".")
        return f"{subject} was measured, because {reason}."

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
    """Why one candidate or point has no result. It can be pickled, and so sent from a worker."""

    def __init__(
        self, status: str, message: str, trace: str = "", known: dict[str, Any] | None = None
    ) -> None:
        self.status = status
        #: The cause, short enough for a table's cell.
        self.message = message
        #: The traceback, or the last output of a process that died.
        self.trace = trace
        #: The fields of the row's record that were measured before the failure.
        self.known = known or {}
        #: Whether the message is a complete refusal of what the user gave.
        self.bad_input = False
        #: Whether no code foresaw the error.
        self.unexpected = False
        #: The full text of the errors that the message is made from.
        self.causes: list[str] = []
        super().__init__(status, message, trace, self.known)

    def __str__(self) -> str:
        return f"{self.message}\n{self.trace}".strip()

    def whole(self) -> str:
        """The message on the first line, and below it each cause that the message leaves out."""
        text = self.message
        for cause in self.causes:
            if _on_one_line(cause) not in _on_one_line(text):
                text += f"\n\n{cause}"

        excess = len(text) - _LONGEST_FULL_TEXT
        if excess <= 0:
            return text
        half = _LONGEST_FULL_TEXT // 2
        return f"{text[:half]}\n[{excess:,} characters are left out]\n{text[-half:]}"


# Modules that come with an extra
# -------------------------------

_EXTRAS = {
    "distributed": "cluster",
    "furo": "gallery",
    "huggingface_hub": "torch",
    "nncf": "openvino",
    "onnx": "cpu",
    "onnx_ir": "cpu",
    "onnxruntime": "cpu",
    "onnxruntime_genai": "generate",
    "onnxruntime_qnn": "qnn",
    "onnxscript": "torch",
    "openvino": "openvino",
    "paddle": "paddle",
    "sentence_transformers": "torch",
    "sklearn": "cpu",
    "sphinx": "gallery",
    "sphinx_gallery": "gallery",
    "torch": "torch",
    "transformers": "torch",
}


def is_from_an_extra(error: BaseException) -> TypeGuard[ModuleNotFoundError]:
    """Whether the error is the absence of a module that one of the package's extras brings."""
    return isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS


def missing_extra(module: str) -> str:
    """Say which extra brings a module that is not installed."""
    return f"{module} is not installed; it comes with benchbook's '{_EXTRAS[module]}' extra"


def require_extra(*modules: str) -> None:
    """Refuse at once if one of the modules is missing, without the cost of importing any."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BadInput(missing_extra(module))


# Advice for what a machine lacks
# -------------------------------

NO_COMPILER = (
    "Inductor needs a C++ compiler, and none was found; install g++, Xcode's or Visual C++"
)
NO_TRITON = "Inductor needs Triton on a GPU; install triton (triton-windows on Windows)"
# By a pattern in the type and text of PyTorch's error.
_TORCH_FIXES = {
    r"^InvalidCxxCompiler|Compiler: \S+ is not found": NO_COMPILER,
    r"Python\.h: No such file": "Inductor needs Python's headers; install python3-dev",
    r"Failed to find C compiler": "Triton needs a C compiler, and none was found; install gcc",
    r"^TritonMissing": NO_TRITON,
    r"^GPUTooOldForTriton": "Inductor needs a GPU of capability 7.0 or later",
}
# By a pattern in any library's error about CUDA.
_CUDA_FIXES = {
    r"driver version is insufficient|driver on your system is too old": (
        "update the driver (CUDA 13 needs 580 or later), or install {library} for an older CUDA"
    ),
    r"driver's library did not load": "reinstall the driver or, in a container, pass it in",
    r"no kernel image|ARCH_MISMATCH": "install a build of {library} that has kernels for this card",
}

_LONGEST_CUDA_ERROR = 300


def cuda_fix(complaint: str, library: str) -> str | None:
    """What to do, if the complaint is of a card or a driver that the library does not support."""
    for pattern, fix in _CUDA_FIXES.items():
        if re.search(pattern, complaint):
            return fix.format(library=library)
    return None


def _what_machine_lacks(error: BaseException) -> str | None:
    """What is missing and how to get it, if the error shows that this machine lacks something."""
    if isinstance(error, Unavailable):
        return str(error)

    type_and_text = f"{type(error).__name__}: {error}"
    for pattern, message in _TORCH_FIXES.items():
        if re.search(pattern, type_and_text):
            return message

    first_line = str(error).partition("\n")[0]
    fix = cuda_fix(first_line, "the library")
    if fix:
        return f"{first_line[:_LONGEST_CUDA_ERROR]}; {fix}"

    wrapped = getattr(error, "inner_exception", None)  # torch.compile wraps its backend's error.
    if isinstance(wrapped, BaseException):
        return _what_machine_lacks(wrapped)
    return None


# From an exception to a Failure, and back
# ----------------------------------------

_LONGEST_MESSAGE = 500
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def as_failure(error: BaseException) -> Failure:
    """Give an exception its status and a message that fits a table cell."""
    failure = _classify(error)
    for cause in _chain_from_root(error):
        if not isinstance(cause, Failure):
            text = _COLOUR_CODE.sub("", str(cause))
            failure.causes.append(text.strip())
    return failure


@contextmanager
def refusing(context: str, always: bool = False) -> Iterator[None]:
    """Raise a worker's failure as ``BadInput``, unless it is an error that no code foresaw.

    The ``context`` goes before any message that is not a complete refusal. With ``always``, it goes
    before those too.
    """
    try:
        yield
    except Failure as failure:
        if failure.bad_input and not always:
            raise BadInput(failure.message) from None
        if failure.unexpected:
            raise RuntimeError(f"{context}: {failure}") from None
        raise BadInput(f"{context}: {failure.message}") from None


def _classify(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, BadInput):
        refusal = Failure("failed", str(error))
        refusal.bad_input = True
        return refusal

    trace = "".join(traceback.format_exception(error))
    if isinstance(error, BaselineError) and isinstance(error.__cause__, Failure):
        return Failure(error.__cause__.status, str(error), trace)
    lack = _what_machine_lacks(error)
    if lack is not None:
        return Failure("unavailable", lack)
    if is_from_an_extra(error):
        return Failure("failed", missing_extra(str(error.name)), trace)

    failure = Failure("failed", _short_message(error), trace)
    # A full disk or a lack of memory is the machine's trouble, and its message says all.
    failure.unexpected = not isinstance(error, OSError | MemoryError)
    return failure


def _short_message(error: BaseException) -> str:
    """The error's type and the start of its text, on one line."""
    kind = type(error).__name__
    text = _on_one_line(str(error))
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:_LONGEST_MESSAGE]}…"
    return f"{kind}: {text}" if text else kind


def _chain_from_root(error: BaseException) -> list[BaseException]:
    """The exceptions that led to this one, the earliest first, and then the error itself."""
    chain = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return chain[::-1]


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
