"""The result of ``generate``: each engine's speed, beside its quality."""

from __future__ import annotations

import html
import os
import re
import textwrap
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from benchbook._core import stats
from benchbook._core.machine import Machine
from benchbook._core.records import ComparisonRecord, Row, joined
from benchbook._models.generate.record import GenerationRecord, phases
from benchbook._report import units
from benchbook._report.result import _Extensible
from benchbook._report.results import Comparison

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A lossy engine is advised only if it surely keeps this share of top tokens, and this perplexity.
_TOPS, _PERPLEXITY = 0.9, 1.05
# On a shorter text, a few tokens decide the perplexity.
_FEWEST_POSITIONS = 100
_ENDS = ("", "_low", "_high")
_SHOWN = (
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
    "message",
)
_QUALITY = ("top_token_share", "top_token_share_low", "top_token_share_high", "kl", "perplexity")


class Generation(_Extensible):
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
        return Comparison(self._phases[0][1])

    @property
    def continuations(self) -> pd.DataFrame:
        """What each engine writes after the text's opening, if it always takes its top token."""
        import pandas as pd

        rows = [
            (name, units.printable(d.continuation)) for name, d in self._record.decoders.items()
        ]
        return pd.DataFrame(rows, columns=["candidate", "continuation"])

    def summary(self) -> str:
        """Which engine to pick, and what the others gain and lose, after the first prompt."""
        length = self._record.prompt_tokens[0]
        rows = [row for row in self._rows() if row["prompt_tokens"] == length]
        failed = [
            f"{row['candidate']} has no result ({row['status']})."
            for row in rows
            if row["status"] != "ok"
        ]
        if not (timed := [row for row in rows if row["status"] == "ok"]):
            return " ".join(["Nothing was timed.", *failed])
        first = timed[0]
        sentences = [
            f"After {length:,} tokens, {first['candidate']} gives its first token in "
            f"{units.duration(first['first_token_s'])}, and then decodes "
            f"{units.number(first['tokens_per_s'])} a second."
        ]
        chosen = self._choice(timed)
        if chosen and timed[1:]:
            why = "nothing that keeps the quality is surely faster"
            if chosen is not first:
                why = f"it {self._against(chosen, first)}"
            sentences.append(f"Pick {chosen['candidate']}: {why}, and {self._cost(chosen)}.")
        for row in timed:
            if row is chosen and timed[1:]:
                continue
            rival = chosen or first
            passed_over = self._why_passed_over(row, chosen) if chosen else None
            if row["lossy"] or passed_over:
                speed = "" if row is rival else f"{self._against(row, rival)}, and "
                cost = self._cost(row).removeprefix("it ")
                sentences.append(f"{row['candidate']} {speed}{cost}.")
            if passed_over:
                sentences.append(passed_over)
        return " ".join([*sentences, *failed, *self._busy()])

    def plot(self, y: str = "tokens_per_s", **options: Any) -> Axes:
        """Draw a column for each engine, with the options of :func:`benchbook.page.plot`."""
        from benchbook._report.plots import plot

        x = "prompt_tokens" if self._record.prompt_tokens[1:] else None
        return plot(self.table, y, options.pop("x", x), **options)

    def tradeoff(self, *, ax: Axes | None = None) -> Axes:
        """Plot the decoding rate against the top tokens that agree, after the first prompt."""
        from benchbook._report.tradeoffs import rate_against_quality

        first = self.table["prompt_tokens"] == self._record.prompt_tokens[0]
        return rate_against_quality(self.table[first & (self.table["status"] == "ok")], ax)

    def _choice(self, timed: list[Row]) -> Row | None:
        """Of those that keep the quality, the most exact that none of them surely outruns."""
        good = [row for row in timed if self._keeps_quality(row, "top_token_share_low")]
        for row in sorted(good, key=lambda row: (row["lossy"], row["lossy"] * row["kl"])):
            if all(stats.verdict(self._speedup(other, row)) != "faster" for other in good):
                return row
        return max(good, key=lambda row: row["tokens_per_s"], default=None)

    def _keeps_quality(self, row: Row, share: str) -> bool:
        """``share`` names the column of top tokens to go by: the estimate, or its lower end."""
        worst = _PERPLEXITY * (self._record.perplexity or 0)
        return not row["lossy"] or bool(row[share] >= _TOPS and row["perplexity"] <= worst)

    def _why_passed_over(self, row: Row, chosen: Row) -> str | None:
        """For an engine that looks faster and as good, the proof that it lacks."""
        looks_faster = row["tokens_per_s"] > chosen["tokens_per_s"] * (1 + stats.BAND)
        if not looks_faster or not self._keeps_quality(row, "top_token_share"):
            return None
        if not self._keeps_quality(row, "top_token_share_low"):
            return (
                f"It is not picked because the text is too short to prove {_TOPS:.0%} of the top "
                "tokens; a longer one in --inputs may settle that."
            )
        return (
            f"It is not picked only because it is not surely more than {stats.BAND:.0%} faster; "
            "a longer --budget may settle that."
        )

    def _speedup(self, row: Row, over: Row) -> stats.Interval:
        decoding = self._phases[0][1]
        rounds = {candidate.name: candidate.rounds() for candidate in decoding.candidates}
        return stats.speedup(rounds[over["candidate"]], rounds[row["candidate"]], decoding.risk)

    def _against(self, row: Row, over: Row) -> str:
        """The figure is the quotient of the table's two rates, and its interval is paired."""
        value = row["tokens_per_s"] / over["tokens_per_s"]
        ends = [value, *self._speedup(row, over)]
        words = "decodes at {} the speed of {} ({} to {})"
        if value < 0.5:
            words, ends = "takes {} as long as {} for a token ({} to {})", [1 / e for e in ends]
        value, low, high = map(units.ratio, (ends[0], min(ends), max(ends)))
        return words.format(value, over["candidate"], low, high)

    def _cost(self, row: Row) -> str:
        if not row["lossy"]:
            return "it matches float32"
        agreement = (
            f"it keeps {row['top_token_share']:.1%} of float32's top tokens "
            f"({row['top_token_share_low']:.1%} to {row['top_token_share_high']:.1%})"
        )
        positions = self._record.decoders[row["candidate"]].quality.positions
        if positions < _FEWEST_POSITIONS:
            return f"{agreement}, on a text too short to compare perplexities"
        change = row["perplexity"] / (self._record.perplexity or 1) - 1
        return f"{agreement}, at {abs(change):.1%} {'more' if change >= 0 else 'less'} perplexity"

    @cached_property
    def _phases(self) -> list[list[ComparisonRecord]]:
        """For each prompt, the comparison of first tokens, and that of decoding."""
        record, timing = self._record, self._record.timing
        return [
            [replace(timing, candidates=[c.part(part) for c in timing.candidates]) for part in pair]
            for pair in phases(len(record.prompt_tokens), record.new_tokens)
        ]

    def _rows(self) -> list[Row]:
        rows = [
            self._row(number, first, row)
            for number, (reading, decoding) in enumerate(self._phases)
            for first, row in zip(reading.rows(), decoding.rows(), strict=True)
        ]
        return joined(rows, self._record.columns)

    def _keys(self) -> list[str]:
        return ["prompt_tokens", "candidate"] if self._record.prompt_tokens[1:] else ["candidate"]

    def _row(self, number: int, first: Row, timed: Row) -> Row:
        record, decoder = self._record, self._record.decoders.get(timed["candidate"])
        row = {name: timed[name] for name in ("candidate", "status")}
        row["prompt_tokens"] = record.prompt_tokens[number]
        for end, other in zip(_ENDS, ("", "_high", "_low"), strict=True):
            time = timed[f"median{other}_s"]
            row[f"tokens_per_s{end}"] = time and 1 / time
        row |= {f"first_token{end}_s": first[f"median{end}_s"] for end in _ENDS}
        row |= {f"first_token_speedup{end}": first[f"speedup{end}"] for end in _ENDS}
        row |= dict.fromkeys(["lossy", *_QUALITY, "read_bytes", "bandwidth_share"])
        if decoder:
            quality = decoder.quality
            share = stats.share_interval(quality.same_tops / quality.positions, quality.positions)
            row |= dict(zip(_QUALITY, (*share, quality.kl, quality.perplexity), strict=True))
            row |= {"lossy": decoder.lossy, "read_bytes": decoder.read_bytes[number]}
            if decoder.on_cpu and row["tokens_per_s"]:
                row["bandwidth_share"] = row["read_bytes"] * row["tokens_per_s"] / record.bandwidth
        row |= {name: value for name, value in timed.items() if name != "first_call_s"}
        return row | {"continuation": decoder and decoder.continuation}

    def _columns(self) -> list[str]:
        return list(self._rows()[0])

    def _comparisons(self) -> list[ComparisonRecord]:
        return [self._record.timing]

    def _shown(self) -> pd.DataFrame:
        table = self.table
        hidden = {"status"} if (table["status"] == "ok").all() else set()
        hidden |= set() if self._record.prompt_tokens[1:] else {"prompt_tokens"}
        # An engine's failure is the same at every length.
        table = table[(table["status"] == "ok") | ~table["candidate"].duplicated()].copy()
        exact = table["lossy"].eq(False) & (table["status"] == "ok")
        table.loc[exact, "top_token_share_low"] = None  # Any text would give the same.
        table["kl"] = table["kl"].round(6)
        shown = [name for name in _SHOWN if name not in hidden]
        shown[-1:-1] = self._record.columns
        ends = [end for name in shown for end in units.interval_columns(name) if end in table]
        return table[list(dict.fromkeys([*shown, *ends]))]

    def _notes(self) -> list[str]:
        record, rows = self._record, self._rows()
        lengths = ", ".join(f"{length:,}" for length in record.prompt_tokens)
        notes = [
            f"After a prompt of {lengths} tokens, every engine decodes the same "
            f"{record.new_tokens:,}. The speed-up is for decoding."
        ]
        notes += dict.fromkeys(record.timing.notes)
        if self._selected:
            return notes
        if record.perplexity:
            notes.append(
                f"float32's perplexity is {units.number(record.perplexity)}. An engine keeps "
                f"the quality if it stays within {_PERPLEXITY - 1:.0%} of that, and surely keeps "
                f"{_TOPS:.0%} of the top tokens. Among those, the pick is the most exact one that "
                f"no other surely beats by more than {stats.BAND:.0%}."
            )
        if shares := [row["bandwidth_share"] for row in rows if row["bandwidth_share"]]:
            notes.append(
                f"The bandwidth share is of the {record.bandwidth / 1e9:,.1f} GB/s that main "
                "memory gave." + " Above 100%, the CPU's caches serve a part." * (max(shares) > 1)
            )
        return notes

    def _caption(self) -> str:
        return Comparison(self._record.timing)._caption()

    def __repr__(self) -> str:
        def filled(text: str, indent: str = "") -> str:
            return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)

        if self._selected:
            return super().__repr__()
        written = [filled(f"{name}: {text}", "    ") for name, text in self.continuations.values]
        opening = filled(f'After "{units.printable(self._record.opening)}":')
        parts = [super().__repr__(), "\n".join([opening, *written]) if written else ""]
        return "\n\n".join([*filter(None, parts), filled(self.summary())])

    def _repr_html_(self) -> str:
        table = super()._repr_html_()
        return table if self._selected else table + self._written()

    def _written(self) -> str:
        """The continuations side by side, each marked from where it leaves the first."""
        texts = [(name, d.continuation) for name, d in self._record.decoders.items()]
        cards = ""
        for name, text in texts:
            same = len(os.path.commonprefix([text, texts[0][1]]))  # noqa: RUF071
            same = same if same == len(text) else len(re.sub(r"\w+$", "", text[:same]))
            kept, other = html.escape(text[:same]), html.escape(text[same:])
            marked = f"<mark>{other}</mark>" if other else ""
            cards += f"<div><b>{html.escape(name)}</b><p>{kept}{marked}</p></div>"
        return cards and (
            '<div class="tex2jax_ignore mathjax_ignore"><p>What each writes after '
            f"<q>{html.escape(self._record.opening)}</q>, marked from where it leaves "
            f'{html.escape(texts[0][0])}:</p><div class="bb-written">{cards}</div></div>'
        )
