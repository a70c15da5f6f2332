"""Give the search each page's prose, as a script: from ``file://`` it can fetch nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docutils import nodes
from markupsafe import Markup
from sphinx.application import Sphinx

_SCRIPT = "passages.js"
# These repeat other pages, or are the gallery's own buttons and footers.
_NOT_CONTENT = {
    "bb-study",
    "sphx-glr-download-link-note",
    "sphx-glr-footer",
    "sphx-glr-script-out",
    "sphx-glr-timing",
}


def add_script(app: Sphinx, page_name: str, *_: Any) -> None:
    """Load the passages, and the script that searches them, in the search page alone."""
    if page_name == "search":
        app.add_js_file(_SCRIPT)
        app.add_js_file("benchbook-search.js")


def write_passages(app: Sphinx, error: Exception | None) -> None:
    if error is not None or app.builder.format != "html":
        return
    pages = []
    for name in sorted(app.env.found_docs):
        page = {
            "address": app.builder.get_target_uri(name),
            "title": app.env.titles[name].astext(),
            "passages": list(_passages(app.env.get_doctree(name))),
        }
        pages.append(page)
    Path(app.outdir, "_static", _SCRIPT).write_text(f"const PAGES = {json.dumps(pages)};")


def _passages(node: nodes.Element, anchor: str = "", heading: str = "") -> Iterator[dict[str, str]]:
    """Each paragraph, row of a table, finding and remark, with the section that holds it."""
    if isinstance(node, nodes.section):
        anchor = node["ids"][0] if node["ids"] else ""
        heading = node[0].astext()
    if "bb-others" in node["ids"] or _NOT_CONTENT.intersection(node["classes"]):
        return
    kind, text = _kind_and_text(node)
    if text:
        yield {"anchor": anchor, "heading": heading, "kind": kind, "text": " ".join(text.split())}
        return
    for child in node.children:
        if isinstance(child, nodes.Element) and not isinstance(child, nodes.thead):
            yield from _passages(child, anchor, heading)


def _kind_and_text(node: nodes.Element) -> tuple[str, str]:
    """The text is empty for a node that is no passage."""
    if isinstance(node, nodes.row):
        cells = [cell.astext() for cell in node.children]
        return "row", " · ".join(filter(None, cells))
    if isinstance(node, nodes.paragraph):
        offers_a_file = any(child.tagname == "download_reference" for child in node.children)
        return "prose", "" if offers_a_file else node.astext()
    if isinstance(node, nodes.raw):  # A study's answer and remarks are raw HTML.
        for css_class, kind in {"bb-finding": "finding", "bb-aside": "prose"}.items():
            if node.astext().startswith(f'<p class="{css_class}'):
                return kind, Markup(node.astext()).striptags()
    return "", ""
