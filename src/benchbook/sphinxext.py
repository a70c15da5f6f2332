"""A Sphinx extension that runs studies with sphinx-gallery and renders what they show."""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.errors import ConfigError
from sphinx_gallery import gen_rst
from sphinx_gallery.utils import get_md5sum

from benchbook import page
from benchbook._core.errors import BadInput, ResultWarning, Unavailable
from benchbook._core.log import logger
from benchbook._core.privacy import redacted
from benchbook._core.threads import default_threads
from benchbook._report import displays, ending
from benchbook._site import answers, contents, downloads, findings, links, log_relay, order, search
from benchbook._site.collector import Collector

__all__ = ["setup"]

# sphinx-gallery has no setting that lets a script end early and still count as a success.
_ORIGINAL_RUN_BLOCK = gen_rst._exec_and_get_memory
_GALLERY_DEFAULTS = {
    # The gallery's cache sees only a script's text, not the machine, libraries or mode.
    "run_stale_examples": True,
    "abort_on_example_error": True,
    "parallel": False,
    "image_scrapers": ("benchbook.sphinxext._scrape", "matplotlib"),
    "reset_modules": ("matplotlib", "benchbook.sphinxext._reset"),
    "reset_modules_order": "both",
    "capture_repr": ("_repr_html_",),
    "image_srcset": ["2x"],
    "thumbnail_size": (640, 400),
    "within_subsection_order": "benchbook._site.order.Contents",
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "inspect_global_variables": False,
    "show_signature": False,
}
_QUICK_BANNER = (
    '<p class="bb-quick"><strong>Quick build.</strong> The studies ran at small sizes and '
    "for a short time, to show that they work.</p>"
)


def setup(app: Sphinx) -> dict[str, Any]:
    """Sphinx calls this once ``extensions`` has ``benchbook.sphinxext``.

    Name the folders in ``sphinx_gallery_conf``.
    """
    app.setup_extension("sphinx_gallery.gen_gallery")
    gen_rst._exec_and_get_memory = _run_block
    app.connect("config-inited", _configure, priority=5)
    app.connect("builder-inited", _redact_pages, priority=900)  # After the studies have run.
    app.connect("html-page-context", _mark_quick)
    app.connect("env-updated", _pages_to_write_again)
    app.connect("html-page-context", search.add_script)
    app.connect("doctree-read", answers.put_first, priority=400)  # Before images are collected.
    app.connect("doctree-read", links.link_studies)
    app.connect("doctree-resolved", contents.link_plots)
    app.connect("html-page-context", downloads.add_scripts)
    app.connect("build-finished", answers.write_results)
    app.connect("build-finished", search.write_passages)
    app.connect("build-finished", _turn_jekyll_off)
    app.add_directive("benchbook-studies", contents.Studies)
    app.add_directive("benchbook-plot", answers.Plot)
    app.add_css_file("benchbook.css", priority=900)
    return {"parallel_read_safe": True, "parallel_write_safe": True}


def _configure(app: Sphinx, config: Config) -> None:
    source = Path(app.srcdir)
    gallery_conf = _GALLERY_DEFAULTS | config.sphinx_gallery_conf
    try:
        answers.read_others(scripts for scripts, _ in findings.folders(source, gallery_conf))
        sections = _listed_sections(source, gallery_conf)
    except (BadInput, OSError) as error:
        raise ConfigError(str(error)) from None
    if sections:
        gallery_conf.setdefault("subsection_order", [*sections, "*"])

    only = os.environ.get("BENCHBOOK_ONLY")
    if only:
        studies = [Path(only).stem, *_edited_studies(source, gallery_conf)]
        any_study = "|".join(re.escape(name.removeprefix("plot_")) for name in studies)
        gallery_conf["filename_pattern"] = rf"[\\/](plot_)?({any_study})\.py$"

    config.sphinx_gallery_conf = gallery_conf
    config.html_static_path = [*config.html_static_path, str(Path(__file__).with_name("_static"))]


def _listed_sections(source: Path, gallery_conf: dict[str, Any]) -> list[str]:
    """The studies' folders in the order of ``contents.txt``, relative to the project."""
    sections = []
    for folder, _ in findings.folders(source, gallery_conf):
        for study in order.listed(folder):
            section = os.path.relpath(folder / study.parent, source.resolve())
            if section not in sections:
                sections.append(section)
    return sections


