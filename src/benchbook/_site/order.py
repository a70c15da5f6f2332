"""The order of a site's studies, which a ``contents.txt`` among them can give."""

from pathlib import Path, PurePosixPath

from benchbook._core.errors import BadInput


def listed(folder: Path) -> list[PurePosixPath]:
    """The studies that the folder's ``contents.txt`` lists, as paths within the folder."""
    contents = folder / "contents.txt"
    if not contents.is_file():
        return []
    try:
        lines = contents.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise BadInput(f"{contents} is not UTF-8 text; save it as UTF-8") from None
    return [PurePosixPath(line.strip()) for line in lines if line.strip()]


class Contents:
    """sphinx-gallery's sort key for one folder. Studies that are not listed follow, by name."""

    def __init__(self, folder: str) -> None:
        studies = listed(Path(folder)) or listed(Path(folder).parent)
        self._names = [study.name for study in studies]

    def __call__(self, script: str) -> tuple[int, str]:
        name = Path(script).name
        if name in self._names:
            return self._names.index(name), name
        return len(self._names), name
