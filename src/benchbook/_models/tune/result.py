"""The result of ``tune``: what to ship, and all that was tried."""

from __future__ import annotations

import html
import itertools
from typing import TYPE_CHECKING

from benchbook._core import stats
from benchbook._core.records import CandidateRecord, ComparisonRecord, Row, throughput
from benchbook._models.tune.record import ScoreRecord, TrialRecord, TuningRecord
from benchbook._models.tune.summary import headline, sentences
from benchbook._report import units
from benchbook._report.result import _Result
from benchbook._report.results import Comparison

if TYPE_CHECKING:
    import pandas as pd

# Of the layers in float and of the samples that change, a rendering lists this many.
_MOST_LISTED = 10
_FLOAT_MODEL = (
    "The float model is yours in float32, on ONNX Runtime, which is the engine ort. Held-out "
    "samples are those that the search did not use to rank anything."
)
_TIME_COLUMNS = ("median_s", "median_low_s", "median_high_s")
_SPEEDUP_COLUMNS = ("speedup", "speedup_low", "speedup_high")
_AGREEMENT_COLUMNS = ("agreement", "agreement_low", "agreement_high")
_SCORE_COLUMNS = (
    "score",
    "float_score",
    "score_change",
    "score_change_low",
    "score_change_high",
    "fixed",
    "broken",
)
_SHOWN_COLUMNS = (
    "candidate",
    "status",
    "median_s",
    "samples_per_s",
    "speedup",
    "score",
    "score_change",
    "agreement",
    "samples",
    "size_bytes",
    "message",
    "speedup_low",
    "speedup_high",
    "agreement_low",
    "agreement_high",
    "score_change_low",
    "score_change_high",
)


class Tuning(_Result):
    """What :func:`tune` returns. Its table has a row for each configuration that was tried."""

    _record: TuningRecord
    _kind = "tuning"

    @property
    def changes(self) -> pd.DataFrame:
        """The first hundred samples whose answers the chosen configuration changes."""
        return changes_of(self._chosen)

    def summary(self) -> str:
        """What to ship, how much faster and smaller it is, and what becomes of its answers."""
        advice = sentences(self._record, self._chosen, self._rows())
        return " ".join([*advice, *self._busy()])

    @property
    def _chosen(self) -> TrialRecord:
        return next(trial for trial in self._record.trials if trial.name == self._record.chosen)

    def _screened_out(self) -> list[CandidateRecord]:
        """The outcome in its screening run of each trial that did not reach the final."""
        return [trial.heat.candidates[-1] for trial in self._record.trials if trial.heat]

    def _failures(self) -> list[str]:
        """A warning for each trial that failed, in the final or in its screening run."""
        candidates = [*self._record.final.candidates, *self._screened_out()]
        surprises = [candidate.surprise() for candidate in candidates]
        return [surprise for surprise in surprises if surprise]

    def _rows(self) -> list[Row]:
        final_rows = {row["candidate"]: row for row in self._record.final.rows()}
        return [self._row(trial, final_rows) for trial in self._record.trials]

    def _row(self, trial: TrialRecord, final_rows: dict[str, Row]) -> Row:
        if trial.heat:
            row = _screening_row(trial.heat, final_rows)
        else:
            row = final_rows[trial.name]
        # A trial that failed has no agreement, and gets None in those columns.
        row.update(itertools.zip_longest(_AGREEMENT_COLUMNS, trial.agreement))
        row |= _score_columns(trial.score)
        row |= throughput(row, trial.batch or 1)
        row["samples"] = trial.samples or None
        row["held_out"] = trial.held_out
        row["finalist"] = not trial.heat
        row["chosen"] = trial.name == self._record.chosen
        row["spared"] = list(trial.spared)

        messages = []
        if trial.dropped:
            messages.append(f"dropped: {trial.dropped}")
        if row["message"]:
            messages.append(row["message"])
        row["message"] = "; ".join(messages) or None
        return row

    def _columns(self) -> list[str]:
        return list(self._rows()[0])

    def _comparisons(self) -> list[ComparisonRecord]:
        return [self._record.final]

    def _shown(self) -> pd.DataFrame:
        table = self._shared()
        table["candidate"] += self.table["chosen"].map({True: " (chosen)", False: ""})
        return table

    def _shared(self) -> pd.DataFrame:
        table = self.table.sort_values(["finalist", "speedup"], ascending=False, kind="stable")
        counts = zip(table["samples"], table["held_out"], strict=True)
        table["samples"] = [_samples_cell(count, held_out) for count, held_out in counts]
        # Scores on different samples cannot be compared, though their changes can.
        if table["held_out"].any():
            table["score"] = table["score"].where(table["held_out"])
        hidden = ["median_s" if self._chosen.batch else "samples_per_s"]
        if self._record.labels:
            hidden += _AGREEMENT_COLUMNS[1:]
        if (table["status"] == "ok").all():
            hidden.append("status")
        if not table["held_out"].any():  # A few stock samples would say nothing.
            hidden += [*_AGREEMENT_COLUMNS, "samples"]
        return table[[name for name in _SHOWN_COLUMNS if name not in hidden]]

    def _notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._record.final.notes))
        float_layers = self._chosen.spared
        if not float_layers:
            return notes
        listed = ", ".join(float_layers[:_MOST_LISTED])
        if len(float_layers) > _MOST_LISTED:
            listed += f" and {len(float_layers) - _MOST_LISTED} more"
        explanation = "Each is one matrix multiplication, convolution or table of embeddings."
        return [f"Left in float: {listed}. {explanation}", *notes]

    def _caption(self) -> str:
        caption = Comparison(self._record.final)._caption()
        if any(candidate.status == "ok" for candidate in self._screened_out()):
            return (
                "A dropped row has its time from a screening run of about a second, against the "
                f"float model. The others were timed together at the end. {caption}"
            )
        return caption

    def _terms(self, shown: pd.DataFrame) -> list[str]:
        return [_FLOAT_MODEL, *super()._terms(shown)]

    def _as_text(self, verbose: bool = True) -> str:
        table = super()._as_text(verbose)
        if self._chosen.changes and self._chosen.held_out:
            return f"{table}\n\n{self._changes_as_text()}"
        return table

    def _for_the_terminal(self, verbose: bool) -> str:
        return self._framed(headline(self._record), [self.summary()], verbose)

    def __repr__(self) -> str:
        return self._for_the_terminal(verbose=True)

    def _changes_as_text(self) -> str:
        from benchbook._report.tables import as_text

        title = "Samples that change"
        if self._chosen.changed_samples > _MOST_LISTED:
            title += f", the first {_MOST_LISTED} of {self._chosen.changed_samples:,}"
        return f"{title}:\n{as_text(self.changes.head(_MOST_LISTED))}"

    def _repr_html_(self) -> str:
        return f'<p class="bb-finding">{html.escape(self.summary())}</p>{super()._repr_html_()}'


