"""Give the search each page's passages, as a script: from ``file://`` it can fetch nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docutils import nodes
from markupsafe import Markup
from sphinx.application import Sphinx


def add_script(app: Sphinx, name: str, *_: Any) -> None:
    if name == "search":
        app.add_js_file("passages.js")
        app.add_js_file("benchbook-search.js")


def write_passages(app: Sphinx, error: Exception | None) -> None:
    if error is not None or app.builder.format != "html":
        return
    pages = {name: list(_passages(app.env.get_doctree(name))) for name in app.env.found_docs}
    Path(app.outdir, "_static/passages.js").write_text(f"const PASSAGES = {json.dumps(pages)};")


def _passages(tree: nodes.document) -> Iterator[tuple[str, str]]:
    """Each passage's anchor and text. A study's answer and remarks are raw HTML paragraphs."""
    for node in tree.findall(nodes.Element):
        if isinstance(node, nodes.paragraph | nodes.literal_block | nodes.title):
            text = node.astext()
        elif isinstance(node, nodes.raw) and node.astext().startswith("<p "):
            text = Markup(node.astext()).striptags()
        else:
            continue
        yield _anchor(node), " ".join(text.split())


def _anchor(node: Any) -> str:
    while node.parent and not isinstance(node, nodes.section):
        node = node.parent
    return str(next(iter(node["ids"]), ""))
