"""The result of ``generate``: each engine's speed, beside its quality."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from benchbook._core import stats
from benchbook._core.machine import Machine
from benchbook._core.records import ComparisonRecord, MethodNote, Row, with_own_columns
from benchbook._models.generate import advice, continuations
from benchbook._models.generate.record import DecoderRecord, GenerationRecord, phases
from benchbook._report import units
from benchbook._report.result import _ResultWithOwnColumns
from benchbook._report.results import Comparison

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A study's own columns and the message follow these.
_SHOWN_COLUMNS = (
    "prompt_tokens",
    "candidate",
    "status",
    "tokens_per_s",
    "speedup",
    "top_token_share",
    "kl",
    "perplexity",
    "first_token_s",
    "bandwidth_share",
    "peak_memory_bytes",
    "size_bytes",
)
# An engine that was never checked has None in these.
_CHECK_COLUMNS = (
    "lossy",
    "top_token_share",
    "top_token_share_low",
    "top_token_share_high",
    "kl",
    "perplexity",
    "read_bytes",
    "bandwidth_share",
)


class _Phases(NamedTuple):
    """The engines' times after one prompt."""

    prefill: ComparisonRecord
    decoding: ComparisonRecord


class Generation(_ResultWithOwnColumns):
    """What :func:`generate` returns. Its table has a row for each engine and length of prompt."""

    _record: GenerationRecord
    _kind = "generation"

    @property
    def machine(self) -> Machine:
        """The machine that it was measured on."""
        return self._record.timing.machine

    @property
    def bandwidth(self) -> float:
        """The bytes a second that main memory gave, which ``bandwidth_share`` is a share of."""
        return self._record.bandwidth

    @property
    def decoding(self) -> Comparison:
        """The engines' times for one decoded token, after the first prompt."""
        return Comparison(self._phases[0].decoding)

    @property
    def continuations(self) -> pd.DataFrame:
        """What each engine writes after the text's opening, if it always takes its top token."""
        import pandas as pd

        decoders = self._record.decoders
        rows = [(name, units.printable(decoder.continuation)) for name, decoder in decoders.items()]
        return pd.DataFrame(rows, columns=["candidate", "continuation"])

    def summary(self) -> str:
        """Which engine to pick, and what the others gain and lose, after the first prompt."""
        rows = self._first_prompt_rows()
        timed = [row for row in rows if row["status"] == "ok"]
        failures = [
            f"{row['candidate']} has no result ({row['status']})."
            for row in rows
            if row["status"] != "ok"
        ]
        if not timed:
            return " ".join(["Nothing was timed.", *failures])
        sentences = advice.Advice(self._record, self._phases[0].decoding, timed).sentences()
        return " ".join([*sentences, *failures, *self._what_was_saved(timed), *self._busy()])

    def plot(self, y: str = "tokens_per_s", **options: Any) -> Axes:
        """Draw a column for each engine, with the options of :func:`benchbook.page.plot`."""
        from benchbook._report.plots import plot

        default_x = "prompt_tokens" if self._has_several_prompts else None
        x = options.pop("x", default_x)
        return plot(self._with_marks(self.table), y, x, **options)

    def tradeoff(self, *, ax: Axes | None = None) -> Axes:
        """Plot the decoding rate against the top-1 agreement, after the first prompt."""
        from benchbook._report.tradeoffs import rate_against_quality

        is_first_prompt = self.table["prompt_tokens"] == self._record.prompt_tokens[0]
        is_timed = self.table["status"] == "ok"
        return rate_against_quality(self._with_marks(self.table[is_first_prompt & is_timed]), ax)

    def _first_prompt_rows(self) -> list[Row]:
        first_prompt = self._record.prompt_tokens[0]
        return [row for row in self._rows() if row["prompt_tokens"] == first_prompt]

    def _pick_among(self, engines: Collection[str]) -> str | None:
        """The engine that the summary would pick, had only these been timed."""
        rows = [row for row in self._first_prompt_rows() if row["candidate"] in engines]
        timed = [row for row in rows if row["status"] == "ok"]
        if not timed:
            return None
        chosen = advice.Advice(self._record, self._phases[0].decoding, timed).choose()
        return chosen["candidate"] if chosen else None

    def _pick(self) -> str | None:
        """The engine that the summary picks, if there were several to choose from."""
        timed = [row["candidate"] for row in self._first_prompt_rows() if row["status"] == "ok"]
        return self._pick_among(timed) if len(timed) > 1 else None

    def _with_pick_marked(self) -> Generation:
        pick = self._pick()
        return self._with_picks([row["candidate"] == pick for row in self._rows()])

    def _what_was_saved(self, timed: list[Row]) -> list[str]:
        engine = self._record.saved_engine
        if not engine:
            return []
        folder = self._record.saved_folder
        sentence = f"The model of {engine} is saved in {folder}, where chat.py talks to it."
        pick = self._pick_among([row["candidate"] for row in timed])
        if pick in (None, engine):
            return [sentence]
        return [sentence, "That is the pick among the engines that onnxruntime-genai can load."]

    @property
    def _has_several_prompts(self) -> bool:
        return len(self._record.prompt_tokens) > 1

    @cached_property
    def _phases(self) -> list[_Phases]:
        """The timing cut into its parts, for each prompt."""
        record = self._record
        return [
            _Phases(_only_calls(record.timing, prefill), _only_calls(record.timing, decoding))
            for prefill, decoding in phases(len(record.prompt_tokens), record.new_tokens)
        ]

    def _rows(self) -> list[Row]:
        rows = []
        for prompt_number, (prefill, decoding) in enumerate(self._phases):
            for prefill_row, decoding_row in zip(prefill.rows(), decoding.rows(), strict=True):
                rows.append(self._row(prompt_number, prefill_row, decoding_row))
        return with_own_columns(rows, self._record.columns)

    def _row(self, prompt_number: int, prefill: Row, decoding: Row) -> Row:
        """One engine's row for one prompt, from its rows in that prompt's two phases."""
        row = {
            "candidate": decoding["candidate"],
            "status": decoding["status"],
            "prompt_tokens": self._record.prompt_tokens[prompt_number],
            "tokens_per_s": _per_second(decoding["median_s"]),
            "tokens_per_s_low": _per_second(decoding["median_high_s"]),
            "tokens_per_s_high": _per_second(decoding["median_low_s"]),
            "first_token_s": prefill["median_s"],
            "first_token_low_s": prefill["median_low_s"],
            "first_token_high_s": prefill["median_high_s"],
            "first_token_speedup": prefill["speedup"],
            "first_token_speedup_low": prefill["speedup_low"],
            "first_token_speedup_high": prefill["speedup_high"],
        }
        row |= dict.fromkeys(_CHECK_COLUMNS)
        decoder = self._record.decoders.get(row["candidate"])
        if decoder:
            row |= _quality_columns(decoder)
            row["read_bytes"] = decoder.read_bytes[prompt_number]
            if decoder.on_cpu and row["tokens_per_s"]:
                row["bandwidth_share"] = row["read_bytes"] * row["tokens_per_s"] / self.bandwidth
        row |= {name: value for name, value in decoding.items() if name != "first_call_s"}
        row["continuation"] = decoder.continuation if decoder else None
        return row

    def _keys(self) -> list[str]:
        return ["prompt_tokens", "candidate"] if self._has_several_prompts else ["candidate"]

    def _columns(self) -> list[str]:
        return list(self._rows()[0])

    def _comparisons(self) -> list[ComparisonRecord]:
        return [self._record.timing]

    def _shown(self) -> pd.DataFrame:
        is_timed = self.table["status"] == "ok"
        # An engine's failure is the same at every length.
        is_engines_first_row = ~self.table["candidate"].duplicated()
        table = self.table[is_timed | is_engines_first_row].copy()
        is_exact = table["lossy"].eq(False) & (table["status"] == "ok")
        table.loc[is_exact, "top_token_share_low"] = None  # Any text would give the same.
        table["kl"] = table["kl"].round(6)
        return table[self._shown_columns()]

    def _shown_columns(self) -> list[str]:
        """The columns of a rendering, and after them the ends of their intervals."""
        names = [*_SHOWN_COLUMNS, *self._record.columns, "message"]
        if (self.table["status"] == "ok").all():
            names.remove("status")
        if not self._has_several_prompts:
            names.remove("prompt_tokens")
        ends = [end for name in names for end in units.interval_columns(name) if end in self.table]
        return list(dict.fromkeys([*names, *ends]))

    def _notes(self) -> list[str]:
        record = self._record
        lengths = ", ".join(f"{length:,}" for length in record.prompt_tokens)
        work = (
            f"After a prompt of {lengths} tokens, every engine decodes the same "
            f"{record.new_tokens:,} tokens. The speed-up is for decoding."
        )
        notes = [work, *dict.fromkeys(record.timing.notes)]
        if self._selected:
            return notes

        if record.perplexity:
            notes.append(MethodNote(advice.rule_in_words(record.perplexity)))
        shares = [row["bandwidth_share"] for row in self._rows() if row["bandwidth_share"]]
        if shares:
            gb_per_s = record.bandwidth / 1e9
            note = f"The bandwidth share is of the {gb_per_s:,.1f} GB/s that main memory gave."
            if max(shares) > 1:
                note += " Above 100%, the CPU's caches serve a part."
            notes.append(MethodNote(note))
        return notes

    def _caption(self) -> str:
        return Comparison(self._record.timing)._caption()

    def _as_text(self, verbose: bool = True) -> str:
        table = super()._as_text(verbose)
        if self._selected or not self._record.decoders:
            return table
        return f"{table}\n\n{continuations.as_text(self._record)}"

    def _for_the_terminal(self, verbose: bool) -> str:
        pick = self._pick()
        headline = f"Pick {pick}." if pick else ""
        return self._with_pick_marked()._framed(headline, [self.summary()], verbose)

    def __repr__(self) -> str:
        return self._as_text() if self._selected else self._for_the_terminal(verbose=True)

    def _repr_html_(self) -> str:
        table = super()._repr_html_()
        if self._selected or not self._record.decoders:
            return table
        return table + continuations.as_html(self._record)


def _only_calls(timing: ComparisonRecord, calls: slice) -> ComparisonRecord:
    """The comparison as if each pass had held only these calls."""
    return replace(timing, candidates=[candidate.part(calls) for candidate in timing.candidates])


def _per_second(seconds: float | None) -> float | None:
    return 1 / seconds if seconds else None


def _quality_columns(decoder: DecoderRecord) -> Row:
    quality = decoder.quality
    share = stats.share_interval(quality.same_tops / quality.positions, quality.positions)
    return {
        "lossy": decoder.lossy,
        "top_token_share": share.value,
        "top_token_share_low": share.low,
        "top_token_share_high": share.high,
        "kl": quality.kl,
        "perplexity": quality.perplexity,
    }
