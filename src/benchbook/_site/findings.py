"""Keep what each study found when it last ran, in two files beside its page."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from sphinx.config import Config

from benchbook._core import files
from benchbook._core.site_records import SiteRecord, StudyRecord

_LINK_IN_INDEX = re.compile(r"^  :doc:`/?(.*)`$", re.MULTILINE)


@dataclass(frozen=True)
class Finding:
    """A study's answer. The fields are the keys of its file, and the first release had fewer."""

    text: str
    quick: bool = False
    busy: bool = False
    #: The number of the plot that shows the answer, counted from 1, and its description.
    plot: int = 1
    alt: str = ""


def write(script: Path, study: StudyRecord, plot: int, alt: str) -> None:
    """Save a study's finding and results. ``script`` is the gallery's copy, beside the page."""
    finding = Finding(study.finding, quick=study.quick, busy=study.busy, plot=plot, alt=alt)
    script.with_suffix(".finding").write_text(json.dumps(asdict(finding)))
    files.write(script.with_suffix(".results"), "site", SiteRecord([study]))


def read(page: Path) -> Finding | None:
    """A page's finding, or None if it is not the page of a study that has run."""
    path = page.with_name(f"{page.name}.finding")
    if not path.exists():
        return None
    return Finding(**json.loads(path.read_text()))


def results(page: Path) -> StudyRecord | None:
    """A page's results, or None. A page that the first release built has only a finding."""
    path = page.with_name(f"{page.name}.results")
    if not path.exists():
        return None
    return files.read(path, {"site": SiteRecord}).studies[0]


def pages(source: Path, config: Config) -> list[str]:
    """Every study's page, as Sphinx names it, in the order of the gallery's own index."""
    folders = config.sphinx_gallery_conf["gallery_dirs"]
    if not isinstance(folders, list):
        folders = [folders]
    names = []
    for folder in folders:
        index = (source / folder / "index.rst").read_text(encoding="utf-8")
        names += _LINK_IN_INDEX.findall(index)
    return names
