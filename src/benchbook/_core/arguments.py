"""Refuse bad arguments before anything is measured."""

import math
import numbers
import os
from pathlib import Path

from benchbook._core.errors import BadInput

QUICK_BUDGET_S = 0.3


def require_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise BadInput(f"{name} must be a positive, finite number of seconds, not {value!r}")


def require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise BadInput(f"{name} must be a whole number, 1 or more, not {value!r}")


def require_amount(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise BadInput(f"{name} must be a finite number, 0 or more, not {value!r}")


def require_writable(path: str | os.PathLike[str], *inputs: str | os.PathLike[str] | None) -> None:
    """Find out before the work, not after it, that its result would have nowhere to go."""
    target = Path(path).resolve()
    if target.is_dir():
        raise BadInput(f"{path} is a folder; give the name of a file to write")
    if any(other and Path(other).resolve() == target for other in inputs):
        raise BadInput(f"{path} is already in use by this command; write to another file")
    obstacle = obstacle_to_writing(target)
    if obstacle:
        raise BadInput(f"cannot write {path}: {obstacle}")


def obstacle_to_writing(target: Path) -> str | None:
    """Why a file could not be written at this absolute path, if it could not."""
    folder = next(parent for parent in target.parents if parent.exists())
    if folder.is_dir() and os.access(target if target.exists() else folder, os.W_OK):
        return None
    return f"{folder} is not a writable folder"


def quick() -> bool:
    """Whether to use small sizes: true in a quick build, or with ``BENCHBOOK_QUICK=1``.

    Timing then gets shorter by itself, so a study asks only to choose a smaller model.
    """
    return os.environ.get("BENCHBOOK_QUICK", "0") not in ("", "0")


def shortened(budget: float | None, processes: int | None) -> tuple[float | None, int | None]:
    """The budget and the processes to time with. A quick build cuts both down."""
    if not quick():
        return budget, processes
    return min(budget or QUICK_BUDGET_S, QUICK_BUDGET_S), 1
