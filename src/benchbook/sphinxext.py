"""A Sphinx extension that runs studies with sphinx-gallery and renders what they show."""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinx_gallery import gen_rst
from sphinx_gallery.utils import get_md5sum

from benchbook import page
from benchbook._core.errors import ResultWarning, Unavailable
from benchbook._core.privacy import redacted
from benchbook._core.threads import default_threads
from benchbook._report import ending, outlets
from benchbook._site import answers, findings, order, search
from benchbook._site.collector import Collector

__all__ = ["setup"]

# sphinx-gallery has no setting that lets a script end early and still count as a success.
_RUN_BLOCK = gen_rst._exec_and_get_memory
_GALLERY = {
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


def _reset(gallery_conf: dict[str, Any], fname: str | None, when: str) -> None:
    outlets.gallery = Collector() if when == "before" else None
    warnings.simplefilter("error" if when == "before" else "default", ResultWarning)
    if when == "before" and sys.stderr.isatty():
        print(f"Running {fname}", file=sys.stderr)
    # Two folders may each have a helper of the same name.
    folders = _folders(Path(gallery_conf["src_dir"]), gallery_conf, "examples_dirs")
    for name, module in list(sys.modules.items()):
        file = Path(str(getattr(module, "__dict__", {}).get("__file__")))
        if file.parent in folders or file.parent.parent in folders:
            del sys.modules[name]
    if torch := sys.modules.get("torch"):
        torch.compiler.reset()
        torch.set_num_threads(default_threads())


def _scrape(block: object, block_vars: dict[str, Any], gallery_conf: dict[str, Any]) -> str:
    assert isinstance(outlets.gallery, Collector)
    return outlets.gallery.scrape(block_vars)


def _run_block(*arguments: Any, **options: Any) -> Any:
    """Run a study's block, unless an earlier one raised ``Unavailable``."""
    collector = outlets.gallery
    if not isinstance(collector, Collector):
        return _RUN_BLOCK(*arguments, **options)
    if not collector.ended:
        try:
            return _RUN_BLOCK(*arguments, **options)
        except Unavailable as error:
            ending.explain(error)
            collector.ended = True
    ends_with_an_expression, memory_used = False, 0.0
    return ends_with_an_expression, memory_used


def _folders(source: Path, gallery_conf: dict[str, Any], key: str) -> list[Path]:
    given = gallery_conf[key]
    return [(source / name).resolve() for name in (given if isinstance(given, list) else [given])]


def _edited(source: Path, gallery_conf: dict[str, Any]) -> list[str]:
    """Studies that changed since they ran. Unless they run too, their pages lose their results."""
    edited = []
    folders = (_folders(source, gallery_conf, key) for key in ("examples_dirs", "gallery_dirs"))
    for scripts, pages in zip(*folders, strict=True):
        for stamp in pages.rglob("*.py.md5"):
            script = scripts / stamp.relative_to(pages).with_suffix("")
            if script.exists() and get_md5sum(script, mode="t") != stamp.read_text():
                edited.append(script.stem)
    return edited


def _configure(app: Sphinx, config: Config) -> None:
    try:
        answers.read_others()
    except (ValueError, OSError) as error:
        raise ConfigError(str(error)) from None
    config.sphinx_gallery_conf = given = _GALLERY | config.sphinx_gallery_conf
    folders = _folders(Path(app.srcdir), given, "examples_dirs") if "examples_dirs" in given else []
    if parts := [folder / path.parent for folder in folders for path in order.listed(folder)]:
        names = (os.path.relpath(part, Path(app.srcdir).resolve()) for part in parts)
        given.setdefault("subsection_order", [*dict.fromkeys(names), "*"])
    if only := os.environ.get("BENCHBOOK_ONLY"):
        studies = [Path(only).stem, *_edited(Path(app.srcdir), config.sphinx_gallery_conf)]
        choice = "|".join(re.escape(name.removeprefix("plot_")) for name in studies)
        config.sphinx_gallery_conf["filename_pattern"] = rf"[\\/](plot_)?({choice})\.py$"
    config.html_show_search_summary = False  # A browser cannot fetch summaries from file://.
    config.html_static_path = [*config.html_static_path, str(Path(__file__).with_name("_static"))]


def _redact_pages(app: Sphinx) -> None:
    """What a study prints may hold its user's paths. The search and the pages are made of these."""
    for folder in _folders(Path(app.srcdir), app.config.sphinx_gallery_conf, "gallery_dirs"):
        for path in [*folder.rglob("*.rst"), *folder.rglob("*.finding")]:
            text = path.read_text(encoding="utf-8")
            if redacted(text) != text:
                path.write_text(redacted(text), encoding="utf-8")


def _mark_quick(app: Sphinx, name: str, template: str, context: dict[str, Any], _: object) -> None:
    found = findings.read(Path(app.srcdir, name))  # A study's page may come from an earlier build.
    if (found["quick"] if found else page.quick()) and "body" in context:
        context["body"] = (
            '<p class="bb-quick"><strong>Quick build.</strong> The studies ran at small sizes and '
            f"for a short time, to show that they work.</p>{context['body']}"
        )


def setup(app: Sphinx) -> dict[str, Any]:
    """Add ``benchbook.sphinxext`` to ``extensions``, and name the folders in
    ``sphinx_gallery_conf``."""
    app.setup_extension("sphinx_gallery.gen_gallery")
    gen_rst._exec_and_get_memory = _run_block
    app.connect("config-inited", _configure, priority=5)
    app.connect("builder-inited", _redact_pages, priority=900)  # After the studies have run.
    app.connect("html-page-context", _mark_quick)
    # Every page is written again, so that none keeps the other mode's mark.
    app.connect("env-updated", lambda _, env: sorted(env.found_docs))
    app.connect("html-page-context", search.add_script)
    app.connect("doctree-read", answers.put_first, priority=400)  # Before images are collected.
    app.connect("build-finished", answers.write_results)
    app.connect("build-finished", search.write_passages)
    app.add_directive("benchbook-studies", answers.Studies)
    app.add_directive("benchbook-plot", answers.Plot)
    app.add_css_file("benchbook.css", priority=900)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
