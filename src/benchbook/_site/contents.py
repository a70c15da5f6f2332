"""The landing page's contents: each section, with its studies' questions, answers and plots."""

import html
import itertools
from pathlib import Path, PurePosixPath

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.docutils import SphinxDirective
from sphinx_gallery.gen_rst import extract_intro_and_title

from benchbook._report import displays
from benchbook._show import beside, blocks, matching
from benchbook._site import answers, findings
from benchbook._site.mirror import ACCEPTED_HEADERS


class Studies(SphinxDirective):
    """``.. benchbook-studies::`` lists each study's question, with its finding and its plot."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        page_names = findings.pages(Path(self.env.srcdir), self.config)
        content: list[nodes.Node] = []
        for folder, pages in itertools.groupby(page_names, key=_folder_of):
            content += self._section_opening(folder)
            content += [self._card(page_name) for page_name in pages]
        return [*content, answers.raw(blocks.as_html(_below_the_cards(self.env)))]

    def _section_opening(self, folder: PurePosixPath) -> list[nodes.Node]:
        """The title and the first paragraph of a section's header."""
        header = _header(self.env, folder)
        if header is None or not header.read_text("utf-8-sig").strip():
            return []
        opening, title = extract_intro_and_title(header, header.read_text("utf-8-sig"))
        heading = nodes.rubric(text=title, classes=["bb-section"])
        heading["heading-level"] = 2
        if opening == title:  # The header has no paragraph.
            return [heading]
        return [heading, nodes.paragraph(text=opening)]

    def _card(self, page_name: str) -> nodes.Node:
        source = Path(self.env.srcdir)
        finding = findings.read(source / page_name)
        words = nodes.container("", *self.parse_text_to_nodes(f":doc:`/{page_name}`"))
        card = nodes.container("", words, classes=["bb-study"])
        if finding is None:
            words += answers.raw(_answer_from_elsewhere(self.env, page_name))
            return card

        words += answers.raw(
            displays.answer_markup(displays.warn_if_busy(finding.text, finding.busy))
        )
        if finding.quick:
            words += nodes.paragraph(text=beside.QUICK_CAVEAT, classes=["bb-caption"])
        image = answers.answer_plot(source, page_name, finding)
        if image:
            phone_image = image.with_suffix(".phone.png")
            thumbnail = phone_image if (source / phone_image).exists() else image
            description = finding.alt or "Plot"
            card += nodes.image(uri=f"/{thumbnail}", alt=description, classes=["bb-thumbnail"])
        return card


def link_plots(app: Sphinx, tree: nodes.document, page_name: str) -> None:
    """Give each card's plot the address of its title, which is known only now."""
    for image in list(tree.findall(nodes.image)):
        if "bb-thumbnail" in image["classes"]:
            card = image.parent
            title_link = card.next_node(nodes.reference)
            link = nodes.reference("", "", refuri=title_link["refuri"], internal=True)
            image.replace_self(nodes.paragraph("", "", link))
            link += image


def _folder_of(page_name: str) -> PurePosixPath:
    return PurePosixPath(page_name).parent


def _header(env: BuildEnvironment, folder: PurePosixPath) -> Path | None:
    """The file that introduces a section. The top folder of a gallery is no section."""
    source = Path(env.srcdir)
    page_folder = (source / folder).resolve()
    for scripts, pages in findings.folders(source, env.config.sphinx_gallery_conf):
        if page_folder.parent != pages:
            continue
        for name in ACCEPTED_HEADERS:
            header = scripts / page_folder.name / name
            if header.is_file():
                return header
    return None


def _answer_from_elsewhere(env: BuildEnvironment, page_name: str) -> str:
    """The markup for a study that has not run here, with any other machine's answer."""
    text = answers.NOT_RUN
    chapter = answers.chapter_of(env, page_name)
    for letter, finding in beside.findings_by_letter(chapter).items():
        if letter != answers.THIS_SITE:
            text += f" On another machine, it answered: {finding}"
            break
    return blocks.printable_lines(f'<p class="tex2jax_ignore">{html.escape(text)}</p>')


def _below_the_cards(env: BuildEnvironment) -> list[blocks.Block]:
    """Where and when this site was measured, and then the studies that only others have."""
    sources = answers.sources(env)
    content: list[blocks.Block] = []
    origin = beside.origin_sentence(sources[0].studies)
    if origin:
        content.append(blocks.Words(origin))
    for chapter in matching.chapters(sources):
        if answers.THIS_SITE in chapter:
            continue
        first_study = next(iter(chapter.values()))
        content.append(blocks.Words(f"From elsewhere: {first_study.title or 'results'}", "heading"))
        content += beside.findings(chapter)
        content += beside.legend(sources, [chapter])
        content += beside.side_by_side(chapter)
    return content
