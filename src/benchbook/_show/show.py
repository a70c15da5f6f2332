"""``benchbook show``: saved results, or several side by side."""

from collections.abc import Iterator, Sequence

from benchbook._core import files
from benchbook._core.arguments import require_writable
from benchbook._models.generate.page import generation_page
from benchbook._models.generate.result import Generation
from benchbook._models.run.page import run_page
from benchbook._models.tune.page import tune_page
from benchbook._models.tune.result import Tuning
from benchbook._report.document import document
from benchbook._report.results import Comparison, Sweep
from benchbook._show import beside, blocks
from benchbook._show.blocks import Block, Words
from benchbook._show.sources import Source, read_all


def show(
    paths: list[str],
    markdown: bool = False,
    html: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> str:
    """The text to print."""
    if html is not None:
        require_writable(html, *paths)
    sources = read_all(paths, encoding=encoding, sheet=sheet)
    content = [*_content(sources)] or [Words("There are no results.")]
    if html is not None:
        files.replace(html, blocks.harmless(_page(sources, content)).encode())
    if markdown:
        return blocks.as_markdown(content)
    if not sources[1:] and isinstance(result := sources[0].result, Tuning | Generation):
        return blocks.harmless(repr(result))
    return blocks.as_text(content)


def _content(sources: Sequence[Source]) -> Iterator[Block]:
    chapters = beside.chapters(sources)
    if sources[1:] or not sources[0].result:
        yield from beside.legend(sources, chapters)
    for chapter in chapters:
        first, *others = chapter.values()
        if title := first.title if first.name or not others else "":
            yield Words(title, "heading")
        elif chapters[1:]:
            yield Words(first.name or "Results of no study", "heading")
        if others or (first.name and sources[1:]):
            yield from beside.findings(chapter)
            yield from beside.side_by_side(chapter)
        else:
            yield from [Words(f"Only {next(iter(chapter))} has this.")] if sources[1:] else []
            yield from beside.whole(first)


def _page(sources: Sequence[Source], content: list[Block]) -> str:
    result = None if sources[1:] else sources[0].result
    if isinstance(result, Tuning):
        return tune_page(result)
    if isinstance(result, Generation):
        return generation_page(result)
    if isinstance(result, Comparison | Sweep) and result._is_model():
        return run_page(result)
    title = f"benchbook show: {', '.join(source.name for source in sources)}"
    return document(title, f"<section>{blocks.as_html(content)}</section>")
