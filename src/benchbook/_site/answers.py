"""Put each study's answer under its title and on the landing page, with others' beside it."""

import html
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from docutils import nodes
from docutils.parsers.rst import directives
from PIL import Image
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.docutils import SphinxDirective

from benchbook._core import files
from benchbook._core.site_records import SiteRecord, StudyRecord
from benchbook._report import displays, pictures
from benchbook._show import beside, blocks, matching
from benchbook._show.sources import RESULTS, ResultSource, read_all
from benchbook._site import findings
from benchbook._site.findings import Finding

# Each source goes by a letter, and this site is the first.
_THIS_SITE = "A"
_OTHERS_TITLE = "On other machines"
_NOT_RUN = Finding("It has not been run for this site.", plot=0)  # No plot has that number.

#: The results that ``--with`` names.
_other_sources: list[ResultSource] = []


def read_others() -> None:
    """Read the results of ``--with``: before any study runs, and before this site replaces them."""
    lines = os.environ.get("BENCHBOOK_WITH", "").split("\n")
    paths = [line for line in lines if line]
    _other_sources[:] = read_all(paths, own=1)


class Plot(SphinxDirective):
    """``.. benchbook-plot:: FILE`` shows a study's plot, or on a phone its narrow version."""

    required_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Any]] = {"alt": directives.unchanged}

    def run(self) -> list[nodes.Node]:
        image = PurePosixPath(self.env.docname).parent / "images" / self.arguments[0]
        return _picture(self.env, image, self.options["alt"])


class Studies(SphinxDirective):
    """``.. benchbook-studies::`` lists each study's question, with its finding and its plot."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        page_names = findings.pages(Path(self.env.srcdir), self.config)
        cards = [self._card(page_name) for page_name in page_names]
        return [*cards, _raw(blocks.as_html(_below_the_cards(self.env)))]

    def _card(self, page_name: str) -> nodes.Node:
        source = Path(self.env.srcdir)
        finding = findings.read(source / page_name) or _NOT_RUN
        answer = displays.warn_if_busy(finding.text, finding.busy)

        title_link = self.parse_text_to_nodes(f":doc:`/{page_name}`")
        words = nodes.container("", *title_link)
        words += _raw(f'<p class="tex2jax_ignore">{html.escape(answer)}</p>')
        if finding.quick:
            words += nodes.paragraph(text=beside.QUICK_CAVEAT, classes=["bb-caption"])
        card = nodes.container("", words, classes=["bb-study"])

        image = _answer_plot(source, page_name, finding)
        if image:
            phone_image = image.with_suffix(".phone.png")
            thumbnail = phone_image if (source / phone_image).exists() else image
            description = finding.alt or "Plot"
            card += nodes.image(uri=f"/{thumbnail}", alt=description, classes=["bb-thumbnail"])
        return card


def _below_the_cards(env: BuildEnvironment) -> list[blocks.Block]:
    """Where and when this site was measured, and then the studies that only others have."""
    sources = _sources(env)
    own_studies = sources[0].studies
    content: list[blocks.Block] = []
    if own_studies:
        content.append(blocks.Words(beside.origin_sentence(own_studies)))
    for chapter in matching.chapters(sources):
        if _THIS_SITE in chapter:
            continue
        first_study = next(iter(chapter.values()))
        content.append(blocks.Words(f"From elsewhere: {first_study.title or 'results'}", "heading"))
        content += _side_by_side(sources, chapter)
    return content


def put_first(app: Sphinx, tree: nodes.document) -> None:
    """Put a study's answer right below its title, and other machines' results after its opening."""
    page_path = Path(app.srcdir, app.env.docname)
    finding = findings.read(page_path)
    page = tree.next_node(nodes.section)
    if not finding or not page:
        return
    app.env.note_reread()
    study = findings.results(page_path)
    answer = _answer(app.env, finding, study)
    page.insert(1, answer)

    comparison = _against_others(app.env, study) if study else []
    if not comparison:
        return
    markup = _raw(blocks.as_html(comparison))
    first_section = page.first_child_matching_class(nodes.section)
    if first_section is None:  # A new section would seem to hold all the rest of the page.
        answer += [nodes.rubric(text=_OTHERS_TITLE), markup]
    else:
        section = nodes.section("", nodes.title(text=_OTHERS_TITLE), markup, ids=["bb-others"])
        page.insert(first_section, section)


def _answer(env: BuildEnvironment, finding: Finding, study: StudyRecord | None) -> nodes.container:
    """The answer in words, its plot, and where and when it was measured."""
    answer = nodes.container(classes=["bb-answer"])
    text = displays.warn_if_busy(finding.text, finding.busy).strip()
    if text:
        answer += _raw(displays.answer_markup(text))
    image = _answer_plot(Path(env.srcdir), env.docname, finding)
    if image:
        answer += _picture(env, image, finding.alt or "Plot")
    if study:
        answer += _raw(blocks.as_html([blocks.Words(beside.origin_sentence([study]))]))
    return answer


def _against_others(env: BuildEnvironment, study: StudyRecord) -> list[blocks.Block]:
    """The study beside the same one from other sources, or nothing if none of them has it."""
    if not _other_sources:
        return []
    sources = _sources(env)
    for chapter in matching.chapters(sources):
        if chapter.get(_THIS_SITE) == study:
            return _side_by_side(sources, chapter) if len(chapter) > 1 else []
    return []


def write_results(app: Sphinx, error: Exception | None) -> None:
    """Write the site's ``results.json``, which another site can show beside its own."""
    if error is not None or app.builder.format != "html":
        return
    studies = []
    for page_name, study in _studies_by_page(app.env):
        title = app.env.titles[page_name].astext()
        studies.append(replace(study, title=title))
    files.write(Path(app.outdir, RESULTS), "site", SiteRecord(studies))


def _studies_by_page(env: BuildEnvironment) -> list[tuple[str, StudyRecord]]:
    """The page's name and the results of each study that has run, in the site's order."""
    source = Path(env.srcdir)
    studies = []
    for page_name in findings.pages(source, env.config):
        study = findings.results(source / page_name)
        if study:
            studies.append((page_name, study))
    return studies


def _sources(env: BuildEnvironment) -> list[ResultSource]:
    own_studies = [study for _, study in _studies_by_page(env)]
    return [ResultSource("this site", own_studies), *_other_sources]


def _side_by_side(sources: Sequence[ResultSource], chapter: matching.Chapter) -> list[blocks.Block]:
    legend = beside.legend(sources, [chapter])
    return [*beside.findings(chapter), *legend, *beside.side_by_side(chapter)]


def _answer_plot(source: Path, page_name: str, finding: Finding) -> PurePosixPath | None:
    """The path within the project of the plot that shows the answer, if the study drew any."""
    page = PurePosixPath(page_name)
    image = page.parent / "images" / f"sphx_glr_{page.name}_{finding.plot:03}.png"
    return image if (source / image).exists() else None


def _picture(env: BuildEnvironment, image: PurePosixPath, description: str) -> list[nodes.Node]:
    """An image within a ``<picture>`` element, which gives a phone the narrow version."""
    path = Path(env.srcdir, image)
    phone_path = path.with_suffix(".phone.png")
    phone_picture = phone_path.read_bytes() if phone_path.exists() else None
    with Image.open(path) as wide_picture:
        opening_tag = pictures.picture_start_tags(phone_picture, wide_picture.width)
    return [_raw(opening_tag), nodes.image(uri=f"/{image}", alt=description), _raw("</picture>")]


def _raw(markup: str) -> nodes.raw:
    return nodes.raw("", markup, format="html")
