"""``benchbook gallery``: build a folder of studies into a site, with no Sphinx project."""

import html
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchbook._core.errors import BadInput, require_extra
from benchbook._process.cleanup import run_interruptibly, scratch, temporary_files_in
from benchbook._show.sources import read_all
from benchbook._site import findings, log_relay, order
from benchbook._site.folders import Folders
from benchbook._site.mirror import mirrored

_PACKAGE = Path(__file__).parents[1]
_CONF = """
project = html_title = {title!r}
extensions = ["benchbook.sphinxext"]
html_theme = "furo"
html_copy_source = html_show_copyright = False
sphinx_gallery_conf = {{
    "examples_dirs": "../scripts",
    "gallery_dirs": "studies",
    "filename_pattern": ".",
    "ignore_pattern": {ignored!r},
}}
"""
_USUAL_HEADING = "Which is faster here, and is it still right?"
_INDEX = """
{heading}
{underline}

Each page says when it was measured, and on what machine.

.. benchbook-studies::

.. toctree::
   :hidden:

   studies/index
"""


def build(
    site: str,
    folder: str | None = None,
    quick: bool = False,
    only: str | None = None,
    others: Sequence[str] = (),
    title: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> int:
    """Build the site and return the exit status. A build that fails leaves the last site as is."""
    source = _resolved(folder) if folder else _bundled_studies()
    # Results that cannot be read are refused before any study runs.
    read_all([*others, *findings.recorded_results(source)], own=1, encoding=encoding, sheet=sheet)
    if folder is None:
        require_extra("onnxruntime", "torch", "transformers")
    if title is not None and not (title.strip() and title.isprintable()):
        raise BadInput(f"--title needs one line of text, not {title!r}")
    folders = Folders(_resolved(site), site)
    studies = _find_studies(source, folders.site)
    _require_readable_names(source, studies)
    _require_readable_contents(source, studies)
    if only is not None:
        _require_study(only, studies)
    folders.prepare(keeps_pages=only is not None)
    keep_pages = only is not None and folders.has_pages

    name = title or (source.name if folder else "benchbook")
    _write_project(folders, name, title or _USUAL_HEADING, studies, keep_pages)
    settings = {
        "BENCHBOOK_QUICK": "1" if quick else "0",
        "BENCHBOOK_ONLY": only or "",
        "BENCHBOOK_WITH": "\n".join(os.path.abspath(other) for other in others),
        "BENCHBOOK_WITH_ENCODING": encoding or "",
        "BENCHBOOK_WITH_SHEET": sheet or "",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with mirrored(source, folders.scripts, studies, folders.site):
        succeeded = _run_sphinx(folders, settings)
    if not succeeded:
        return 1
    folders.publish()
    print(f"Open {Path(site, 'index.html')}")
    return 0


def _resolved(folder: str) -> Path:
    try:
        return Path(folder).resolve()
    except RuntimeError:  # Before Python 3.13, that is the error for a loop of links.
        raise BadInput(f"{folder} is a link that leads back to itself; name a folder") from None


def _bundled_studies() -> Path:
    """A wheel holds the bundled studies. An editable install finds them in the checkout."""
    in_wheel = _PACKAGE / "_examples"
    in_checkout = _PACKAGE.parents[1] / "examples"
    return (in_wheel if in_wheel.is_dir() else in_checkout).resolve()


def _find_studies(source: Path, site: Path) -> list[Path]:
    """The scripts named plot_*.py in the folder and those just below, or else all their scripts."""
    if not source.is_dir():
        raise BadInput(f"there is no folder {source}")
    scripts = []
    for path in sorted([*source.glob("*.py"), *source.glob("*/*.py")]):
        is_private = any(part.startswith((".", "_")) for part in path.relative_to(source).parts)
        if not is_private and site not in path.parents:
            scripts.append(path)
    if not scripts:
        raise BadInput(f"{source} holds no studies; a study is a script such as plot_mine.py")
    named_as_studies = [path for path in scripts if path.name.startswith("plot_")]
    return named_as_studies or scripts


def _require_readable_names(source: Path, studies: list[Path]) -> None:
    """The names of the studies and their folders go into the pages, which are UTF-8."""
    for study in studies:
        name = str(study.relative_to(source.parent))
        try:
            name.encode()
        except UnicodeEncodeError:
            raise BadInput(f"the name {name!r} is not valid UTF-8; rename it") from None


def _require_readable_contents(source: Path, studies: list[Path]) -> None:
    """Refuse a ``contents.txt`` that cannot be read, which Sphinx would report as its own crash."""
    for folder in {source, *(study.parent for study in studies)}:
        order.listed(folder)


def _require_study(name: str, studies: list[Path]) -> None:
    """A study can be named with or without ``plot_`` and ``.py``."""
    wanted = Path(name).stem.removeprefix("plot_")
    if all(study.stem.removeprefix("plot_") != wanted for study in studies):
        names = ", ".join(study.stem for study in studies)
        raise BadInput(f"there is no study {name!r}; choose from {names}")


def _write_project(
    folders: Folders, name: str, heading: str, studies: list[Path], keep_pages: bool
) -> None:
    """Write a Sphinx project, which with ``keep_pages`` starts from the last build's."""
    for stale in (folders.project, folders.new_pages, folders.doctrees):
        shutil.rmtree(stale, ignore_errors=True)
    if keep_pages and folders.last_project.exists():
        shutil.copytree(folders.last_project, folders.project)
    folders.project.mkdir(parents=True, exist_ok=True)

    any_study = "|".join(re.escape(study.name) for study in studies)
    all_but_studies = rf"^(?!({any_study})$)"
    # The theme takes the name as HTML.
    conf = _CONF.format(title=html.escape(name), ignored=all_but_studies)
    (folders.project / "conf.py").write_text(conf, encoding="utf-8")

    literal_heading = re.sub(r"[^\w\s]|_", r"\\\g<0>", heading.strip())
    underline = "=" * 2 * (len(literal_heading) + 2)  # A wide character takes two columns.
    index = _INDEX.format(heading=literal_heading, underline=underline)
    (folders.project / "index.rst").write_text(index, encoding="utf-8")


def _run_sphinx(folders: Folders, settings: dict[str, str]) -> bool:
    """Run the studies and write the pages, in a process of its own. Say whether that succeeded."""
    with scratch() as temporary:
        log_file = Path(temporary, "site-log.jsonl")
        paths = [folders.project, folders.new_pages, folders.doctrees, log_file]
        command = [sys.executable, "-m", "benchbook._site.run_sphinx", *map(str, paths)]
        environment = os.environ | settings | temporary_files_in(temporary)
        with log_relay.receiving(log_file):
            status = run_interruptibly(command, environment)
    shutil.rmtree(folders.doctrees, ignore_errors=True)  # Sphinx's pickles hold local paths.
    return status == 0 and (folders.new_pages / "index.html").exists()
