"""The result of ``tune``: what to ship, and all that was tried."""

from __future__ import annotations

import html
import itertools
import textwrap
from typing import TYPE_CHECKING

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord, Row
from benchbook._models.tune.record import TrialRecord, TuningRecord
from benchbook._report import units
from benchbook._report.result import _Result
from benchbook._report.results import Comparison

if TYPE_CHECKING:
    import pandas as pd

_LISTED = 10
_SHOWN = (
    "candidate",
    "status",
    "median_s",
    "speedup",
    "agreement",
    "samples",
    "size_bytes",
    "message",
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
        """What to ship, how much faster and smaller it is, and how many answers change."""
        record, trial, rows = self._record, self._chosen, self._rows()
        row = next(row for row in rows if row["chosen"])
        is_float = row["verdict"] != "faster"
        most_threads = max(other["threads"] or 0 for other in rows)
        name = trial.name
        if is_float:
            on_fewer_threads = (row["threads"] or most_threads) < most_threads
            name = f"the float model, as {name}" if on_fewer_threads else "the float model"
        lead = f"Ship {record.folder} ({name})"
        if not record.files:
            lead = f"{record.folder} could not be written. The choice was {name}"
        if is_float:
            why = "nothing else is surely faster"
            if row["verdict"] == "slower":
                why = "fewer threads were faster, which may be due to other work"
            elif trial.held_out:
                why += f" and keeps {units.percent(record.goal)} of the {record.unit}"
            return " ".join([f"{lead}: {why}.", *self._nearest(rows), *self._busy()])
        size, before = row["size_bytes"], rows[0]["size_bytes"]
        smaller = "about the same size"
        if size and before and not 0.95 < size / before < 1.05:
            word = "smaller" if size < before else "larger"
            factor = units.ratio(max(size, before) / min(size, before))
            smaller = f"{factor} {word} ({units.memory(size)})"
        changed, counted = trial.answers
        answers = f"changes {f'{changed:,}' if changed else 'none'} of {counted:,} held-out "
        answers += record.unit
        if not trial.held_out:
            answers = row["message"] or "gives the same outputs, up to rounding"
        sentence = f"{lead}: it runs at {_speed(row)}, is {smaller}, and {answers}."
        return " ".join([sentence, *self._doubt(), *self._busy()])

    @property
    def _chosen(self) -> TrialRecord:
        return next(trial for trial in self._record.trials if trial.name == self._record.chosen)

    def _failures(self) -> list[str]:
        heats = (trial.heat.candidates[-1] for trial in self._record.trials if trial.heat)
        return [text for c in [*self._record.final.candidates, *heats] if (text := c.surprise())]

    def _nearest(self, rows: list[Row]) -> list[str]:
        """What a lower goal would buy."""
        faster = [r for r in rows if r["verdict"] == "faster" and r["agreement"] is not None]
        short = [r for r in faster if r["agreement"] < self._record.goal]
        if not (short and self._chosen.held_out):
            return []
        row = max(short, key=lambda row: (row["agreement"], row["speedup"]))
        return [
            f"The nearest, {row['candidate']}, keeps {units.percent(row['agreement'])} at "
            f"{_speed(row)}; a lower --agree may admit it."
        ]

    def _doubt(self) -> list[str]:
        record, trial = self._record, self._chosen
        if not (trial.lossy and trial.held_out and trial.agreement[1] < record.goal):
            return []
        text = (
            f"The samples are too few to prove {units.percent(record.goal)}, as the true share "
            f"could be {units.percent(trial.agreement[1])}"
        )
        if not record.samples_needed:
            return [f"{text}, and no number of them would."]
        condition = "if none changed" if record.if_none_change else "at this rate"
        return [f"{text}; about {record.samples_needed:,} samples in all would, {condition}."]

    def _rows(self) -> list[Row]:
        finals = {row["candidate"]: row for row in self._record.final.rows()}
        rows = []
        for trial in self._record.trials:
            *before, row = trial.heat.rows() if trial.heat else [finals[trial.name]]
            if before and row["status"] == "ok":
                _restate(row, before[0], finals[before[0]["candidate"]])
            names = ("agreement", "agreement_low", "agreement_high")
            row |= dict(itertools.zip_longest(names, trial.agreement))
            row |= {"samples": trial.samples or None, "held_out": trial.held_out}
            row |= {"finalist": not trial.heat, "chosen": trial.name == self._record.chosen}
            row["spared"] = list(trial.spared)
            dropped = trial.dropped and f"dropped: {trial.dropped}"
            row["message"] = "; ".join(filter(None, [dropped, row["message"]])) or None
            rows.append(row)
        return rows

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
        table["samples"] = [
            f"{n:,.0f}{' held out' * apart}" if n > 0 else None for n, apart in counts
        ]
        ends = [f"{name}_{end}" for name in ("speedup", "agreement") for end in ("low", "high")]
        hidden = ["status"] if (table["status"] == "ok").all() else []
        if not table["held_out"].any():  # A few stock samples would say nothing.
            hidden += ["agreement", "samples"]
        return table[[name for name in (*_SHOWN, *ends) if not name.startswith(tuple(hidden))]]

    def _notes(self) -> list[str]:
        spared = self._chosen.spared
        more = f" and {len(spared) - _LISTED} more" if spared[_LISTED:] else ""
        left = [f"Left in float: {', '.join(spared[:_LISTED])}{more}."] if spared else []
        return [*left, *dict.fromkeys(self._record.final.notes)]

    def _caption(self) -> str:
        heats = "A dropped row has its time from a short run against the float model. The final:"
        dropped = any(t.heat and t.heat.candidates[-1].status == "ok" for t in self._record.trials)
        return f"{heats * dropped} {Comparison(self._record.final)._caption()}".strip()

    def __repr__(self) -> str:
        from benchbook._report.tables import as_text

        parts, trial = [super().__repr__()], self._chosen
        if trial.changes and trial.held_out:
            more = f", the first {_LISTED} of {trial.changed_samples:,}" * (
                trial.changed_samples > _LISTED
            )
            parts.append(f"Samples that change{more}:\n{as_text(self.changes.head(_LISTED))}")
        return "\n\n".join([*parts, textwrap.fill(self.summary(), 100, break_on_hyphens=False)])

    def _repr_html_(self) -> str:
        return f'<p class="bb-finding">{html.escape(self.summary())}</p>{super()._repr_html_()}'


def changes_of(trial: TrialRecord) -> pd.DataFrame:
    import pandas as pd

    rows = [
        [
            units.printable(text) or None
            for text in (c.place, "held out" if c.held_out else "search", c.change, c.text)
        ]
        for c in trial.changes
    ]
    return pd.DataFrame(rows, columns=["sample", "part", "change", "text"])


def _restate(row: Row, float_in_heat: Row, float_in_final: Row) -> None:
    """Put a row from a short run in the final's terms, so that times divide to their speed-ups."""
    for name in ("median_s", "median_low_s", "median_high_s"):
        row[name] *= float_in_final["median_s"] / float_in_heat["median_s"]
    # The final's baseline may be the float model on fewer threads.
    ends = ("speedup", "speedup_low", "speedup_high")
    for name in ends:
        row[name] *= float_in_final[name]
    row["verdict"] = stats.verdict(stats.Interval(*(row[name] for name in ends)))


def _speed(row: Row) -> str:
    speed, low, high = (units.ratio(row[f"speedup{end}"]) for end in ("", "_low", "_high"))
    return f"{speed} the float model's speed ({low} to {high})"
