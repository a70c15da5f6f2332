"""A candidate while it is being checked and timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchbook._core.errors import Failure
from benchbook._core.records import CandidateRecord
from benchbook._measure.runners import Isolated, IsolatedRunner, LocalRunner

#: None cannot stand for this, since it may be the right output.
NO_REFERENCE: Any = object()

#: Takes an output and its reference, and returns the error or raises a mismatch. It returns None
#: where agreeing with the reference proves nothing.
OutputCheck = Callable[[Any, Any], float | None]


@dataclass(eq=False)
class Candidate:
    """What to call and how to check it, and then what has been measured so far."""

    name: str
    #: A candidate that has failed from the start has neither.
    work: Callable[[], object] | Isolated | None = None
    check: OutputCheck | None = None
    #: The threads that it is given.
    threads: int = 1
    #: The interpreter to run in, if not this one.
    python: str | None = None
    #: What it is checked against, if not the comparison's common reference.
    reference: Any = NO_REFERENCE
    #: Whether it may be built while others are. A user's build may write files, so it may not.
    builds_concurrently: bool = False
    #: The count of different calls in one pass over its work.
    mix: int = 1
    #: The count of a model's samples in each call.
    batch: int = 1
    #: The status that its study means to show.
    expected: str = "ok"
    #: In a comparison of interpreters, the name of the same work in the first one.
    counterpart: str | None = None
    #: What its check leaves unproven.
    message: str | None = None
    size_bytes: int | None = None

    # The rest is filled in as it runs.

    runner: LocalRunner | IsolatedRunner = field(init=False)
    failure: Failure | None = None
    first_call_s: float | None = None
    #: The quickest call of its warm-ups.
    call_s: float = math.inf
    error: float | None = None
    placement: str | None = None
    operators: dict[str, float] = field(default_factory=dict)
    #: The calls in each sample.
    loops: int = 1
    threads_used: int | None = None
    peak_memory_bytes: int | None = None
    #: Seconds per call, by process, then round, then sample.
    samples: list[list[list[float]]] = field(default_factory=list)
    #: Each round's median, by process.
    rounds: list[list[float]] = field(default_factory=list)
    #: The types in its output that a call must read, to have done its work.
    lazy_types: list[str] = field(default_factory=list)

    @property
    def isolated(self) -> bool:
        return isinstance(self.work, Isolated)

    def record(self) -> CandidateRecord:
        """What a result keeps of it."""
        if self.failure:
            return self._failed_record(self.failure)
        return CandidateRecord(
            self.name,
            "ok",
            self.message,
            expected=self.expected,
            first_call_s=self.first_call_s,
            error=self.error,
            loops=self.loops,
            samples=self.samples,
            isolated=self.isolated,
            threads=self.threads_used,
            peak_memory_bytes=self.peak_memory_bytes,
            size_bytes=self.size_bytes,
            placement=self.placement,
            operators=self.operators,
            counterpart=self.counterpart,
            mix=self.mix,
            batch=self.batch,
        )

    def _failed_record(self, failure: Failure) -> CandidateRecord:
        known: dict[str, Any] = {"placement": self.placement, "counterpart": self.counterpart}
        if failure.status == "simulated":
            known["error"] = self.error
        if failure.status != "unavailable":
            known["size_bytes"] = self.size_bytes
        known.update(failure.known)
        return CandidateRecord(self.name, failure.status, failure.message, self.expected, **known)
