"""Give the search each page's paragraphs, as a script: from ``file://`` it can fetch nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docutils import nodes
from markupsafe import Markup
from sphinx.application import Sphinx

_SCRIPT = "paragraphs.js"


def add_script(app: Sphinx, page_name: str, *_: Any) -> None:
    """Load the paragraphs, and the script that ranks by them, in the search page alone."""
    if page_name == "search":
        app.add_js_file(_SCRIPT)
        app.add_js_file("benchbook-search.js")


def write_paragraphs(app: Sphinx, error: Exception | None) -> None:
    if error is not None or app.builder.format != "html":
        return
    by_page = {name: list(_paragraphs(app.env.get_doctree(name))) for name in app.env.found_docs}
    Path(app.outdir, "_static", _SCRIPT).write_text(f"const PARAGRAPHS = {json.dumps(by_page)};")


def _paragraphs(tree: nodes.document) -> Iterator[tuple[str, str]]:
    """The anchor and the text of each paragraph, title and block of code."""
    for node in tree.findall(nodes.Element):
        if isinstance(node, nodes.paragraph | nodes.literal_block | nodes.title):
            text = node.astext()
        elif isinstance(node, nodes.raw) and node.astext().startswith("<p "):
            text = Markup(node.astext()).striptags()  # A study's answer and remarks are raw HTML.
        else:
            continue
        yield _anchor(node), " ".join(text.split())


def _anchor(node: Any) -> str:
    """The id of the section that holds the node, or an empty text if it has none."""
    while node.parent and not isinstance(node, nodes.section):
        node = node.parent
    ids = node["ids"]
    return str(ids[0]) if ids else ""
