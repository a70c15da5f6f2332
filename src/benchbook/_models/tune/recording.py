"""Turn a finished search into the record that ``tune`` returns and saves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchbook._core.files import Signed
from benchbook._core.records import ComparisonRecord, MethodNote
from benchbook._core.stats import RISK
from benchbook._models.inputs.mix import describe_mix
from benchbook._models.inputs.processor import Samples
from benchbook._models.quality.tally import samples_to_prove
from benchbook._models.tune.goal import Goal
from benchbook._models.tune.record import (
    Change,
    LabelsRecord,
    ScoreRecord,
    TrialRecord,
    TuningRecord,
)
from benchbook._models.tune.search import Search
from benchbook._models.tune.trials import Trial

_MOST_CHANGES = 100
_EXCERPT_CHARACTERS = 120


def tuning_record(
    search: Search, final: ComparisonRecord, chosen: Trial, folder: str, files: list[str]
) -> TuningRecord:
    goal = search.goal
    finalists = [candidate.name for candidate in final.candidates]
    baseline_first = sorted(search.trials, key=lambda trial: trial.name != finalists[0])
    trials = [_trial_record(search, trial, trial.name in finalists) for trial in baseline_first]
    record = TuningRecord(
        final=replace(final, notes=[*_notes(search, chosen), *search.notes, *final.notes]),
        trials=trials,
        chosen=chosen.name,
        folder=folder,
        files=files,
        goal=goal.agree,
        unit=goal.task.unit,
        harm=search.layer_sensitivity,
        labels=_labels_record(goal),
        takes_labels=goal.answer is not None,
    )

    if not (search.held_out and chosen.lossy):
        return record
    tally = goal.task.tally(chosen.outputs, sorted(chosen.judged_on))
    is_unproven = tally.interval(search.risk).low < goal.agree
    proof = samples_to_prove(tally, goal.agree, search.risk) if is_unproven else None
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
    if search.batch_sizes:
        yield _on_batches(search)
    elif len(runner.timed_samples) > 1:
        yield MethodNote(describe_mix(model.shapes, runner.timed_samples))
    goal = search.goal
    if goal.scorer:
        yield MethodNote(f"The score is {goal.scorer.metric.description}.")
        if goal.must_stay and not goal.needs_agreement:
            yield goal.must_stay.description
    yield goal.task.description
    yield MethodNote(f"The reference outputs are {model.reference.whose}.")
    if search.held_out:
        yield MethodNote(
            f"The search used {len(runner.search_samples):,} samples. A row that says held out "
            f"has its {'score' if goal.scorer else 'agreement'} from the other "
            f"{len(search.held_out):,}."
        )
    elif search.exact_only:
        yield f"{search.exact_only[0].upper()}{search.exact_only[1:]}."


def _on_batches(search: Search) -> str:
    if search.batch_sizes == [1]:
        return (
            "The samples run one at a time. Batches need enough samples of one shape, or texts "
            "that can be padded, and a model whose rows do not affect each other."
        )
    return MethodNote(
        "The samples are sorted by size and cut into batches, as predict does. A rate is that of "
        "typical batches that are full, without the tokenizer or image processor."
    )


def _labels_record(goal: Goal) -> LabelsRecord | None:
    if not goal.scorer:
        return None
    metric = goal.scorer.metric
    has_unscored_outputs = bool(goal.must_stay) and not goal.needs_agreement
    return LabelsRecord(
        metric.name,
        metric.unit,
        goal.keep,
        goal.needs_agreement,
        goal.has_weak_labels,
        has_unscored_outputs,
    )


def _trial_record(search: Search, trial: Trial, is_finalist: bool) -> TrialRecord:
    record = TrialRecord(
        trial.name,
        heat=None if is_finalist else trial.screening,
        lossy=trial.lossy,
        spared=list(trial.float_layers),
        dropped=trial.dropped,
        batch=trial.batch,
    )
    if not trial.judged_on:
        return record

    goal = search.goal
    risk = search.risk if trial.held_out else RISK
    tally = goal.task.tally(trial.outputs, sorted(trial.judged_on))
    changes = list(_changes(goal, trial, trial.judged_on, trial.held_out))
    search_samples = search.runner.search_samples
    if trial.held_out and trial.lossy:
        changes += _changes(goal, trial, search_samples, held_out=False)
    # The few samples of a screening run would give a score that means nothing.
    saw_a_whole_half = trial.held_out or len(trial.judged_on) == len(search_samples)
    return replace(
        record,
        agreement=list(tally.interval(risk)),
        answers=list(tally.answers()),
        samples=len(tally.counts),
        held_out=trial.held_out,
        changes=changes[:_MOST_CHANGES],
        changed_samples=len(changes),
        score=_score_record(goal, trial, risk) if saw_a_whole_half else None,
    )


def _score_record(goal: Goal, trial: Trial, risk: float) -> ScoreRecord | None:
    scores = goal.scores(trial.outputs, trial.judged_on)
    if not scores:
        return None
    fixed, broken = scores.fixed_and_broken() or (None, None)
    return ScoreRecord(
        Signed(scores.score),
        Signed(scores.reference_score),
        margin=scores.margin(risk, trial.lossy),
        cases=len(scores.cases),
        fixed=fixed,
        broken=broken,
    )


def _changes(goal: Goal, trial: Trial, numbers: Sequence[int], held_out: bool) -> Iterator[Change]:
    samples = goal.task.reference.samples
    tally = goal.task.tally(trial.outputs, sorted(numbers))
    scores = goal.scores(trial.outputs, numbers)
    effects = scores.effects() if scores else {}
    for number, count in tally.counts.items():
        if not count.change:
            continue
        text = " | ".join(samples.items[number]) if samples.kind == "text" else ""
        if len(text) > _EXCERPT_CHARACTERS:
            text = f"{text[:_EXCERPT_CHARACTERS]}…"
        yield Change(samples.places[number], text, count.change, held_out, effects.get(number, ""))
