"""End a study that lacks what it needs, with the reason in place of a traceback."""

import sys
from types import TracebackType

from benchbook._core.errors import Unavailable
from benchbook._report import outlets


def explain(error: Unavailable) -> None:
    """The reason becomes the study's answer, unless it already has one."""
    outlet = outlets.current()
    if outlet.answered:
        outlet.remark(error.as_sentence("Nothing more"))
    else:
        outlet.answer(error.as_sentence("Nothing"))


def handle_in_scripts() -> None:
    """A script that ends so has done all that it can here, and exits with status 0."""
    usual_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, Unavailable):
            usual_hook(kind, error, trace)
            return
        explain(error)
        at_a_prompt = hasattr(sys, "ps1") or sys.flags.inspect
        if not at_a_prompt:
            sys.exit(0)

    sys.excepthook = hook
