"""Put each study's answer under its title and on the landing page, with others' beside it."""

import html
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from docutils import nodes
from PIL import Image
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.docutils import SphinxDirective

from benchbook._core import files
from benchbook._core.site_records import SiteRecord
from benchbook._report import outlets, pictures
from benchbook._show import beside, blocks
from benchbook._show.sources import RESULTS, Source, read_all
from benchbook._site import findings

_others: list[Source] = []


def read_others() -> None:
    """Before any study runs, and before this build replaces a site that is among them."""
    _others[:] = read_all([*filter(None, os.environ.get("BENCHBOOK_WITH", "").split("\n"))], own=1)


class Plot(SphinxDirective):
    required_arguments, final_argument_whitespace = 1, True
    option_spec: ClassVar[dict[str, Any]] = {"alt": str}

    def run(self) -> list[nodes.Node]:
        page = PurePosixPath(self.env.docname)
        return _picture(self.env, page.parent / "images" / self.arguments[0], self.options["alt"])


class Studies(SphinxDirective):
    """``.. benchbook-studies::`` lists each study's question, with its finding and its plot."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        source, cards = Path(self.env.srcdir), list[nodes.Node]()
        for name in findings.pages(source, self.config):
            found = findings.read(source / name) or {"text": "It has not been run for this site."}
            words = nodes.container("", *self.parse_text_to_nodes(f":doc:`/{name}`"))
            text = outlets.warn_if_busy(found["text"], found.get("busy", False))
            words += _raw(f'<p class="tex2jax_ignore">{html.escape(text)}</p>')
            if found.get("quick"):
                words += nodes.paragraph(text=beside.QUICK_CAVEAT, classes=["bb-caption"])
            cards.append(card := nodes.container("", words, classes=["bb-study"]))
            if image := _headline(source, name, found):
                small = image.with_suffix(".phone.png")
                uri = f"/{small if (source / small).exists() else image}"
                card += nodes.image(uri=uri, alt=found["alt"] or "Plot", classes=["bb-thumbnail"])
        sources = _sources(self.env)
        own = [blocks.Words(beside.measured(sources[0].studies))] if sources[0].studies else []
        content: list[blocks.Block] = [*own]
        for chapter in (chapter for chapter in beside.chapters(sources) if "A" not in chapter):
            first = next(iter(chapter.values()))
            content.append(blocks.Words(f"From elsewhere: {first.title or 'results'}", "heading"))
            content += _beside(sources, chapter)
        return [*cards, _raw(blocks.as_html(content))]


def put_first(app: Sphinx, tree: nodes.document) -> None:
    source, name = Path(app.srcdir), app.env.docname
    found, page = findings.read(source / name), tree.next_node(nodes.section)
    if not found or not page:
        return
    app.env.note_reread()
    answer = nodes.container(classes=["bb-answer"])
    text = outlets.warn_if_busy(found["text"], found["busy"]).strip()
    if text:
        answer += _raw(outlets.answer_markup(text))
    if image := _headline(source, name, found):
        answer += _picture(app.env, image, found["alt"] or "Plot")
    study = findings.results(source / name)
    if study:
        answer += _raw(blocks.as_html([blocks.Words(beside.measured([study]))]))
    page.insert(1, answer)
    if study and _others:
        sources = _sources(app.env)
        chapter = next((c for c in beside.chapters(sources) if c.get("A") == study), {})
        if len(chapter) > 1:
            part = nodes.section("", nodes.title(text="On other machines"), ids=["bb-others"])
            part += _raw(blocks.as_html(_beside(sources, chapter)))
            parts = (n for n, child in enumerate(page.children) if isinstance(child, nodes.section))
            if (place := next(parts, None)) is None:
                answer += [nodes.rubric(text="On other machines"), part[1]]
            else:
                page.insert(place, part)


def write_results(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        source = Path(app.srcdir)
        studies = [
            replace(study, title=app.env.titles[name].astext())
            for name in findings.pages(source, app.config)
            if (study := findings.results(source / name))
        ]
        files.write(Path(app.outdir, RESULTS), "site", SiteRecord(studies))


def _sources(env: BuildEnvironment) -> list[Source]:
    source = Path(env.srcdir)
    studies = (findings.results(source / name) for name in findings.pages(source, env.config))
    return [Source("this site", [*filter(None, studies)]), *_others]


def _beside(sources: Sequence[Source], chapter: beside.Chapter) -> list[blocks.Block]:
    legend = beside.legend(sources, [chapter])
    return [*beside.findings(chapter), *legend, *beside.side_by_side(chapter)]


def _headline(source: Path, name: str, found: dict[str, Any]) -> PurePosixPath | None:
    page = PurePosixPath(name)
    image = page.parent / f"images/sphx_glr_{page.name}_{found.get('plot', 0):03}.png"
    return image if (source / image).exists() else None


def _picture(env: BuildEnvironment, image: PurePosixPath, alt: str) -> list[nodes.Node]:
    path = Path(env.srcdir, image)
    small = path.with_suffix(".phone.png")
    with Image.open(path) as opened:
        opening = pictures.opening(small.read_bytes() if small.exists() else None, opened.width)
    return [_raw(opening), nodes.image(uri=f"/{image}", alt=alt), _raw("</picture>")]


def _raw(markup: str) -> nodes.raw:
    return nodes.raw("", markup, format="html")
