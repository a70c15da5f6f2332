"""End a study that lacks what it needs, with the reason in place of a traceback."""

import sys
from types import TracebackType

from benchbook._core.errors import Unavailable
from benchbook._report import displays


def explain(error: Unavailable) -> None:
    """Show the reason as the study's answer, or as a remark if it already has an answer."""
    display = displays.current()
    if display.answered:
        display.remark(error.as_sentence("Nothing more"))
    else:
        display.answer(error.as_sentence("Nothing"))


def handle_in_scripts() -> None:
    """Have a script that raises Unavailable exit with status 0, as it has done all that it can."""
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
