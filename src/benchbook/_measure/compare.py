"""``compare``: the public way to check and time candidates against a baseline."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from benchbook._core.arguments import require_amount, require_count, require_seconds, shortened
from benchbook._core.errors import STATUSES, ResultWarning
from benchbook._core.threads import default_threads
from benchbook._measure.candidate import NO_REFERENCE, Candidate, OutputCheck
from benchbook._measure.check import distance
from benchbook._measure.check.lazy import with_dask_computed
from benchbook._measure.check.snapshot import snapshot
from benchbook._measure.check.values import check as check_values
from benchbook._measure.checker import OutputChecker
from benchbook._measure.rounds import measure
from benchbook._measure.runners import Isolated
from benchbook._measure.timing import Timing
from benchbook._report.results import Comparison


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
    _require_options(budget, timeout, check, threads, processes)
    all_isolated = all(isinstance(work, Isolated) for work in candidates.values())
    if threads is not None and not all_isolated:
        raise ValueError("threads applies to processes of their own: make every candidate Isolated")
    tolerances = _tolerances(tolerance, candidates)
    statuses = _expected_statuses(expect, candidates)

    compared: list[Candidate] = []
    for name, work in candidates.items():
        output_check = _output_check(check, tolerances.get(name), is_baseline=not compared)
        candidate = Candidate(
            name,
            work,
            output_check,
            threads=int(threads or default_threads()),
            expected=statuses.get(name, "ok"),
        )
        compared.append(candidate)

    copy = distance.pickled_output if check else snapshot
    right_output = (
        NO_REFERENCE if reference is None else copy(with_dask_computed(reference), "reference")
    )
    budget, processes = shortened(budget, processes)
    checker = OutputChecker(compared, right_output, copy=copy)
    record = measure(checker, Timing(budget, timeout, processes))
    _warn_of_surprises(compared)
    return Comparison(record)


def _output_check(
    own_distance: Callable[[Any, Any], float] | None, tolerance: float | None, is_baseline: bool
) -> OutputCheck:
    if own_distance is None:
        return partial(check_values, tolerance=tolerance)
    return partial(
        distance.check, distance=own_distance, tolerance=tolerance or 0.0, is_baseline=is_baseline
    )


def _warn_of_surprises(candidates: list[Candidate]) -> None:
    for candidate in candidates:
        surprise = candidate.record().surprise()
        if not surprise:
            continue
        warning = ResultWarning(surprise)
        if candidate.failure and candidate.failure.trace:
            warning.add_note(candidate.failure.trace)
        warnings.warn(warning, stacklevel=3)


def _require_options(
    budget: object, timeout: object, check: object, threads: object, processes: object
) -> None:
    if budget is not None:
        require_seconds("budget", budget)
    if timeout is not None:
        require_seconds("timeout", timeout)
    if check is not None and not callable(check):
        raise TypeError("check must be a function of (got, expected) that returns their distance")
    if threads is not None:
        require_count("threads", threads)
    if processes is not None:
        require_count("processes", processes)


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
    """The tolerance of each candidate that was given one."""
    if tolerance is None:
        return {}
    by_name = tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(candidates, tolerance)
    _require_known("tolerance", by_name, candidates)
    for value in by_name.values():
        require_amount("tolerance", value)
    return {name: float(value) for name, value in by_name.items()}


def _expected_statuses(
    expect: Mapping[str, str] | None, candidates: Mapping[str, object]
) -> dict[str, str]:
    statuses = dict(expect or {})
    _require_known("expect", statuses, candidates)
    for status in statuses.values():
        if status not in STATUSES:
            raise ValueError(f"expect has the status {status!r}; choose from {', '.join(STATUSES)}")
    return statuses


def _require_known(argument: str, names: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{argument} names {name!r}, which is not one of {list(known)}")
