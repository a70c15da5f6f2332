"""``compare``: the public way to check and time candidates against a baseline."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from benchbook._core import distance
from benchbook._core.arguments import require_amount, require_count, require_seconds, shortened
from benchbook._core.check import check as check_values
from benchbook._core.errors import STATUSES, ResultWarning
from benchbook._core.snapshot import snapshot
from benchbook._core.threads import default_threads
from benchbook._measure.candidates import Isolated
from benchbook._measure.entry import NO_REFERENCE, Entry
from benchbook._measure.lazy import collected
from benchbook._measure.referee import Referee
from benchbook._measure.rounds import Contest
from benchbook._report.results import Comparison

_ALONE_S = 2.0


def compare(
    candidates: Mapping[str, Callable[[], object] | Isolated],
    budget: float | None = None,
    *,
    reference: Any = None,
    tolerance: float | Mapping[str, float] | None = None,
    check: Callable[[Any, Any], float] | None = None,
    expect: Mapping[str, str] | None = None,
    threads: int | None = None,
    processes: int | None = None,
    timeout: float | None = 600,
) -> Comparison:
    """Check that the candidates agree, then time them in paired rounds.

    A candidate that fails becomes a row and a :class:`ResultWarning`. A baseline that
    fails raises :class:`BaselineError`, or :class:`Unavailable`.

    :param candidates: Zero-argument callables or :class:`Isolated` ones, by name. The first
        is the baseline.
    :param budget: Seconds of timing, shared by all. Slow calls overrun it, because an
        interval needs six rounds. By default, timing goes on until every verdict is settled,
        for 30 s a candidate, or 90 s where a difference is likely, and at most 3 minutes.
    :param reference: The right output, if the baseline's is not to be trusted as that.
    :param tolerance: The relative error allowed, for all or by name. The default suits the
        output's dtype.
    :param check: A distance of your own, ``check(got, expected)``, in place of the relative
        error. It gets tensors as NumPy arrays, and may not exceed ``tolerance``, or else 0.
    :param expect: Statuses that the study means to show, by name, such as ``"mismatch"``.
        The warning then comes if the status is any other.
    :param threads: Threads for each isolated candidate. The default is one for each CPU
        that this process may use.
    :param processes: Fresh processes for each isolated candidate. The default is as many as
        the verdicts need or, with a budget, up to eight that start quickly enough.
    :param timeout: Seconds that an isolated candidate may take to build, or for one turn.
    """
    _require_candidates(candidates)
    for name, seconds in (("budget", budget), ("timeout", timeout)):
        if seconds is not None:
            require_seconds(name, seconds)
    if check is not None and not callable(check):
        raise TypeError("check must be a function of (got, expected) that returns their distance")
    for name, count in (("threads", threads), ("processes", processes)):
        if count is not None:
            require_count(name, count)
    if threads is not None and not all(isinstance(c, Isolated) for c in candidates.values()):
        raise ValueError("threads applies to processes of their own: make every candidate Isolated")
    budget, processes = shortened(budget, processes)
    tolerances = _tolerances(tolerance, candidates)
    expect = dict(expect or {})
    _require_known("expect", expect, candidates)
    if wrong := [status for status in expect.values() if status not in STATUSES]:
        raise ValueError(f"expect has the status {wrong[0]!r}; choose from {', '.join(STATUSES)}")

    entries: list[Entry] = []
    for name, candidate in candidates.items():
        judge = partial(check_values, tolerance=tolerances.get(name))
        if check:
            allowed, first = tolerances.get(name, 0.0), not entries
            judge = partial(distance.judge, distance=check, tolerance=allowed, baseline=first)
        entries.append(Entry(name, candidate, judge))
    copy = distance.frozen if check else snapshot
    right = NO_REFERENCE if reference is None else copy(collected(reference), "reference")
    contest = Contest(
        Referee(entries, right, copy=copy),
        float(budget or _ALONE_S),
        int(threads or default_threads()),
        timeout,
        settle=budget is None,
    )
    contest.run(processes)
    result = contest.record(expect)
    for entry, record in zip(entries, result.candidates, strict=True):
        if surprise := record.surprise():
            warning = ResultWarning(surprise)
            if entry.failure and entry.failure.trace:
                warning.add_note(entry.failure.trace)
            warnings.warn(warning, stacklevel=2)
    return Comparison(result)


def _require_candidates(candidates: object) -> None:
    if not isinstance(candidates, Mapping):
        raise TypeError("candidates must be a dict of names to functions, the baseline first")
    if not candidates:
        raise ValueError("there are no candidates to compare")
    for name, candidate in candidates.items():
        if not isinstance(name, str):
            raise TypeError(f"a candidate's name must be a string, not {name!r}")
        if not callable(candidate) and not isinstance(candidate, Isolated):
            raise TypeError(
                f"candidate {name!r} is a {type(candidate).__name__}; "
                "pass a callable that takes no arguments, not its result"
            )


def _tolerances(tolerance: Any, candidates: Mapping[str, object]) -> dict[str, float]:
    if tolerance is None:
        return {}
    given = (
        dict(tolerance) if isinstance(tolerance, Mapping) else dict.fromkeys(candidates, tolerance)
    )
    _require_known("tolerance", given, candidates)
    for value in given.values():
        require_amount("tolerance", value)
    return {name: float(value) for name, value in given.items()}


def _require_known(argument: str, names: Mapping[str, object], known: Mapping[str, object]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{argument} names {unknown[0]!r}, which is not one of {list(known)}")
