"""A Sphinx extension that runs studies with sphinx-gallery and renders what they show."""

import os
import re
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx_gallery.utils import get_md5sum

from benchbook import page
from benchbook._core.errors import ONCE_ALLOWED, ResultWarning
from benchbook._core.threads import default_threads
from benchbook._report import outlets
from benchbook._site import findings

__all__ = ["setup"]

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
    "within_subsection_order": "FileNameSortKey",
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "inspect_global_variables": False,
    "show_signature": False,
}


class _Page(outlets.Outlet):
    """Collects what a block of a study shows, until the gallery asks for it."""

    def __init__(self) -> None:
        self.markup: list[str] = []
        self.files: dict[str, bytes] = {}
        self.headline = self.last_sentence = ""
        self.busy = False

    def block(self, text: str, markup: str) -> None:
        self.markup.append(markup)
        self.busy |= 'class="bb-busy"' in markup

    def sentence(self, text: str, headline: bool) -> None:
        self.last_sentence, self.headline = text, text if headline else self.headline
        super().sentence(text, headline)

    def figure(self, figure: Figure) -> None:
        """The gallery's own scraper takes every open figure."""

    def file(self, name: str, content: bytes) -> None:
        self.files[name] = content


def _reset(gallery_conf: dict[str, Any], fname: str | None, when: str) -> None:
    outlets.gallery = _Page() if when == "before" else None
    warnings.simplefilter("error" if when == "before" else "default", ResultWarning)
    warnings.filterwarnings("ignore", f".*{ONCE_ALLOWED}", ResultWarning)  # Its row says it.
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
    shown = outlets.gallery
    assert isinstance(shown, _Page)
    rst = "".join(f"\n.. raw:: html\n\n{textwrap.indent(m, '    ')}\n" for m in shown.markup)
    script = Path(block_vars["target_file"])
    findings.write(script, shown.headline or shown.last_sentence, page.quick(), shown.busy)
    links = []
    for name, content in shown.files.items():
        path = script.parent / "results" / script.stem / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        links.append(f":download:`{name} <results/{script.stem}/{name}>`")
    shown.markup, shown.files = [], {}
    return f"{rst}\nDownload the results: {', '.join(links)}\n" if links else rst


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
    config.sphinx_gallery_conf = _GALLERY | config.sphinx_gallery_conf
    if only := os.environ.get("BENCHBOOK_ONLY"):
        names = [Path(only).stem, *_edited(Path(app.srcdir), config.sphinx_gallery_conf)]
        choice = "|".join(re.escape(name.removeprefix("plot_")) for name in names)
        config.sphinx_gallery_conf["filename_pattern"] = rf"[\\/](plot_)?({choice})\.py$"
    config.html_show_search_summary = False  # A browser cannot fetch summaries from file://.
    config.html_static_path = [*config.html_static_path, str(Path(__file__).with_name("_static"))]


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
    app.connect("config-inited", _configure, priority=5)
    app.connect("html-page-context", _mark_quick)
    # Every page is written again, so that none keeps the other mode's mark.
    app.connect("env-updated", lambda _, env: sorted(env.found_docs))
    app.add_directive("benchbook-studies", findings.Studies)
    app.add_css_file("benchbook.css", priority=900)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
