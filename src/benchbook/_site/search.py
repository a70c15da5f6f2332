"""Give the search each page's passages, as a script: from ``file://`` it can fetch nothing."""

import json
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx


def add_script(app: Sphinx, name: str, *_: Any) -> None:
    if name == "search":
        app.add_js_file("passages.js")
        app.add_js_file("benchbook-search.js")


def write_passages(app: Sphinx, error: Exception | None) -> None:
    if error is not None or app.builder.format != "html":
        return
    pages: dict[str, list[tuple[str, str]]] = {}
    for name in app.env.found_docs:
        tree, kinds = app.env.get_doctree(name), (nodes.paragraph, nodes.literal_block, nodes.title)
        pages[name] = [
            (_anchor(node), " ".join(node.astext().split()))
            for node in tree.findall(lambda node, kinds=kinds: isinstance(node, kinds))
        ]
    Path(app.outdir, "_static/passages.js").write_text(f"const PASSAGES = {json.dumps(pages)};")


def _anchor(node: Any) -> str:
    while node.parent and not isinstance(node, nodes.section):
        node = node.parent
    return str(next(iter(node["ids"]), ""))
