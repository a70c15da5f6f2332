"""Set several sources' studies side by side. Their times are shown, but never paired."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import pandas as pd

from benchbook._core.records import Row
from benchbook._core.site_records import StudyRecord, TableRecord
from benchbook._report import outlets, tables, units
from benchbook._show.blocks import Block, Words
from benchbook._show.sources import Source

#: One study as each source has it, by the source's letter.
Chapter = dict[str, StudyRecord]
_Group = dict[str, TableRecord]
_Key = tuple[Any, ...]

QUICK_CAVEAT = "From a quick run, at small sizes."
_BESIDE = ("median_s", "tokens_per_s", "error", "top_token_share", "agreement")
# Two runs on one machine can differ by this share, with their intervals apart.
_RUN_TO_RUN = 0.05
_METHOD = (
    "Each speed-up is over that run's own baseline, with its 95% interval. To be called "
    f"larger, its interval must lie more than {_RUN_TO_RUN:.0%} above all the others. Times come "
    "from different runs, so they are not paired and get no verdict."
)


def chapters(sources: Sequence[Source]) -> list[Chapter]:
    """A result that was saved alone joins a study that has the same model and candidates."""
    found: dict[tuple[str, int], Chapter] = {}
    alone = []
    for letter, source in zip(ascii_uppercase, sources, strict=False):
        seen = Counter[str]()
        for study in source.studies:
            if not study.name:
                alone.append((letter, study))
                continue
            found.setdefault((study.name, seen[study.name]), {})[letter] = study
            seen[study.name] += 1
    rest: Chapter = {}
    for letter, study in alone:
        homes = (
            chapter
            for chapter in found.values()
            for table in next(iter(chapter.values())).tables
            if any(_belongs(own, table) for own in study.tables)
        )
        next(homes, rest)[letter] = study
    return [dict(sorted(chapter.items())) for chapter in (*found.values(), rest) if chapter]


def _belongs(own: TableRecord, table: TableRecord) -> bool:
    """With no model to go by, all of its rows must be there."""
    least = 2 if own.model else max(2, len(own.rows))
    return table.model == own.model and _shared(table, own) >= least


def legend(sources: Sequence[Source], shown: Sequence[Chapter]) -> Iterator[Words]:
    """Each letter's machine, date and versions."""
    for letter, source in zip(ascii_uppercase, sources, strict=False):
        if studies := [chapter[letter] for chapter in shown if letter in chapter]:
            lead = f"{letter} is {source.name}." if sources[1:] else ""
            yield Words(f"{lead} {measured(studies, named=True)}".strip() or source.name)


def measured(studies: Sequence[StudyRecord], named: bool = False) -> str:
    machines = {f"{m.name}: " * named + str(m): 0 for study in studies for m in study.machines}
    dates = [units.moment(study.measured_at) for study in studies if study.measured_at]
    if not machines or not dates:
        return ""
    when = " to ".join(sorted({min(dates), max(dates)}))
    return f"Measured {when} on {'; and on '.join(machines)}."


def whole(study: StudyRecord) -> Iterator[Block]:
    yield from findings({"": study})
    for table in study.tables:
        yield from [Words(table.model)] if table.model and study.name else []
        yield from [pd.DataFrame(table.rows)] if any(table.rows) else []
        yield from [Words(" ".join(table.notes))] if table.notes else []


def findings(chapter: Chapter) -> Iterator[Words]:
    for letter, study in chapter.items():
        text = outlets.warn_if_busy(study.finding, study.busy)
        if study.quick:
            text += f" {QUICK_CAVEAT}"
        text = text.strip()
        if text:
            yield Words(f"{letter}: {text}" if letter else text, "finding")


def side_by_side(chapter: Chapter) -> Iterator[Block]:
    """The tables that were measured or, if none was, all. Only a result's table has notes."""
    groups = _groups(chapter)
    timed = [group for group in groups if any(map(_is_timed, group.values()))]
    chosen = [g for g in groups if g in timed or any(table.notes for table in g.values())]
    modes = {study.quick for study in chapter.values()}
    for group in chosen or groups:
        ran = {letter: work for letter, table in group.items() if (work := _work(table))}
        if len(set(ran.values())) > 1:
            yield Words(" ".join(f"{letter} ran {work}." for letter, work in ran.items()))
        elif ran:
            yield Words(f"This is for {next(iter(ran.values()))}.")
        doubt = _why_not_ranked(group) if group in timed else None
        if doubt:
            yield Words(doubt)
        ranked = len(modes) == 1 and not doubt
        yield _merged(group, compared=ranked) if group in timed else _merged_plainly(group)
        for letter, table in group.items():
            if not chapter[letter].machines and table.notes:
                yield Words(f"{letter}: {' '.join(table.notes)}")
    if timed:
        other = " A quick run has other sizes, so these are not compared." * (len(modes) > 1)
        yield Words(_METHOD + other)


def _why_not_ranked(group: _Group) -> str | None:
    """Runs of a model are ranked only if they ran the same content on the same inputs."""
    if len(group) < 2 or not any(table.model for table in group.values()):
        return None
    if unknown := [letter for letter, table in group.items() if not table.digest]:
        return (
            "These runs are not ranked, since the model's content and inputs are not recorded in "
            f"{' and '.join(unknown)}."
        )
    if len({table.digest for table in group.values()}) > 1:
        return "These runs are not ranked, since their models' content or their inputs differ."
    return None


