"""Find which studies, tables and rows of several sources belong together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from benchbook._core.records import Row
from benchbook._core.site_records import StudyRecord, TableRecord
from benchbook._report import tables
from benchbook._show.sources import ResultSource

#: One study as each source has it, by the source's letter.
Chapter = dict[str, StudyRecord]
#: One table as each source has it, by the source's letter.
TableGroup = dict[str, TableRecord]
#: The values of a row's parameters, as text.
Point = tuple[str, ...]


class RowKey(NamedTuple):
    point: Point
    #: It is empty for a point that is unavailable as a whole, which has one row.
    candidate: str
    #: How many rows before this one have the same point and candidate.
    repeat: int


class MatchedRow(NamedTuple):
    key: RowKey
    #: The cells that name the row: its parameters and its candidate.
    head: Row
    #: The row as each source has it, by the source's letter. None means that the source lacks it.
    by_letter: dict[str, Row | None]


def by_letter(sources: Sequence[ResultSource]) -> dict[str, ResultSource]:
    """The sources, as A, B, C and so on."""
    return dict(zip(ascii_uppercase, sources, strict=False))


def chapters(sources: Sequence[ResultSource]) -> list[Chapter]:
    """The sources' studies, matched by name.

    A result that was saved alone has no name. It joins a study that has the same model and
    candidates, or else a last chapter for all such results.
    """
    named: dict[tuple[str, int], Chapter] = {}
    saved_alone = []
    for letter, source in by_letter(sources).items():
        repeats = Counter[str]()
        for study in source.studies:
            if study.name:
                chapter = named.setdefault((study.name, repeats[study.name]), {})
                chapter[letter] = study
                repeats[study.name] += 1
            else:
                saved_alone.append((letter, study))

    all_chapters = list(named.values())
    unmatched: Chapter = {}
    for letter, study in saved_alone:
        chapter = _chapter_for(study, all_chapters) or unmatched
        chapter[letter] = study
    if unmatched:
        all_chapters.append(unmatched)
    return [dict(sorted(chapter.items())) for chapter in all_chapters]


def table_groups(chapter: Chapter) -> list[TableGroup]:
    """The chapter's tables, each with the tables of other sources that it matches best."""
    groups: list[TableGroup] = []
    for letter, study in chapter.items():
        for table in study.tables:
            if not any(table.rows):
                continue
            open_groups = [group for group in groups if letter not in group]
            # Results that were saved alone may stand side by side though their models differ.
            group = _best_group(table, open_groups, needs_same_model=bool(study.name))
            if group is None:
                groups.append({letter: table})
            else:
                group[letter] = table
    return groups


def matched_rows(group: TableGroup) -> list[MatchedRow]:
    """Every row that any of the tables has. The rows of one point stay together."""
    rows_by_letter = {letter: rows_by_key(table) for letter, table in group.items()}
    keys_by_point: dict[Point, list[RowKey]] = {}
    keys_of_all_tables: list[RowKey] = []
    for table_rows in rows_by_letter.values():
        keys_of_all_tables += table_rows.keys()
    for key in dict.fromkeys(keys_of_all_tables):
        keys_by_point.setdefault(key.point, []).append(key)

    head_columns = [*_parameters(first_table(group)), "candidate"]
    matched = []
    for keys in keys_by_point.values():
        # A row with no candidate stands in for all of its point's, if another source names them.
        keys_with_candidates = [key for key in keys if key.candidate]
        for key in keys_with_candidates or keys:
            values = [text or None for text in (*key.point, key.candidate)]
            head = dict(zip(head_columns, values, strict=True))
            rows = {letter: _find(rows, key) for letter, rows in rows_by_letter.items()}
            matched.append(MatchedRow(key, head, rows))
    return matched


def rows_by_key(table: TableRecord) -> dict[RowKey, Row]:
    parameters = _parameters(table)
    repeats = Counter[tuple[Point, str]]()
    rows = {}
    for row in table.rows:
        point = tuple(tables.words(row.get(name)) for name in parameters)
        candidate = tables.words(row.get("candidate"))
        rows[RowKey(point, candidate, repeats[point, candidate])] = row
        repeats[point, candidate] += 1
    return rows


def first_table(group: TableGroup) -> TableRecord:
    return next(iter(group.values()))


def is_timed(table: TableRecord) -> bool:
    return any("speedup" in row for row in table.rows)


def _chapter_for(result: StudyRecord, named: list[Chapter]) -> Chapter | None:
    """The first chapter whose study has a table that a result, saved alone, is another run of."""
    for chapter in named:
        study = next(iter(chapter.values()))
        for table in study.tables:
            if any(_is_another_run(saved, table) for saved in result.tables):
                return chapter
    return None


def _is_another_run(saved: TableRecord, table: TableRecord) -> bool:
    """Whether the tables share a model and two rows or, with no model, all the saved rows."""
    rows_needed = 2 if saved.model else max(2, len(saved.rows))
    return table.model == saved.model and _shared_row_count(table, saved) >= rows_needed


def _best_group(
    table: TableRecord, groups: list[TableGroup], needs_same_model: bool
) -> TableGroup | None:
    """Of the groups that share rows with the table, the one that is most like it."""

    def likeness(group: TableGroup) -> tuple[bool, bool, int]:
        other = first_table(group)
        same_model = other.model == table.model
        timed_alike = is_timed(other) == is_timed(table)
        return same_model, timed_alike, _shared_row_count(other, table)

    if needs_same_model:
        groups = [group for group in groups if first_table(group).model == table.model]
    groups = [group for group in groups if _shared_row_count(first_table(group), table) > 0]
    return max(groups, key=likeness, default=None)


def _shared_row_count(one: TableRecord, other: TableRecord) -> int:
    if _parameters(one) != _parameters(other):
        return 0
    our_rows = rows_by_key(one)
    their_rows = rows_by_key(other)
    # The two counts differ where one row stands in for a whole point.
    ours_in_theirs = sum(1 for key in our_rows if _find(their_rows, key))
    theirs_in_ours = sum(1 for key in their_rows if _find(our_rows, key))
    return max(ours_in_theirs, theirs_in_ours)


def _find(rows: Mapping[RowKey, Row], key: RowKey) -> Row | None:
    """The row with this key, or else the one row of its point, if that failed as a whole."""
    row = rows.get(key)
    if row or not key.candidate:
        return row or None
    return rows.get(RowKey(key.point, candidate="", repeat=0))


def _parameters(table: TableRecord) -> list[str]:
    return [key for key in table.keys if key != "candidate"]
