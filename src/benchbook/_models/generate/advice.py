"""Say which engine to pick for a language model, and what the others gain and lose."""

from benchbook._core import stats
from benchbook._core.records import ComparisonRecord, Row
from benchbook._models.generate.record import GenerationRecord
from benchbook._report import units

# A lossy engine is advised only if it surely has this top-1 agreement with float32, and at most
# this multiple of its perplexity.
_MIN_TOP_TOKEN_SHARE = 0.9
_MAX_PERPLEXITY_RATIO = 1.05
# On a shorter text, a few tokens decide the perplexity.
_FEWEST_POSITIONS = 100


def rule_in_words(float_perplexity: float) -> str:
    """How the engine is picked, as a note below the table."""
    return (
        f"float32's perplexity is {units.number(float_perplexity)}. An engine keeps the quality "
        f"if it stays within {_MAX_PERPLEXITY_RATIO - 1:.0%} of that, and surely keeps "
        f"{_MIN_TOP_TOKEN_SHARE:.0%} of the top tokens. Among those, the pick is the most exact "
        f"one that no other surely beats by more than {stats.BAND:.0%}."
    )


class Advice:
    """The choice among the engines that were timed after one prompt."""

    def __init__(
        self, record: GenerationRecord, decoding: ComparisonRecord, timed: list[Row]
    ) -> None:
        self._record = record
        self._timed = timed
        self._risk = decoding.risk
        self._rounds = {candidate.name: candidate.rounds() for candidate in decoding.candidates}

    def sentences(self) -> list[str]:
        """The engine to pick, the baseline's speed, and each other engine that might tempt."""
        baseline = self._timed[0]
        sentences = []
        chosen = self.choose()
        remaining = self._timed
        if chosen and len(self._timed) > 1:
            sentences.append(self._recommend(chosen))
            remaining = [row for row in self._timed if row is not chosen]
        sentences.append(
            f"After {baseline['prompt_tokens']:,} tokens, {baseline['candidate']} gives its first "
            f"token in {units.duration(baseline['first_token_s'])}, and then decodes "
            f"{units.number(baseline['tokens_per_s'])} a second."
        )

        for row in remaining:
            why_not = self._why_passed_over(row, chosen) if chosen else None
            if row["lossy"] or why_not:
                sentences.append(self._describe(row, rival=chosen or baseline))
            if why_not:
                sentences.append(why_not)
        return sentences

    def choose(self) -> Row | None:
        """The most exact engine that keeps the quality, and that no other such surely outruns."""
        good = [row for row in self._timed if self._surely_keeps_quality(row)]
        for row in sorted(good, key=_inexactness):
            verdicts = [stats.verdict(self._speedup(other, over=row)) for other in good]
            if "faster" not in verdicts:
                return row
        return max(good, key=lambda row: row["tokens_per_s"], default=None)

    def _surely_keeps_quality(self, row: Row) -> bool:
        return self._keeps_quality(row, top_token_share=row["top_token_share_low"])

    def _keeps_quality(self, row: Row, top_token_share: float) -> bool:
        if not row["lossy"]:
            return True
        max_perplexity = _MAX_PERPLEXITY_RATIO * (self._record.perplexity or 0)
        return top_token_share >= _MIN_TOP_TOKEN_SHARE and row["perplexity"] <= max_perplexity

    def _speedup(self, row: Row, over: Row) -> stats.Interval:
        rounds = self._rounds[row["candidate"]]
        other_rounds = self._rounds[over["candidate"]]
        return stats.speedup(other_rounds, rounds, self._risk)

    def _recommend(self, chosen: Row) -> str:
        baseline = self._timed[0]
        if chosen is baseline:
            why = "nothing that keeps the quality is surely faster"
        else:
            why = f"it {self._speed_in_words(chosen, over=baseline)}"
        return f"Pick {chosen['candidate']}: {why}, and it {self._quality_in_words(chosen)}."

    def _describe(self, row: Row, rival: Row) -> str:
        quality = self._quality_in_words(row)
        if row is rival:
            return f"{row['candidate']} {quality}."
        return f"{row['candidate']} {self._speed_in_words(row, over=rival)}, and {quality}."

    def _why_passed_over(self, row: Row, chosen: Row) -> str | None:
        """The proof that an engine lacks, if it looks faster than the chosen one and as good."""
        looks_faster = row["tokens_per_s"] > chosen["tokens_per_s"] * (1 + stats.BAND)
        if not looks_faster or not self._keeps_quality(row, row["top_token_share"]):
            return None
        if not self._surely_keeps_quality(row):
            return (
                "It is not picked because the text is too short to prove "
                f"{_MIN_TOP_TOKEN_SHARE:.0%} of the top tokens; a longer one in --inputs may "
                "settle that."
            )
        return (
            f"It is not picked only because it is not surely more than {stats.BAND:.0%} faster; "
            "a longer --budget may settle that."
        )

    def _speed_in_words(self, row: Row, over: Row) -> str:
        """One engine's speed against another's, in words that follow its name.

        The figure is the quotient of the table's two rates, and its interval is the paired one.
        """
        speedup = row["tokens_per_s"] / over["tokens_per_s"]
        paired = self._speedup(row, over)
        low = min(speedup, paired.low)
        high = max(speedup, paired.high)
        rival = over["candidate"]
        if speedup < 0.5:
            interval = f"{units.ratio(1 / high)} to {units.ratio(1 / low)}"
            return f"takes {units.ratio(1 / speedup)} as long as {rival} for a token ({interval})"
        interval = f"{units.ratio(low)} to {units.ratio(high)}"
        return f"decodes at {units.ratio(speedup)} the speed of {rival} ({interval})"

    def _quality_in_words(self, row: Row) -> str:
        """An engine's quality against float32's, in words that follow its name."""
        if not row["lossy"]:
            return "matches float32"
        agreement = (
            f"keeps {row['top_token_share']:.1%} of float32's top tokens "
            f"({row['top_token_share_low']:.1%} to {row['top_token_share_high']:.1%})"
        )
        positions = self._record.decoders[row["candidate"]].quality.positions
        if positions < _FEWEST_POSITIONS:
            return f"{agreement}, on a text too short to compare perplexities"
        change = row["perplexity"] / (self._record.perplexity or 1) - 1
        direction = "more" if change >= 0 else "less"
        return f"{agreement}, at {abs(change):.1%} {direction} perplexity"


def _inexactness(row: Row) -> tuple[bool, float]:
    """A sort key: exact engines first, in their own order, and then lossy ones by their KL."""
    if row["lossy"]:
        return True, row["kl"]
    return False, 0.0
