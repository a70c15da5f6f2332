"""Check the arguments of a measurement before it starts, and shorten them for a quick build."""

import math
import numbers
import os
from pathlib import Path

from benchbook._core.errors import BadInput

QUICK_BUDGET_S = 0.3


def require_seconds(name: str, value: object) -> None:
    """Refuse a duration that is not a positive, finite number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise BadInput(f"{name} must be a positive, finite number of seconds, not {value!r}")


def require_count(name: str, value: object) -> None:
    """Refuse a count that is not a whole number, 1 or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise BadInput(f"{name} must be a whole number, 1 or more, not {value!r}")


def require_amount(name: str, value: object) -> None:
    """Refuse an amount that is not a finite number, 0 or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise BadInput(f"{name} must be a finite number, 0 or more, not {value!r}")


def require_writable(path: str | os.PathLike[str], *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse an output file that cannot be written, or that is one of the command's ``inputs``.

    The user then finds out before the work, and not after it.
    """
    target = Path(path).resolve()
    if target.is_dir():
        raise BadInput(f"{path} is a folder; give the name of a file to write")
    paths_in_use = [Path(other).resolve() for other in inputs if other]
    if target in paths_in_use:
        raise BadInput(f"{path} is already in use by this command; write to another file")
    obstacle = obstacle_to_writing(target)
    if obstacle:
        raise BadInput(f"cannot write {path}: {obstacle}")


def obstacle_to_writing(target: Path) -> str | None:
    """Why a file could not be written at this absolute path, if it could not."""
    nearest_parent = next(parent for parent in target.parents if parent.exists())
    path_to_change = target if target.exists() else nearest_parent
    if nearest_parent.is_dir() and os.access(path_to_change, os.W_OK):
        return None
    return f"{nearest_parent} is not a writable folder"


def quick() -> bool:
    """Whether to use small sizes: true in a quick build, or with ``BENCHBOOK_QUICK=1``.

    Timing then gets shorter by itself, so a study asks only to choose a smaller model.
    """
    return os.environ.get("BENCHBOOK_QUICK", "0") not in ("", "0")


def shortened(budget: float | None, processes: int | None) -> tuple[float | None, int | None]:
    """The budget and the processes to time with. A quick build cuts both down."""
    if not quick():
        return budget, processes
    if not budget or budget > QUICK_BUDGET_S:
        budget = QUICK_BUDGET_S
    return budget, 1
