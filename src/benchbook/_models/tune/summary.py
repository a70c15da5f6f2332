"""Put the outcome of ``tune`` into words: what to ship, what it gains and what it changes."""

from benchbook._core.records import Row
from benchbook._models.tune.record import TrialRecord, TuningRecord
from benchbook._report import units

# Two files within this share of each other are about the same size.
_SAME_SIZE = 0.05


def sentences(record: TuningRecord, trial: TrialRecord, rows: list[Row]) -> list[str]:
    """The summary of a search that chose this trial. ``rows`` are those of its table."""
    row = next(row for row in rows if row["chosen"])
    if row["verdict"] == "faster":
        size = _size(row["size_bytes"], float_bytes=rows[0]["size_bytes"])
        answers = _answers(record, trial, row)
        gains = f"it runs at {_speed(row)}, is {size}, and {answers}"
        advice = f"{_what_to_ship(record, trial.name)}: {gains}."
        caveat = _too_few_samples(record, trial)
    else:
        name = _float_model_name(row, rows)
        advice = f"{_what_to_ship(record, name)}: {_why_float(record, trial, row)}."
        caveat = _nearest_miss(record, rows) if trial.held_out else None
    return [advice, caveat] if caveat else [advice]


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


def _too_few_samples(record: TuningRecord, trial: TrialRecord) -> str | None:
    """A warning, if the interval of a lossy trial's agreement reaches below the goal."""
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


def _float_model_name(row: Row, rows: list[Row]) -> str:
    """The chosen float model, with its row's name if that runs on fewer threads."""
    most_threads = max(other["threads"] or 0 for other in rows)
    if row["threads"] and row["threads"] < most_threads:
        return f"the float model, as {row['candidate']}"
    return "the float model"


def _why_float(record: TuningRecord, trial: TrialRecord, row: Row) -> str:
    if row["verdict"] == "slower":
        return "fewer threads were faster, which may be due to other work"
    if trial.held_out:
        goal = units.percent(record.goal)
        return f"nothing else is surely faster and keeps {goal} of the {record.unit}"
    return "nothing else is surely faster"


def _nearest_miss(record: TuningRecord, rows: list[Row]) -> str | None:
    """The faster trial that came nearest to the goal, which shows what a lower goal would buy."""
    faster = [row for row in rows if row["verdict"] == "faster" and row["agreement"] is not None]
    misses = [row for row in faster if row["agreement"] < record.goal]
    if not misses:
        return None
    nearest = max(misses, key=lambda row: (row["agreement"], row["speedup"]))
    return (
        f"The nearest, {nearest['candidate']}, keeps {units.percent(nearest['agreement'])} at "
        f"{_speed(nearest)}; a lower --agree may admit it."
    )
