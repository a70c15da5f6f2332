"""``benchbook gallery``: build a folder of studies into a site, with no Sphinx project."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchbook._core.arguments import require_writable
from benchbook._core.errors import BadInput, require_extra
from benchbook._process.cleanup import run_to_its_end, scratch, temporary_files_in
from benchbook._show.sources import read_all
from benchbook._site.mirror import mirrored

_PACKAGE = Path(__file__).parents[1]
# Sphinx's sources stay within the site, so that one study can be run again alone.
_WORK = ".benchbook"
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
_INDEX = """
Which is faster here, and is it still right?
============================================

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
) -> int:
    """Return the exit status. A build that fails leaves the last site's pages in place."""
    read_all([*others], own=1)
    if folder is None:
        require_extra("onnxruntime", "torch", "transformers")
    # A wheel holds the bundled studies. An editable install finds them in the checkout.
    bundled = next(
        filter(Path.is_dir, [_PACKAGE / "_examples", _PACKAGE.parents[1] / "examples"]), None
    )
    source, target = Path(folder or bundled or "").resolve(), Path(site).resolve()
    studies = _studies(source, target)
    work = target / _WORK
    require_writable(work / "conf.py")
    if target.exists() and not work.exists() and any(target.iterdir()):
        raise BadInput(f"{site} holds other files; name a new or empty folder, or an earlier site")
    if only is not None and not any(_is_named(study, only) for study in studies):
        names = ", ".join(study.stem for study in studies)
        raise BadInput(f"there is no study {only!r}; choose from {names}")

    project, kept, new = work / "source", work / "kept", work / "new"
    for stale in (project, new, work / "doctrees"):
        shutil.rmtree(stale, ignore_errors=True)
    if only is not None and kept.exists():
        shutil.copytree(kept, project)
    project.mkdir(parents=True, exist_ok=True)
    ignored = rf"^(?!({'|'.join(re.escape(study.name) for study in studies)})$)"
    title = source.name if folder else "benchbook"
    (project / "conf.py").write_text(_CONF.format(title=title, ignored=ignored), encoding="utf-8")
    (project / "index.rst").write_text(_INDEX, encoding="utf-8")
    settings = {"BENCHBOOK_QUICK": str(int(quick)), "BENCHBOOK_ONLY": only or ""}
    settings["BENCHBOOK_WITH"] = "\n".join(map(os.path.abspath, others))
    settings |= {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "benchbook._site.quiet", str(project), str(new), str(work)]
    with mirrored(source, work / "scripts", studies, target), scratch() as temporary:
        status = run_to_its_end(command, os.environ | settings | temporary_files_in(temporary))
    shutil.rmtree(work / "doctrees", ignore_errors=True)  # Sphinx's pickles hold local paths.
    if status or not (new / "index.html").exists():
        return 1
    shutil.rmtree(kept, ignore_errors=True)
    project.rename(kept)
    _publish(new, target)
    print(f"Open {Path(site, 'index.html')}")
    return 0


def _is_named(study: Path, name: str) -> bool:
    return study.stem.removeprefix("plot_") == Path(name).stem.removeprefix("plot_")


def _studies(source: Path, site: Path) -> list[Path]:
    """The scripts named plot_*.py, in the folder and those just below. Failing that, all."""
    if not source.is_dir():
        raise BadInput(f"there is no folder {source}")
    scripts = [
        path
        for path in sorted([*source.glob("*.py"), *source.glob("*/*.py")])
        if not any(part[0] in "._" for part in path.relative_to(source).parts)
        and site not in path.parents
    ]
    if not (studies := [path for path in scripts if path.name.startswith("plot_")] or scripts):
        raise BadInput(f"{source} holds no studies; a study is a script such as plot_mine.py")
    return studies


def _publish(new: Path, site: Path) -> None:
    """Replace what the last build wrote, and keep whatever else has been put there."""
    for path in new.iterdir():
        if path.is_dir():
            shutil.rmtree(site / path.name, ignore_errors=True)
        path.replace(site / path.name)
    new.rmdir()
