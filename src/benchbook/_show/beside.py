"""Set several sources' studies side by side. Their times are shown, but never paired."""

from collections.abc import Container, Iterator, Sequence

import pandas as pd

from benchbook._core.site_records import StudyRecord, TableRecord
from benchbook._report import displays, units
from benchbook._show import matching, merging
from benchbook._show.blocks import Block, Words
from benchbook._show.matching import Chapter, TableGroup
from benchbook._show.sources import ResultSource

QUICK_CAVEAT = "From a quick run, at small sizes."
_METHOD = (
    "Each speed-up is over that run's own baseline, with its 95% interval. To be called "
    f"larger, its interval must lie more than {merging.RUN_TO_RUN_SHARE:.0%} above all the others. "
    "Times come from different runs, so they are not paired and get no verdict."
)
_OTHER_SIZES = "A quick run has other sizes, so these are not compared."
_OTHER_SCRIPT = "These ran different versions of the study, so they are not compared."


def legend(sources: Sequence[ResultSource], shown: Sequence[Chapter]) -> Iterator[Words]:
    """A line for each source in these chapters, with its letter, machine, date and versions."""
    for letter, source in matching.by_letter(sources).items():
        studies = [chapter[letter] for chapter in shown if letter in chapter]
        if not studies:
            continue
        origin = origin_sentence(studies, named=True)
        if len(sources) == 1:
            yield Words(origin or source.name)
        else:
            yield Words(f"{letter} is {source.name}. {origin}".strip())


def origin_sentence(studies: Sequence[StudyRecord], named: bool = False) -> str:
    """A sentence on when and where the studies were measured. ``named`` adds machines' names."""
    machines = [machine for study in studies for machine in study.machines]
    dates = [units.moment(study.measured_at) for study in studies if study.measured_at]
    if not machines or not dates:
        return ""
    when = min(dates)
    if max(dates) != when:
        when += f" to {max(dates)}"
    descriptions = [f"{machine.name}: {machine}" if named else str(machine) for machine in machines]
    where = "; and on ".join(dict.fromkeys(descriptions))
    return f"Measured {when} on {where}."


def whole(study: StudyRecord) -> Iterator[Block]:
    """A study by itself: its finding, and each table with its notes."""
    finding = _finding_with_caveats(study)
    if finding:
        yield Words(finding, "finding")
    for table in study.tables:
        if table.model and study.name:  # A study with no name has its model as its title.
            yield Words(table.model)
        if any(table.rows):
            yield pd.DataFrame(table.rows)
        if table.notes:
            yield Words(" ".join(table.notes))


def findings(chapter: Chapter, among: Container[str] | None = None) -> Iterator[Words]:
    """Each source's finding, after its letter. ``among`` limits the letters."""
    for letter, finding in findings_by_letter(chapter).items():
        if among is None or letter in among:
            yield Words(f"{letter}: {finding}", "finding")


def findings_by_letter(chapter: Chapter) -> dict[str, str]:
    """The findings that the sources have, each with what its reader should beware of."""
    first_letter, first = next(iter(chapter.items()))
    texts = {}
    for letter, study in chapter.items():
        text = _finding_with_caveats(study)
        if _scripts_differ([first, study]):
            is_earlier = not first.measured_at or (study.measured_at or "") < first.measured_at
            if is_earlier:
                text += " The study has changed since this was measured."
            else:
                text += f" The study had changed since {first_letter} was measured."
        if text:
            texts[letter] = text.strip()
    return texts


def _scripts_differ(studies: Sequence[StudyRecord]) -> bool:
    return len({study.script_digest for study in studies} - {None}) > 1


def side_by_side(chapter: Chapter) -> Iterator[Block]:
    """The chapter's tables. Runs that can be ranked with the first stand apart from the rest."""
    first = next(iter(chapter.values()))
    alike = {}
    unlike = {}
    for letter, study in chapter.items():
        if study.quick == first.quick and not _scripts_differ([first, study]):
            alike[letter] = study
        else:
            unlike[letter] = study
    if len(alike) > 1 and unlike:
        yield from _tables(alike)
        yield from _tables(unlike)
    else:
        yield from _tables(chapter)


def _tables(chapter: Chapter) -> Iterator[Block]:
    """The chapter's tables that were measured or, if none was, all of them."""
    groups = matching.table_groups(chapter)
    measured_groups = [group for group in groups if _is_measured(group)]
    has_same_sizes = len({study.quick for study in chapter.values() if study.tables}) <= 1
    has_same_script = not _scripts_differ(list(chapter.values()))
    for group in measured_groups or groups:
        yield from _what_ran(group)
        yield from _merged_table(group, is_same_work=has_same_sizes and has_same_script)
        for letter, table in group.items():
            # Where the legend has no machine for a source, only its notes say where it ran.
            if table.notes and not chapter[letter].machines:
                yield Words(f"{letter}: {' '.join(table.notes)}")
    if any(_is_timed(group) for group in groups):
        sentences = [_METHOD]
        if not has_same_sizes:
            sentences.append(_OTHER_SIZES)
        if not has_same_script:
            sentences.append(_OTHER_SCRIPT)
        yield Words(" ".join(sentences))


def _finding_with_caveats(study: StudyRecord) -> str:
    text = displays.warn_if_busy(study.finding, study.busy)
    if study.quick:
        text += f" {QUICK_CAVEAT}"
    return text.strip()


def _is_timed(group: TableGroup) -> bool:
    return any(matching.is_timed(table) for table in group.values())


def _is_measured(group: TableGroup) -> bool:
    """Whether the tables hold speed-ups or come from a result. Only a result's table has notes."""
    return _is_timed(group) or any(table.notes for table in group.values())


def _what_ran(group: TableGroup) -> Iterator[Words]:
    """Name the model, its inputs and its threads: once, or for each source if they differ."""
    workloads = {letter: _workload(table) for letter, table in group.items()}
    known = {letter: workload for letter, workload in workloads.items() if workload}
    distinct = set(known.values())
    if len(distinct) == 1:
        yield Words(f"This is for {distinct.pop()}.")
    elif distinct:
        yield Words(" ".join(f"{letter} ran {workload}." for letter, workload in known.items()))


def _workload(table: TableRecord) -> str:
    settings = []
    if table.inputs:
        settings.append(table.inputs)
    if table.threads:
        settings.append("1 thread" if table.threads == 1 else f"{table.threads} threads")
    if not settings:
        return table.model or ""
    return f"{table.model or 'the candidates'} with {' and '.join(settings)}"


def _merged_table(group: TableGroup, is_same_work: bool) -> Iterator[Block]:
    if not _is_timed(group):
        yield merging.merged_columns(group)
        return
    reason = _why_not_ranked(group)
    if reason:
        yield Words(reason)
    yield merging.merged_speedups(group, ranked=is_same_work and not reason)


def _why_not_ranked(group: TableGroup) -> str | None:
    """Runs of a model are ranked only if they ran the same content on the same inputs."""
    if len(group) < 2 or not any(table.model for table in group.values()):
        return None
    without_digest = [letter for letter, table in group.items() if not table.digest]
    if without_digest:
        return (
            "These runs are not ranked, since the model's content and inputs are not recorded in "
            f"{' and '.join(without_digest)}."
        )
    if len({table.digest for table in group.values()}) > 1:
        return "These runs are not ranked, since their models' content or their inputs differ."
    return None
