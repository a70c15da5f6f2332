"""Let a study's buttons save their files from ``file://``, where a browser would only open them."""

import json
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

from benchbook._site import findings


def add_scripts(app: Sphinx, page_name: str, *_: Any) -> None:
    """Give a study's page its notebook and its source, in a script, which it may load."""
    if page_name not in findings.pages(Path(app.srcdir), app.config):
        return
    paths = [Path(app.srcdir, page_name + suffix) for suffix in (".ipynb", ".py")]
    texts = {path.name: path.read_text("utf-8") for path in paths if path.exists()}
    script_name = f"downloads/{page_name}.js"
    script = Path(app.outdir, "_static", script_name)
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f"const STUDY_FILES = {json.dumps(texts)};")
    app.add_js_file(script_name)
    app.add_js_file("benchbook-downloads.js")