def _is_timed(table: TableRecord) -> bool:
    return any("speedup" in row for row in table.rows)


def _work(table: TableRecord) -> str:
    threads = table.threads and f"{table.threads} thread{'s' * (table.threads > 1)}"
    given = " and ".join(filter(None, (table.inputs, threads or None)))
    return f"{table.model or 'the candidates'} with {given}" if given else table.model or ""


def _groups(chapter: Chapter) -> list[_Group]:
    groups: list[_Group] = []
    for letter, study in chapter.items():
        for table in (table for table in study.tables if any(table.rows)):
            free = [(group, next(iter(group.values()))) for group in groups if letter not in group]
            fits = [
                (group, (t.model == table.model, _is_timed(t) == _is_timed(table), count))
                for group, t in free
                if (t.model == table.model or not study.name) and (count := _shared(t, table))
            ]
            if fits:
                max(fits, key=lambda fit: fit[1])[0][letter] = table
            else:
                groups.append({letter: table})
    return groups


def _points(table: TableRecord) -> list[str]:
    return [key for key in table.keys if key != "candidate"]


def _keyed(table: TableRecord) -> dict[_Key, Row]:
    """By a row's point, its candidate, and how many before it had the same."""
    seen, rows = Counter[_Key](), {}
    for row in table.rows:
        key = tuple(tables.words(row.get(name)) for name in (*_points(table), "candidate"))
        rows[*key, seen[key]] = row
        seen[key] += 1
    return rows


def _find(rows: Mapping[_Key, Row], key: _Key) -> Row | None:
    """A point that is unavailable as a whole has one row, with no candidate."""
    return rows.get(key) or (rows.get((*key[:-2], "", 0)) if key[-2] else None)


def _shared(one: TableRecord, other: TableRecord) -> int:
    if _points(one) != _points(other):
        return 0
    ours, theirs = _keyed(one), _keyed(other)
    return max(sum(bool(_find(a, key)) for key in b) for a, b in ((ours, theirs), (theirs, ours)))


def _aligned(group: _Group) -> Iterator[tuple[Row, _Key, dict[str, Row | None]]]:
    keyed = {letter: _keyed(table) for letter, table in group.items()}
    keys = [*dict.fromkeys(key for rows in keyed.values() for key in rows)]
    places = {point: n for n, point in enumerate(dict.fromkeys(key[:-2] for key in keys))}
    named = {key[:-2] for key in keys if key[-2]}
    names = [*_points(next(iter(group.values()))), "candidate"]
    for key in sorted(keys, key=lambda key: places[key[:-2]]):
        if key[-2] or key[:-2] not in named:
            head = {name: value or None for name, value in zip(names, key, strict=False)}
            yield head, key[:-2], {letter: _find(rows, key) for letter, rows in keyed.items()}


def _merged(group: _Group, compared: bool) -> pd.DataFrame:
    aligned, baselines = [*_aligned(group)], dict[tuple[str, _Key], Any]()
    for letter, table in group.items():
        for key, row in _keyed(table).items():
            if _is_baseline(row):
                baselines.setdefault((letter, key[:-2]), key[-2])
    merged = []
    for head, point, rows in aligned:
        line = head | {f"speed-up on {letter}": _speedup(row) for letter, row in rows.items()}
        ends = {letter: ends for letter, row in rows.items() if (ends := _interval(row))}
        line["larger on"] = None
        if compared and len(ends) > 1:
            top = max(ends, key=lambda letter: ends[letter])
            highest_other = max(high for other, (_, high) in ends.items() if other != top)
            clear = ends[top][0] > highest_other * (1 + _RUN_TO_RUN)
            line["larger on"] = top if clear else "not clear"
            if len({baselines.get((letter, point)) for letter in ends}) > 1:
                line["larger on"] = "the baselines differ"
        merged.append(line | _cells(rows, _BESIDE))
    return pd.DataFrame(merged)


def _merged_plainly(group: _Group) -> pd.DataFrame:
    names = dict.fromkeys(name for table in group.values() for row in table.rows for name in row)
    hidden = {end for name in names for end in units.interval_columns(name)}
    hidden |= {"candidate", *next(iter(group.values())).keys}
    shown = [name for name in names if name not in hidden]
    return pd.DataFrame([head | _cells(rows, shown) for head, _, rows in _aligned(group)])


def _cells(rows: Mapping[str, Row | None], columns: Sequence[str]) -> Row:
    return {
        f"{units.heading(name)} on {letter}": (row and name in row and tables.cell(row, name))
        or None
        for name in columns
        for letter, row in rows.items()
    }


def _is_baseline(row: Row) -> bool:
    return row.get("speedup") == 1 and row.get("speedup_low") == row.get("speedup_high")


def _interval(row: Row | None) -> tuple[float, float] | None:
    if not row or _is_baseline(row):
        return None
    low, high = row.get("speedup_low"), row.get("speedup_high")
    return (low, high) if isinstance(low, int | float) and isinstance(high, int | float) else None


def _speedup(row: Row | None) -> str:
    if row is None:
        return "not run"
    if row.get("speedup") is None:
        return "none" if row.get("status") in (None, "ok") else tables.words(row["status"])
    return "baseline" if _is_baseline(row) else tables.cell(row, "speedup")
