"""``benchbook show``: saved results, or several side by side."""

from collections.abc import Sequence

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._report import kinds
from benchbook._report.document import document
from benchbook._report.result import _Result
from benchbook._show import beside, blocks, matching
from benchbook._show.blocks import Block, Words
from benchbook._show.sources import ResultSource, read_all


def show(
    paths: list[str],
    markdown: bool = False,
    html: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> str:
    """Read the results, write their page to ``html`` if it is given, and return their text."""
    if html is not None:
        require_writable(html, *paths)
    sources = read_all(paths, encoding=encoding, sheet=sheet)
    content = _content(sources) or [Words("There are no results.")]
    if html is not None:
        page = blocks.printable_lines(_page(sources, content))
        files.replace(html, page.encode())
    if markdown:
        return blocks.as_markdown(content)
    result = _only_result(sources)
    if result and kinds.KINDS[result._kind].prints_itself:
        return blocks.printable_lines(repr(result))
    return blocks.as_text(content)


def _only_result(sources: Sequence[ResultSource]) -> _Result | None:
    """The result, if all that is shown is one saved result."""
    return sources[0].result if len(sources) == 1 else None


def _content(sources: Sequence[ResultSource]) -> list[Block]:
    chapters = matching.chapters(sources)
    content: list[Block] = []
    if not _only_result(sources):  # A result's own caption says where it was measured.
        content += beside.legend(sources, chapters)
    for chapter in chapters:
        heading = _heading(chapter, is_only_chapter=len(chapters) == 1)
        if heading:
            content.append(Words(heading, "heading"))
        content += _chapter_body(chapter, has_several_sources=len(sources) > 1)
    return content


def _heading(chapter: matching.Chapter, is_only_chapter: bool) -> str | None:
    study = next(iter(chapter.values()))
    # A saved result's title is its model, which need not be that of the results beside it.
    title_fits_all = bool(study.name) or len(chapter) == 1
    if study.title and title_fits_all:
        return study.title
    if is_only_chapter:
        return None
    return study.name or "Results of no study"


def _chapter_body(chapter: matching.Chapter, has_several_sources: bool) -> list[Block]:
    letter, study = next(iter(chapter.items()))
    if not has_several_sources:
        return list(beside.whole(study))
    if len(chapter) == 1 and not study.name:
        return [Words(f"Only {letter} has this."), *beside.whole(study)]
    return [*beside.findings(chapter), *beside.side_by_side(chapter)]


def _page(sources: Sequence[ResultSource], content: list[Block]) -> str:
    result = _only_result(sources)
    if result:
        kind = kinds.KINDS[result._kind]
        if kind.prints_itself or result._is_model():
            make_page = kinds.imported(kind.page)
            return str(make_page(result))
    names = ", ".join(source.name for source in sources)
    return document(f"benchbook show: {names}", f"<section>{blocks.as_html(content)}</section>")