def _edited_studies(source: Path, gallery_conf: dict[str, Any]) -> list[str]:
    """Studies that changed since they ran. Unless they run too, their pages lose their results."""
    edited = []
    for scripts, pages in findings.folders(source, gallery_conf):
        for checksum_file in pages.rglob("*.py.md5"):
            script = scripts / checksum_file.relative_to(pages).with_suffix("")
            if script.exists() and get_md5sum(script, mode="t") != checksum_file.read_text():
                edited.append(script.stem)
    return edited


def _reset(gallery_conf: dict[str, Any], fname: str | None, when: str) -> None:
    """sphinx-gallery calls this before and after each study, and fixes the parameters' names."""
    if when == "before":
        _start_study(fname)
    else:
        _end_study()
    _forget_helper_modules(gallery_conf)
    torch = sys.modules.get("torch")
    if torch:
        torch.compiler.reset()
        torch.set_num_threads(default_threads())


def _start_study(script_name: str | None) -> None:
    displays.gallery = Collector()
    warnings.simplefilter("error", ResultWarning)
    # A study or a library may give the root logger a handler, which would write into the page.
    logger.propagate = False
    if log_relay.is_sending():
        log_relay.announce(script_name)
    elif sys.stderr.isatty():
        print(f"Running {script_name}", file=sys.stderr)


def _end_study() -> None:
    displays.gallery = None
    warnings.simplefilter("default", ResultWarning)
    logger.propagate = True
    log_relay.announce(None)


def _forget_helper_modules(gallery_conf: dict[str, Any]) -> None:
    """Unload the modules that lie beside the studies. Two folders may each have a ``helper.py``."""
    source = Path(gallery_conf["src_dir"])
    folders = [scripts for scripts, _ in findings.folders(source, gallery_conf)]
    for name, module in list(sys.modules.items()):
        # To ask a lazy module for an attribute could make it load.
        attributes = getattr(module, "__dict__", {})
        file = Path(str(attributes.get("__file__")))
        if file.parent in folders or file.parent.parent in folders:
            del sys.modules[name]


def _run_block(*arguments: Any, **options: Any) -> Any:
    """Run a study's block, unless an earlier one raised ``Unavailable``."""
    collector = displays.gallery
    if not isinstance(collector, Collector):
        return _ORIGINAL_RUN_BLOCK(*arguments, **options)
    if not collector.ended:
        try:
            return _ORIGINAL_RUN_BLOCK(*arguments, **options)
        except Unavailable as error:
            ending.explain(error)
            collector.ended = True
    ends_with_an_expression = False
    memory_used = 0.0
    return ends_with_an_expression, memory_used


def _scrape(block: object, block_vars: dict[str, Any], gallery_conf: dict[str, Any]) -> str:
    """sphinx-gallery calls this after each block, for the block's part of the page."""
    assert isinstance(displays.gallery, Collector)
    return displays.gallery.scrape(block_vars)


def _redact_pages(app: Sphinx) -> None:
    """Take the user's paths out of what the studies printed, before pages and search are made."""
    for _, folder in findings.folders(Path(app.srcdir), app.config.sphinx_gallery_conf):
        for path in [*folder.rglob("*.rst"), *folder.rglob("*.finding")]:
            text = path.read_text(encoding="utf-8")
            shareable = redacted(text)
            if shareable != text:
                path.write_text(shareable, encoding="utf-8")


def _pages_to_write_again(app: Sphinx, env: BuildEnvironment) -> list[str]:
    """Every page, so that none keeps the banner of an earlier, quick build."""
    return sorted(env.found_docs)


def _turn_jekyll_off(app: Sphinx, error: Exception | None) -> None:
    """GitHub Pages would otherwise drop ``_static``. Sphinx's own extension deletes a CNAME."""
    if error is None and app.builder.format == "html":
        Path(app.outdir, ".nojekyll").touch()


def _mark_quick(
    app: Sphinx, page_name: str, template: str, context: dict[str, Any], tree: object
) -> None:
    """Put a banner on a page from a quick build. A study's page may be from an earlier build."""
    finding = findings.read(Path(app.srcdir, page_name))
    is_quick = finding.quick if finding else page.quick()
    if is_quick and "body" in context:
        context["body"] = _QUICK_BANNER + context["body"]
