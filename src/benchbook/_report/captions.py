"""The sentences under a result's table, which say how, when and where it was measured."""

from benchbook._core import stats
from benchbook._core.machine import Machine
from benchbook._core.records import CandidateRecord, ComparisonRecord
from benchbook._report import units


def method(comparisons: list[ComparisonRecord]) -> list[str]:
    """The sentences on how the comparisons were timed. There are none if nothing was timed."""
    timed = [candidate for comparison in comparisons for candidate in comparison.timed]
    if not timed:
        return []
    rounds = _range_of([candidate.round_count for candidate in timed])
    sentences = [f"Medians of {rounds} paired rounds, with 95% intervals."]
    sentences += _stopping_rule(comparisons)
    sentences += _processes(timed)
    return sentences


def origin(measured_at: str, machine: Machine) -> str:
    return f"Measured {units.moment(measured_at)} on {machine}."


def _stopping_rule(comparisons: list[ComparisonRecord]) -> list[str]:
    """The rule of the comparisons that had no budget, if there are any."""
    caps = [comparison.cap_s for comparison in comparisons if comparison.cap_s]
    if not caps:
        return []
    same_within = max(comparison.same_within for comparison in comparisons)
    goal = "the choice is made" if same_within > stats.BAND else "the verdicts are settled"
    return [
        f"Timing stops when {goal}, or at a cap of {max(caps):g} s.",
        f'The verdict "same" means within {same_within:.0%}.',
    ]


def _processes(timed: list[CandidateRecord]) -> list[str]:
    isolated = [candidate for candidate in timed if candidate.isolated]
    if not isolated:
        return []
    process_counts = [len(candidate.samples) for candidate in isolated]
    thread_counts = [candidate.threads for candidate in timed if candidate.threads]
    processes = _range_of(process_counts)
    threads = _range_of(thread_counts) if thread_counts else "not known"
    sentences = [f"Processes for each isolated candidate: {processes}; threads: {threads}."]
    if min(process_counts) == 1:
        sentences.append("With one process, an interval leaves out the spread between processes.")
    return sentences


def _range_of(counts: list[int]) -> str:
    if min(counts) == max(counts):
        return f"{counts[0]:,}"
    return f"{min(counts):,} to {max(counts):,}"
