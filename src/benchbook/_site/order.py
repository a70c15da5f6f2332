"""The order of a site's studies, which a ``contents.txt`` among them can give."""

from pathlib import Path, PurePosixPath


def listed(folder: Path) -> list[PurePosixPath]:
    """Each line is a study's path within the folder."""
    path = folder / "contents.txt"
    lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    return [PurePosixPath(line.strip()) for line in lines if line.strip()]


class Contents:
    """sphinx-gallery's sort key for one folder. What is not listed follows, by name."""

    def __init__(self, folder: str) -> None:
        self._names = [path.name for path in listed(Path(folder)) or listed(Path(folder).parent)]

    def __call__(self, script: str) -> tuple[int, str]:
        name = Path(script).name
        return [*self._names, name].index(name), name
