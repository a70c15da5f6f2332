"""Let a study's buttons save their files from ``file://``, where a browser would only open them."""

import json
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

from benchbook._site import findings


def embed_files(app: Sphinx, page_name: str, *_: Any) -> None:
    """Put the study's notebook and script into its page, for ``benchbook-downloads.js``."""
    if page_name not in findings.pages(Path(app.srcdir), app.config):
        return
    paths = [Path(app.srcdir, page_name + suffix) for suffix in (".ipynb", ".py")]
    texts = {path.name: path.read_text("utf-8") for path in paths if path.exists()}
    # With no "<", nothing in a study can end the script element.
    encoded = json.dumps(texts).replace("<", "\\u003c")
    app.add_js_file(None, body=f"const STUDY_FILES = {encoded};")
    app.add_js_file("benchbook-downloads.js")
