"""Turn a finished search into the record that ``tune`` returns and saves."""

from collections.abc import Iterator
from dataclasses import replace

from benchbook._core.records import ComparisonRecord
from benchbook._core.stats import RISK
from benchbook._models.inputs.mix import describe_mix
from benchbook._models.inputs.processor import Samples
from benchbook._models.quality.tally import Tally, samples_to_prove
from benchbook._models.tune.record import Change, TrialRecord, TuningRecord
from benchbook._models.tune.search import Search
from benchbook._models.tune.trials import Trial

_MOST_CHANGES = 100
_EXCERPT_CHARACTERS = 120


def tuning_record(
    search: Search, final: ComparisonRecord, chosen: Trial, folder: str, files: list[str]
) -> TuningRecord:
    finalists = [candidate.name for candidate in final.candidates]
    baseline_first = sorted(search.trials, key=lambda trial: trial.name != finalists[0])
    trials = [_trial_record(search, trial, trial.name in finalists) for trial in baseline_first]
    record = TuningRecord(
        final=replace(final, notes=[*_notes(search, chosen), *search.notes, *final.notes]),
        trials=trials,
        chosen=chosen.name,
        folder=folder,
        files=files,
        goal=search.goal,
        unit=search.task.unit,
        harm=search.layer_sensitivity,
    )

    tally = chosen.tally
    assert tally
    is_unproven = search.held_out and chosen.lossy and tally.interval(search.risk).low < search.goal
    proof = samples_to_prove(tally, search.goal, search.risk) if is_unproven else None
    if not proof:
        return record
    held_out_needed, if_none_change = proof
    return replace(record, samples_needed=2 * held_out_needed, if_none_change=if_none_change)


def without_samples(record: TuningRecord, samples: Samples) -> TuningRecord:
    """The record for the folder that is shipped: no sample's text, and no picture's name."""
    trials = []
    for trial in record.trials:
        changes = [] if samples.kind == "image" else trial.changes
        trials.append(replace(trial, changes=[replace(change, text="") for change in changes]))
    return replace(record, trials=trials)


def _notes(search: Search, chosen: Trial) -> Iterator[str]:
    runner = search.runner
    model = runner.model
    assert chosen.file
    yield from model.notes
    yield from chosen.file.notes
    if len(runner.timed_samples) > 1:
        yield f"Of the samples, a time is {describe_mix(model.shapes, runner.timed_samples)}"
    yield f"{search.task.description} The reference is {model.reference.whose}."
    if search.held_out:
        yield (
            f"The search used {len(runner.search_samples):,} samples. A row that says held out "
            f"has its agreement from the other {len(search.held_out):,}."
        )
    elif search.exact_only:
        yield f"{search.exact_only[0].upper()}{search.exact_only[1:]}."


def _trial_record(search: Search, trial: Trial, is_finalist: bool) -> TrialRecord:
    record = TrialRecord(
        trial.name,
        heat=None if is_finalist else trial.screening,
        lossy=trial.lossy,
        spared=list(trial.float_layers),
        dropped=trial.dropped,
    )
    tally = trial.tally
    if not tally:
        return record

    samples = search.runner.model.reference.samples
    changes = list(_changes(tally, samples, trial.held_out))
    if trial.held_out:
        in_search = search.tally(trial, search.runner.search_samples)
        changes += _changes(in_search, samples, held_out=False)
    return replace(
        record,
        agreement=list(tally.interval(search.risk if trial.held_out else RISK)),
        answers=list(tally.answers()),
        samples=len(tally.counts),
        held_out=trial.held_out,
        changes=changes[:_MOST_CHANGES],
        changed_samples=len(changes),
    )


def _changes(tally: Tally, samples: Samples, held_out: bool) -> Iterator[Change]:
    for number, count in tally.counts.items():
        if not count.change:
            continue
        text = " | ".join(samples.items[number]) if samples.kind == "text" else ""
        if len(text) > _EXCERPT_CHARACTERS:
            text = f"{text[:_EXCERPT_CHARACTERS]}…"
        yield Change(samples.places[number], text, count.change, held_out)
