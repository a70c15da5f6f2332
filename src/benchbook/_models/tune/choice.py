"""Rank the finalists, given their times in the final."""

from collections.abc import Sequence
from dataclasses import replace

from benchbook._core.records import ComparisonRecord
from benchbook._models.tune.trials import Trial


def with_best_float_first(final: ComparisonRecord, float_count: int) -> ComparisonRecord:
    """Make the baseline the fastest of the first rows: the float model in each of its settings."""
    speedups = [row["speedup"] or 0 for row in final.rows()[:float_count]]
    candidates = list(final.candidates)
    best = candidates.pop(speedups.index(max(speedups)))
    return replace(final, candidates=[best, *candidates])


def ranking(
    final: ComparisonRecord, floats: Sequence[Trial], finalists: Sequence[Trial]
) -> list[Trial]:
    """The trials that surely beat the float model, the best first, and then that model.

    The first of the ``floats`` is the float model on all the threads.
    """
    rows = {row["candidate"]: row for row in final.rows()}

    def credited_speedup(trial: Trial) -> float:
        """An exact trial counts by the top of its interval, so that it wins a tie."""
        return float(rows[trial.name]["speedup" if trial.lossy else "speedup_high"])

    faster = [trial for trial in finalists if rows[trial.name]["verdict"] == "faster"]
    faster.sort(key=credited_speedup, reverse=True)
    on_all_threads = floats[0]
    if rows[on_all_threads.name]["verdict"] == "slower":
        to_beat = rows[on_all_threads.name]["speedup_high"]
        timed = [trial for trial in floats if rows[trial.name]["status"] == "ok"]
        better = [trial for trial in timed if rows[trial.name]["speedup_low"] > to_beat]
        faster += sorted(better, key=lambda trial: -rows[trial.name]["speedup"])
    if final.busy:
        # Other work favours fewer threads, and may be gone when the model is served.
        for trial in faster:
            if trial.threads != on_all_threads.threads:
                trial.dropped = "its thread count was not chosen, as the machine was busy"
    eligible = [trial for trial in faster if not trial.dropped]
    return [*eligible, on_all_threads]
