"""A Sphinx extension that runs studies with sphinx-gallery and renders what they show."""

import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sphinx.application import Sphinx
from sphinx.config import Config

from benchbook import page
from benchbook._core.errors import ResultWarning
from benchbook._core.machine import default_threads
from benchbook._report import outlets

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


class _Page:
    """Collects what a block of a study shows, until the gallery asks for it."""

    def __init__(self) -> None:
        self.markup: list[str] = []
        self.files: dict[str, bytes] = {}

    def block(self, text: str, markup: str) -> None:
        self.markup.append(markup)

    def figure(self, figure: Figure) -> None:
        """The gallery's own scraper takes every open figure."""

    def file(self, name: str, content: bytes) -> None:
        self.files[name] = content


def _reset(gallery_conf: dict[str, Any], fname: str | None, when: str) -> None:
    outlets.gallery = _Page() if when == "before" else None
    warnings.simplefilter("error" if when == "before" else "default", ResultWarning)
    if torch := sys.modules.get("torch"):
        torch.compiler.reset()
        torch.set_num_threads(default_threads())


def _scrape(block: object, block_vars: dict[str, Any], gallery_conf: dict[str, Any]) -> str:
    shown, outlets.gallery = outlets.gallery, _Page()
    assert isinstance(shown, _Page)
    rst = "".join(f"\n.. raw:: html\n\n{textwrap.indent(m, '    ')}\n" for m in shown.markup)
    script = Path(block_vars["target_file"])
    links = []
    for name, content in shown.files.items():
        path = script.parent / "results" / script.stem / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        links.append(f":download:`{name} <results/{script.stem}/{name}>`")
    return f"{rst}\nDownload the results: {', '.join(links)}\n" if links else rst


def _configure(app: Sphinx, config: Config) -> None:
    config.sphinx_gallery_conf = _GALLERY | config.sphinx_gallery_conf
    config.html_static_path = [*config.html_static_path, str(Path(__file__).with_name("_static"))]


def _mark_quick(app: Sphinx, name: str, template: str, context: dict[str, Any], _: object) -> None:
    if page.quick() and "body" in context:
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
    app.add_css_file("benchbook.css", priority=900)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
