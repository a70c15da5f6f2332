"""Put each study's answer under its title, with those of other machines beside it."""

import os
from collections.abc import Iterable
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

#: Each source goes by a letter, and this site is the first.
THIS_SITE = "A"
NOT_RUN = "It has not been run for this site."
_OTHERS_TITLE = "On other machines"

#: The results that ``--with`` names.
_named_sources: list[ResultSource] = []
#: The results that are kept with the studies.
_recorded_sources: list[ResultSource] = []


def read_others(script_folders: Iterable[Path]) -> None:
    """Read other machines' results: before any study runs, and before this site replaces them."""
    lines = os.environ.get("BENCHBOOK_WITH", "").split("\n")
    named_paths = [line for line in lines if line]
    encoding = os.environ.get("BENCHBOOK_WITH_ENCODING") or None
    sheet = os.environ.get("BENCHBOOK_WITH_SHEET") or None
    _named_sources[:] = read_all(named_paths, own=1, encoding=encoding, sheet=sheet)

    recorded_paths = []
    for folder in script_folders:
        recorded_paths += findings.recorded_results(folder)
    _recorded_sources[:] = read_all(recorded_paths, own=1 + len(named_paths))


class Plot(SphinxDirective):
    """``.. benchbook-plot:: FILE`` shows a study's plot, or on a phone its narrow version."""

    required_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Any]] = {"alt": directives.unchanged}

    def run(self) -> list[nodes.Node]:
        image = PurePosixPath(self.env.docname).parent / "images" / self.arguments[0]
        return _picture(self.env, image, self.options["alt"])


def put_first(app: Sphinx, tree: nodes.document) -> None:
    """Put a study's answer right below its title, and other machines' results after its opening."""
    page = tree.next_node(nodes.section)
    if not page or app.env.docname not in findings.pages(Path(app.srcdir), app.config):
        return
    app.env.note_reread()
    answer = _answer(app.env)
    page.insert(1, answer)

    chapter = chapter_of(app.env, app.env.docname)
    if len(chapter) == 1:
        return
    markup = raw(_against_others(app.env, chapter))
    first_section = page.first_child_matching_class(nodes.section)
    if first_section is None:  # A new section would seem to hold all the rest of the page.
        answer += nodes.container("", nodes.rubric(text=_OTHERS_TITLE), markup, ids=["bb-others"])
    else:
        section = nodes.section("", nodes.title(text=_OTHERS_TITLE), markup, ids=["bb-others"])
        page.insert(first_section, section)


def _answer(env: BuildEnvironment) -> nodes.container:
    """The answer in words, its plot, and where and when it was measured."""
    source = Path(env.srcdir)
    finding = findings.read(source / env.docname)
    answer = nodes.container(classes=["bb-answer"])
    if finding is None:
        answer += raw(displays.answer_markup(NOT_RUN))
        return answer

    text = displays.warn_if_busy(finding.text, finding.busy).strip()
    if text:
        answer += raw(displays.answer_markup(text))
    image = answer_plot(source, env.docname, finding)
    if image:
        answer += _picture(env, image, finding.alt or "Plot")
    study = findings.results(source / env.docname)
    if study:
        answer += raw(blocks.as_html([blocks.Words(beside.origin_sentence([study]))]))
    return answer


def _against_others(env: BuildEnvironment, chapter: matching.Chapter) -> str:
    """The others' findings, and the tables side by side, which only --with unfolds."""
    others = {letter: study for letter, study in chapter.items() if letter != THIS_SITE}
    other_findings = list(beside.findings(chapter, among=others))
    words = blocks.as_html([*other_findings, *beside.legend(sources(env), [others])])
    tables = blocks.as_html(beside.side_by_side(chapter))
    if not tables:
        return words
    opening_tag = "<details open>" if _named_sources else "<details>"
    summary = f"<summary>The tables side by side, where {THIS_SITE} is this site</summary>"
    return f"{words}{opening_tag}{summary}{tables}</details>"


def chapter_of(env: BuildEnvironment, page_name: str) -> matching.Chapter:
    """A page's study as each source has it."""
    all_sources = sources(env)
    position = findings.pages(Path(env.srcdir), env.config).index(page_name)
    study = all_sources[0].studies[position]
    chapters = matching.chapters(all_sources)
    return next(chapter for chapter in chapters if chapter.get(THIS_SITE) is study)


def sources(env: BuildEnvironment) -> list[ResultSource]:
    """This site, with a study for every page whether it has run or not, and then the others."""
    source = Path(env.srcdir)
    own_studies = []
    for page_name in findings.pages(source, env.config):
        page = source / page_name
        own_studies.append(findings.results(page) or _without_results(page))
    own_runs = {_run_of(study) for study in own_studies}
    others = list(_named_sources)
    for recorded in _recorded_sources:  # This site may be the one that was recorded.
        studies = [study for study in recorded.studies if _run_of(study) not in own_runs]
        others.append(replace(recorded, studies=studies))
    return [ResultSource("this site", own_studies), *others]


def _run_of(study: StudyRecord) -> tuple[str, str | None, str]:
    """What tells one run of a study from every other."""
    return study.name, study.measured_at, study.finding


def _without_results(page: Path) -> StudyRecord:
    script = page.with_name(f"{page.name}.py")
    return StudyRecord(
        name=findings.study_name(script),
        title="",
        finding=NOT_RUN,
        machines=[],
        measured_at=None,
        tables=[],
        script_digest=findings.script_digest(script),
    )


def write_results(app: Sphinx, error: Exception | None) -> None:
    """Write the site's ``results.json``, which another site can show beside its own."""
    if error is not None or app.builder.format != "html":
        return
    source = Path(app.srcdir)
    studies = []
    for page_name in findings.pages(source, app.config):
        study = findings.results(source / page_name)
        if study:
            studies.append(replace(study, title=app.env.titles[page_name].astext()))
    files.write(Path(app.outdir, RESULTS), "site", SiteRecord(studies))


def answer_plot(source: Path, page_name: str, finding: Finding) -> PurePosixPath | None:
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
    return [raw(opening_tag), nodes.image(uri=f"/{image}", alt=description), raw("</picture>")]


def raw(markup: str) -> nodes.raw:
    return nodes.raw("", markup, format="html")
