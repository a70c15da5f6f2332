"""Keep what each study found when it last ran, in two files beside its page."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sphinx.config import Config

from benchbook._core import files
from benchbook._core.site_records import SiteRecord, StudyRecord

#: The folder, among the studies, of the results that every build shows beside its own.
RECORDED_RESULTS = "recorded_results"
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


def study_name(script: Path) -> str:
    return script.stem.removeprefix("plot_")


def script_digest(script: Path) -> str:
    """A hash of a study's text, which is the same whatever its line endings."""
    return hashlib.sha256(script.read_text("utf-8").encode()).hexdigest()[:16]


def recorded_results(script_folder: Path) -> list[str]:
    return sorted(map(str, (script_folder / RECORDED_RESULTS).glob("*.json")))


def folders(source: Path, gallery_conf: dict[str, Any]) -> list[tuple[Path, Path]]:
    """Each folder of scripts that the gallery's settings name, with the folder of its pages."""
    script_folders = _resolved(source, gallery_conf.get("examples_dirs", []))
    page_folders = _resolved(source, gallery_conf.get("gallery_dirs", "auto_examples"))
    return list(zip(script_folders, page_folders, strict=False))


def _resolved(source: Path, setting: str | list[str]) -> list[Path]:
    names = setting if isinstance(setting, list) else [setting]
    return [(source / name).resolve() for name in names]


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
