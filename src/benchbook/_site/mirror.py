"""Mirror a folder of studies, so that the gallery leaves the user's own folder as it is."""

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
ACCEPTED_HEADERS = (_HEADER, "README.rst", "README.txt")
# Windows lets few users make links, so it gets copies, which this file lists.
_COPIES = ".copies"
_RST_UNDERLINE = re.compile(r"^([=\-~#*])\1{2,}\s*$", re.MULTILINE)
_RST_MARKUP = re.compile(r"([*`|\\])")


@contextlib.contextmanager
def mirrored(source: Path, mirror: Path, studies: list[Path], site: Path) -> Iterator[None]:
    """Mirror the source folder for the work within this.

    Only the files that the studies write remain, since a link would be published with the site.
    """
    _clear(mirror)
    try:
        _fill(source, mirror, studies, site)
        yield
    finally:
        _clear(mirror)


def _clear(mirror: Path) -> None:
    """Remove the links, the copies, the scripts and the headers, at every depth."""
    if not mirror.is_dir():
        return
    _remove_copies(mirror)
    for path in list(mirror.iterdir()):
        is_script_or_header = path.suffix == ".py" or path.name == _HEADER
        if path.is_symlink() or (path.is_file() and is_script_or_header):
            path.unlink()
        else:
            _clear(path)


def _remove_copies(mirror: Path) -> None:
    listing = mirror / _COPIES
    if not listing.is_file():
        return
    for name in listing.read_text("utf-8").splitlines():
        copy = mirror / name
        if copy.is_dir():
            shutil.rmtree(copy)
        else:
            copy.unlink(missing_ok=True)
    listing.unlink(missing_ok=True)


def _fill(source: Path, mirror: Path, studies: list[Path], site: Path) -> None:
    """Copy the studies, with the titles that the gallery needs, and link to the other files."""
    mirror.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        counterpart = mirror / path.name
        if path in studies:
            counterpart.write_bytes(_with_title(path))
        elif any(study.parent == path for study in studies):
            _fill(path, counterpart, studies, site)
        elif not site.is_relative_to(path) and not mirror.is_relative_to(path):
            _move_aside(counterpart)
            _link_or_copy(path, counterpart)
    if not any((mirror / name).exists() for name in ACCEPTED_HEADERS):
        (mirror / _HEADER).write_text(_heading(source.name), encoding="utf-8")


def _move_aside(path: Path) -> None:
    """Keep a file that a study wrote, now that the user has made one of the same name."""
    if path.exists():
        path.rename(path.with_name(f"{path.name}.{os.urandom(4).hex()}"))


def _link_or_copy(original: Path, counterpart: Path) -> None:
    if sys.platform != "win32":
        counterpart.symlink_to(original)
    elif original.is_file() or not _is_hidden_or_an_environment(original):
        _copy(original, counterpart)


def _is_hidden_or_an_environment(folder: Path) -> bool:
    return folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()


def _copy(original: Path, copy: Path) -> None:
    """Copy a file or a folder without its mode, since a read-only copy could not be removed."""
    with copy.with_name(_COPIES).open("a", encoding="utf-8") as listing:
        print(copy.name, file=listing)
    if original.is_file():
        shutil.copyfile(original, copy)
    else:
        shutil.copytree(original, copy, copy_function=shutil.copyfile)


def _with_title(study: Path) -> bytes:
    """The study's text in UTF-8, with a docstring that opens with a reStructuredText title."""
    try:
        with tokenize.open(study) as file:
            text = file.read()
        module = ast.parse(text, str(study))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise BadInput(f"{study} is not valid Python: {error}") from None

    docstring = ast.get_docstring(module)
    if not docstring:
        text = _titled_docstring(study.stem.removeprefix("plot_")) + text
    elif not _RST_UNDERLINE.search(docstring):
        lines_after_docstring = text.splitlines(keepends=True)[module.body[0].end_lineno :]
        text = _titled_docstring(docstring) + "".join(lines_after_docstring)
    return text.encode(errors="replace")  # An escape in a docstring can give half a character.


def _titled_docstring(text: str) -> str:
    """The source of a docstring whose title is the text's first line."""
    title, _, prose = text.partition("\n")
    content = f"\n{_heading(title)}{prose}\n"
    escaped = content.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return f'"""{escaped}"""\n'


def _heading(name: str) -> str:
    """A name as a reStructuredText title, with its underline."""
    words = name.replace("_", " ").strip() or "Studies"
    title = _RST_MARKUP.sub(r"\\\1", words)
    underline = "=" * 2 * (len(title) + 2)  # A wide character takes two columns.
    return f"{title[0].upper()}{title[1:]}\n{underline}\n"
