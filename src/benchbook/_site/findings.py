"""What each study found when it last ran, as kept beside its page."""

import json
import re
from pathlib import Path
from typing import Any

from sphinx.config import Config

from benchbook._core import files
from benchbook._core.site_records import SiteRecord, StudyRecord


def write(script: Path, study: StudyRecord, plot: int, alt: str) -> None:
    """``script`` is the gallery's copy of the study, which lies beside its page."""
    found = {"text": study.finding, "quick": study.quick, "busy": study.busy}
    script.with_suffix(".finding").write_text(json.dumps(found | {"plot": plot, "alt": alt}))
    files.write(script.with_suffix(".results"), "site", SiteRecord([study]))


def read(page: Path) -> dict[str, Any] | None:
    path = page.with_name(f"{page.name}.finding")
    return (
        {"plot": 1, "alt": "", "busy": False} | json.loads(path.read_text())
        if path.exists()
        else None
    )


def results(page: Path) -> StudyRecord | None:
    """The first release kept none."""
    path = page.with_name(f"{page.name}.results")
    return files.read(path, {"site": SiteRecord}).studies[0] if path.exists() else None


def pages(source: Path, config: Config) -> list[str]:
    """Every study's page, as Sphinx names it, in the order of the gallery's own index."""
    folders = config.sphinx_gallery_conf["gallery_dirs"]
    found = []
    for folder in folders if isinstance(folders, list) else [folders]:
        index = (source / folder / "index.rst").read_text(encoding="utf-8")
        found += re.findall(r"^  :doc:`/?(.*)`$", index, re.MULTILINE)
    return found
