"""Find each image's true label, in the two layouts of Hugging Face's image folders."""

import os
from pathlib import Path
from typing import Any

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.inputs import text_table
from benchbook._models.inputs.processor import Samples

_TABLE_NAMES = ("metadata.csv", "metadata.jsonl")
_FILE_COLUMN = "file_name"


def labels_of_images(top: Path, images: Samples, column: str, encoding: str | None) -> list[Any]:
    """The cells of a column of ``metadata.csv`` or, with no such file, the subfolders' names."""
    places = [Path(place) for place in images.places]
    folders = sorted({top / folder for place in places for folder in place.parents})
    tables = [folder / name for folder in folders for name in _TABLE_NAMES]
    tables = [table for table in tables if table.is_file()]
    if not tables:
        return [_subfolder_of(top, place) for place in places]

    labels: dict[str, Any] = {}
    for table in tables:
        _add_labels(labels, table, sheets.name_of(column), encoding)
    paths = [os.path.normpath(top / place) for place in places]
    unlisted = [path for path in paths if path not in labels]
    if unlisted:
        raise BadInput(
            f"{unlisted[0]} has no row in {tables[0].name}; add one, or remove the image"
        )
    return [labels[path] for path in paths]


def _subfolder_of(top: Path, place: Path) -> str:
    if not place.parent.name:
        raise BadInput(
            f"--labels needs a metadata.csv in {top}, with the columns {_FILE_COLUMN} and the "
            f"labels, or else each image in a subfolder that is named after its class; {place} "
            "is in none"
        )
    return place.parent.name


def _add_labels(labels: dict[str, Any], path: Path, column: str, encoding: str | None) -> None:
    """Add a table's labels, by the paths of their images."""
    table = text_table.read(path, [_FILE_COLUMN, column], encoding, sheet=None)
    names = list(table.columns())
    for wanted in (_FILE_COLUMN, column):
        if wanted not in names:
            raise BadInput(
                f"{path} has no column {wanted!r}; it has {', '.join(names) or 'no rows'}"
            )
    for row in table.rows:
        file_name = str(row.cells.get(_FILE_COLUMN)).replace(
            "\\", "/"
        )  # Windows may have written it.
        image = os.path.normpath(path.parent / file_name)
        label = row.cells.get(column)
        if labels.setdefault(image, label) != label:
            raise BadInput(f"{path}, {row.place}: {file_name} has another label in an earlier row")
