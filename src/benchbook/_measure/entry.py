"""A candidate while it is being checked and timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from benchbook._core.errors import Failure
from benchbook._core.records import CandidateRecord
from benchbook._measure.candidates import Isolated, IsolatedRunner, LocalRunner
from benchbook._measure.head_start import HeadStart

NO_REFERENCE: Any = object()


@dataclass(eq=False)
class Entry:
    """A candidate, and what is known so far. Its record takes the fields that they share."""

    name: str
    candidate: Callable[[], object] | Isolated
    #: Returns an output's error against the reference, if it has one, or raises a mismatch.
    judge: Callable[[Any, Any], float | None]
    python: str | None = None
    #: What it is checked against, if not the contest's reference.
    reference: Any = NO_REFERENCE
    head_start: HeadStart | None = None
    counterpart: str | None = None
    #: What its check leaves unproven.
    message: str | None = None
    size_bytes: int | None = None
    runner: LocalRunner | IsolatedRunner = field(init=False)
    folder: str = ""
    failure: Failure | None = None
    first_call_s: float | None = None
    call_s: float = math.inf
    error: float | None = None
    placement: str | None = None
    operators: dict[str, float] = field(default_factory=dict)
    loops: int = 1
    mix: int = 1
    #: Its own count of threads, if not the contest's, and the count that it then ran on.
    given: int | None = None
    threads: int | None = None
    peak_memory_bytes: int | None = None
    samples: list[list[list[float]]] = field(default_factory=list)
    #: The median of each of those turns.
    rounds: list[list[float]] = field(default_factory=list)
    #: The types in its output that a call must read, to have done its work.
    lazy: list[str] = field(default_factory=list)

    @property
    def isolated(self) -> bool:
        return isinstance(self.candidate, Isolated)

    def record(self) -> CandidateRecord:
        if not (failure := self.failure):
            shared = (f.name for f in fields(CandidateRecord) if hasattr(self, f.name))
            return CandidateRecord(status="ok", **{name: getattr(self, name) for name in shared})
        known: dict[str, Any] = {"placement": self.placement, "counterpart": self.counterpart}
        known["error"] = self.error if failure.status == "simulated" else None
        known["size_bytes"] = None if failure.status == "unavailable" else self.size_bytes
        return CandidateRecord(self.name, failure.status, failure.message, **known | failure.known)