def changes_of(trial: TrialRecord) -> pd.DataFrame:
    """A table of the samples whose answers a trial changes."""
    import pandas as pd

    rows = []
    for change in trial.changes:
        part = "held out" if change.held_out else "search"
        cells = (change.place, part, change.change, change.text, change.effect)
        rows.append([units.printable(cell) or None for cell in cells])
    table = pd.DataFrame(rows, columns=["sample", "part", "change", "text", "effect"])
    if trial.score:
        return table[["sample", "part", "change", "effect", "text"]]
    return table.drop(columns="effect")


def _score_columns(score: ScoreRecord | None) -> Row:
    if score is None:
        return dict.fromkeys(_SCORE_COLUMNS)
    values = (score.value, score.float_value, *score.change, score.fixed, score.broken)
    return dict(zip(_SCORE_COLUMNS, values, strict=True))


def _screening_row(screening: ComparisonRecord, final_rows: dict[str, Row]) -> Row:
    """A screened trial's row in the final's terms, so that times divide to their speed-ups."""
    rows = screening.rows()
    row = rows[-1]
    if len(rows) == 1 or row["status"] != "ok":
        return row

    float_in_screening = rows[0]
    float_in_final = final_rows[float_in_screening["candidate"]]
    time_scale = float_in_final["median_s"] / float_in_screening["median_s"]
    for column in _TIME_COLUMNS:
        row[column] *= time_scale
    # The final's baseline may be the float model on fewer threads.
    for column in _SPEEDUP_COLUMNS:
        row[column] *= float_in_final[column]
    speedup = stats.Interval(row["speedup"], row["speedup_low"], row["speedup_high"])
    row["verdict"] = stats.verdict(speedup)
    return row


def _samples_cell(count: float, held_out: bool) -> str | None:
    """The number of samples that a trial was checked on. The table has NaN for none."""
    if count > 0:
        return f"{count:,.0f} held out" if held_out else f"{count:,.0f}"
    return None
