"""Put the outcome of ``tune`` into words: what to ship, what it gains and what it changes."""

from benchbook._core.records import Row
from benchbook._models.engines import FLOAT_ENGINE
from benchbook._models.tune.record import TrialRecord, TuningRecord
from benchbook._report import units

# Two files within this share of each other are about the same size.
_SAME_SIZE = 0.05


def headline(record: TuningRecord) -> str:
    """The decision in a few words."""
    return f"{_what_to_ship(record, record.chosen)}."


def sentences(record: TuningRecord, trial: TrialRecord, rows: list[Row]) -> list[str]:
    """The summary of a search that chose this trial. ``rows`` are those of its table."""
    row = next(row for row in rows if row["chosen"])
    said: list[str | None]
    if row["verdict"] == "faster":
        said = [_gains(record, trial, row, float_bytes=rows[0]["size_bytes"])]
        said += [_scores(record, trial), _too_few_to_score(record, trial)]
        said.append(_too_few_to_agree(record, trial))
    else:
        name = (
            "the float model" if trial.name == FLOAT_ENGINE else f"the float model, as {trial.name}"
        )
        said = [f"{_what_to_ship(record, name)}: {_why_float(record, trial, row)}."]
        if trial.batch:
            said.append(f"It runs {_rate(row)}.")
        said += [_float_score(record, trial), _nearest_miss(record, trial, rows)]
    said += [_weak_labels(record), _labels_would_settle(record, row, rows)]
    return [sentence for sentence in said if sentence]


def _gains(record: TuningRecord, trial: TrialRecord, row: Row, float_bytes: int | None) -> str:
    speed = f"{_rate(row)}, or {_speed(row)}" if trial.batch else f"at {_speed(row)}"
    size = _size(row["size_bytes"], float_bytes)
    ship = _what_to_ship(record, trial.name)
    if trial.score and trial.held_out:
        return f"{ship}: it runs {speed}, and is {size}."
    return f"{ship}: it runs {speed}, is {size}, and {_answers(record, trial, row)}."


def _rate(row: Row) -> str:
    return f"{units.number(row['samples_per_s'])} samples a second"


def _what_to_ship(record: TuningRecord, name: str) -> str:
    if not record.files:
        return f"{record.folder} could not be written. The choice was {name}"
    return f"Ship {record.folder} ({name})"


def _speed(row: Row) -> str:
    speed = units.ratio(row["speedup"])
    low = units.ratio(row["speedup_low"])
    high = units.ratio(row["speedup_high"])
    return f"{speed} the float model's speed ({low} to {high})"


def _size(size_bytes: int | None, float_bytes: int | None) -> str:
    """A file's size against the float model's, in words that follow "is"."""
    if not size_bytes or not float_bytes:
        return "about the same size"
    if size_bytes / float_bytes <= 1 - _SAME_SIZE:
        return f"{units.ratio(float_bytes / size_bytes)} smaller ({units.memory(size_bytes)})"
    if size_bytes / float_bytes >= 1 + _SAME_SIZE:
        return f"{units.ratio(size_bytes / float_bytes)} larger ({units.memory(size_bytes)})"
    return "about the same size"


def _answers(record: TuningRecord, trial: TrialRecord, row: Row) -> str:
    """The sentence's last clause: how many answers change, or else what the check showed."""
    if not trial.held_out:
        return str(row["message"] or "gives the same outputs, up to rounding")
    changed, total = trial.answers
    count = f"{changed:,}" if changed else "none"
    return f"changes {count} of {total:,} held-out {record.unit}"


def _scores(record: TuningRecord, trial: TrialRecord) -> str | None:
    """Both scores, their difference, and the answers that became right or wrong."""
    score = trial.score
    if not (record.labels and score and trial.held_out):
        return None
    change, low, high = map(units.change, score.change)
    sentence = (
        f"On {score.cases:,} held-out {record.labels.unit}, its {record.labels.metric} is "
        f"{score.value:.4f} against the float model's {score.float_value:.4f}"
    )
    if score.margin:
        sentence += f", a change of {change} ({low} to {high})"
    if score.fixed is None:
        return f"{sentence}."
    answers = "answer" if score.fixed == 1 else "answers"
    return f"{sentence}. It fixes {score.fixed:,} {answers} and breaks {score.broken:,}."


