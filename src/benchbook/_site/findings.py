"""What each study found when it last ran, and the directive that lists it."""

import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

from docutils import nodes
from sphinx.config import Config
from sphinx.util.docutils import SphinxDirective

_CAVEATS = {
    "quick": "From a quick run, at small sizes.",
    "busy": "The machine was busy, which can change this result.",
}


def write(script: Path, finding: str, quick: bool, busy: bool) -> None:
    """``script`` is the gallery's copy of the study, which lies beside its page."""
    found = {"text": finding, "quick": quick, "busy": busy}
    script.with_suffix(".finding").write_text(json.dumps(found))


def read(page: Path) -> dict[str, Any] | None:
    path = page.with_name(f"{page.name}.finding")
    return json.loads(path.read_text()) if path.exists() else None


def _pages(source: Path, config: Config) -> list[Path]:
    """Every study's page, without its suffix, in the order of the gallery's own index."""
    folders = config.sphinx_gallery_conf["gallery_dirs"]
    pages = []
    for folder in folders if isinstance(folders, list) else [folders]:
        index = (source / folder / "index.rst").read_text(encoding="utf-8")
        names = re.findall(r"^  :doc:`/?(.*)`$", index, re.MULTILINE)
        pages += [source / name for name in names]
    return pages


class Studies(SphinxDirective):
    """``.. benchbook-studies::`` lists each study's question, with its finding and its plot."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        source, cards = Path(self.env.srcdir), []
        for page in _pages(source, self.config):
            found = read(page) or {"text": "It has not been run for this site.", "quick": False}
            name = PurePosixPath(*page.relative_to(source).parts)
            words = nodes.container("", *self.parse_text_to_nodes(f":doc:`/{name}`"))
            words += nodes.paragraph(text=found["text"], classes=["tex2jax_ignore"])
            for mark, caveat in _CAVEATS.items():
                if found.get(mark):
                    words += nodes.paragraph(text=caveat, classes=["bb-caption"])
            card = nodes.container("", words, classes=["bb-study"])
            if (page.parent / "images" / f"sphx_glr_{page.name}_001.png").exists():
                thumbnail = f"/{name.parent}/images/thumb/sphx_glr_{page.name}_thumb.png"
                card += nodes.image(uri=thumbnail, alt="", classes=["bb-thumbnail"])
            cards.append(card)
        return list(cards)
