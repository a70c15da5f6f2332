"""A mirror of a folder of studies, so that the gallery leaves the user's own as it is."""

import ast
import contextlib
import os
import re
import shutil
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path

from benchbook._core.errors import BadInput

_HEADER = "GALLERY_HEADER.rst"
# Windows lets few users make links, so it gets copies, which this file lists.
_COPIES = ".copies"


@contextlib.contextmanager
def mirrored(source: Path, staged: Path, studies: list[Path], site: Path) -> Iterator[None]:
    """Only what the studies write outlasts it. A link would be published with the site."""
    _clear(staged)
    try:
        _stage(source, staged, studies, site)
        yield
    finally:
        _clear(staged)


def _clear(staged: Path) -> None:
    if (listing := staged / _COPIES).is_file():
        for name in [*listing.read_text("utf-8").splitlines(), _COPIES]:
            if (copy := staged / name).is_dir():
                shutil.rmtree(copy)
            copy.unlink(missing_ok=True)
    for path in [*staged.iterdir()] if staged.is_dir() else []:
        if path.is_symlink() or (path.is_file() and (path.suffix == ".py" or path.name == _HEADER)):
            path.unlink()
        else:
            _clear(path)


def _stage(source: Path, staged: Path, studies: list[Path], site: Path) -> None:
    """Copy the studies, with the titles that the gallery needs, and link to the rest."""
    staged.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path in studies:
            (staged / path.name).write_text(_titled(path), encoding="utf-8")
        elif any(study.parent == path for study in studies):
            _stage(path, staged / path.name, studies, site)
        elif path != site and path not in site.parents:
            if (written := staged / path.name).exists():  # By a study, before the user made one.
                written.rename(staged / f"{path.name}.{os.urandom(4).hex()}")
            _lend(path, written)
    if not any((staged / name).exists() for name in (_HEADER, "README.rst", "README.txt")):
        (staged / _HEADER).write_text(_heading(source.name), encoding="utf-8")


def _lend(path: Path, place: Path) -> None:
    if sys.platform != "win32":
        place.symlink_to(path)
    elif path.is_file() or not (path.name[0] == "." or (path / "pyvenv.cfg").exists()):
        with place.with_name(_COPIES).open("a", encoding="utf-8") as listing:
            print(place.name, file=listing)
        if path.is_file():  # Without its mode, since a read-only copy could not be removed.
            shutil.copyfile(path, place)
        else:
            shutil.copytree(path, place, copy_function=shutil.copyfile)


def _titled(study: Path) -> str:
    try:
        with tokenize.open(study) as file:
            text = file.read()
        docstring = ast.get_docstring(tree := ast.parse(text, str(study)))
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{study} is not valid Python: {error}") from None
    if docstring and re.search(r"^([=\-~#*])\1{2,}\s*$", docstring, re.MULTILINE):
        return text
    title, _, prose = (docstring or study.stem.removeprefix("plot_")).partition("\n")
    rest = "".join(text.splitlines(keepends=True)[tree.body[0].end_lineno if docstring else 0 :])
    words = f"\n{_heading(title)}{prose}\n".replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return f'"""{words}"""\n{rest}'


def _heading(name: str) -> str:
    title = re.sub(r"([*`|\\])", r"\\\1", name.replace("_", " ").strip()) or "Studies"
    return f"{title[0].upper()}{title[1:]}\n{'=' * 2 * (len(title) + 2)}\n"