def _float_score(record: TuningRecord, trial: TrialRecord) -> str | None:
    if not (record.labels and trial.score):
        return None
    cases = f"{trial.score.cases:,} held-out" if trial.held_out else f"{trial.score.cases:,}"
    return f"Its {record.labels.metric} is {trial.score.value:.4f} on {cases} {record.labels.unit}."


def _too_few_to_score(record: TuningRecord, trial: TrialRecord) -> str | None:
    """A warning, if the interval of a lossy trial's change in score reaches below the goal."""
    score = trial.score
    if not (record.labels and score and trial.lossy):
        return None
    allowed_loss = (1 - record.labels.keep) * abs(score.float_value)
    if score.change.low >= -allowed_loss:
        return None
    return (
        f"The held-out {record.labels.unit} are too few to tell whether it truly keeps "
        f"{units.percent(record.labels.keep)} of that score."
    )


def _weak_labels(record: TuningRecord) -> str | None:
    if not (record.labels and record.labels.are_weak):
        return None
    return (
        "On these labels the float model does not surely beat a blind guess, so a lossy file must "
        f"also keep {units.percent(record.goal)} of its {record.unit}. The labels may be too few, "
        "nearly all the same, or not this model's."
    )


def _too_few_to_agree(record: TuningRecord, trial: TrialRecord) -> str | None:
    """A warning, if the interval of a lossy trial's agreement reaches below the goal."""
    if record.labels and not record.labels.needs_agreement:
        return None
    _, lowest_share, _ = trial.agreement
    if not (trial.lossy and trial.held_out and lowest_share < record.goal):
        return None
    doubt = (
        f"The samples are too few to prove {units.percent(record.goal)}, as the true share "
        f"could be {units.percent(lowest_share)}"
    )
    if not record.samples_needed:
        return f"{doubt}, and no number of them would."
    condition = "if none changed" if record.if_none_change else "at this rate"
    return f"{doubt}; about {record.samples_needed:,} samples in all would, {condition}."


def _why_float(record: TuningRecord, trial: TrialRecord, row: Row) -> str:
    if row["verdict"] == "slower":
        return "fewer threads were faster, which may be due to other work"
    if not trial.held_out:
        return "nothing else is surely faster"
    kept = []
    if record.labels:
        kept.append(f"{units.percent(record.labels.keep)} of its {record.labels.metric}")
        if record.labels.has_unscored_outputs:
            kept.append("its other outputs within --tolerance")
    if not record.labels or record.labels.needs_agreement:
        kept.append(f"{units.percent(record.goal)} of the {record.unit}")
    return f"nothing else is surely faster and keeps {' and '.join(kept)}"


def _nearest_miss(record: TuningRecord, chosen: TrialRecord, rows: list[Row]) -> str | None:
    """The faster trial that came nearest to the goal, which shows what a lower goal would buy."""
    if not chosen.held_out:
        return None
    faster = [row for row in rows if row["verdict"] == "faster" and row["agreement"] is not None]
    if record.labels and not record.labels.needs_agreement:
        scored = [row for row in faster if row["score"] is not None and row["float_score"] > 0]
        shares = [(row["score"] / row["float_score"], row) for row in scored]
        goal, option = record.labels.keep, "--keep"
    else:
        shares = [(row["agreement"], row) for row in faster]
        goal, option = record.goal, "--agree"
    misses = [(share, row) for share, row in shares if share < goal]
    if not misses:
        return None
    share, nearest = max(misses, key=lambda miss: (miss[0], miss[1]["speedup"]))
    return (
        f"The nearest, {nearest['candidate']}, keeps {units.percent(share)} at "
        f"{_speed(nearest)}; a lower {option} may admit it."
    )


def _labels_would_settle(record: TuningRecord, chosen: Row, rows: list[Row]) -> str | None:
    """Point to ``--labels``, if a clearly faster trial failed only by changing answers."""
    if record.labels or not record.takes_labels or not chosen["held_out"]:
        return None
    judged = [row for row in rows if row["status"] == "ok" and row["agreement"] is not None]
    misses = [row for row in judged if row["agreement"] < record.goal]
    clearly_faster = [row for row in misses if row["speedup_low"] > chosen["speedup_high"]]
    if not clearly_faster:
        return None
    fastest = max(clearly_faster, key=lambda row: row["speedup"])
    return (
        f"{fastest['candidate']} runs at {units.ratio(fastest['speedup'])}, and fails only on "
        "agreement. A changed answer need not be a wrong one, so true labels would settle it: "
        "name them with --labels."
    )
