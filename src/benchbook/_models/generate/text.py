"""Read the text that a language model's quality is scored on."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.inputs.arrays import holds_arrays
from benchbook._models.inputs.samples import read_samples
from benchbook._models.inputs.text_table import TABLE_SUFFIXES

_DEFAULT_TEXT = Path(__file__).with_name("prose.txt")
# Far more than the scored tokens take, and little enough to tokenize at once.
_MAX_CHARACTERS = 2**20


def read_text(
    inputs: str | os.PathLike[str] | None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> str:
    """A plain file's whole text, or a table's texts with a blank line between them."""
    path = _DEFAULT_TEXT if inputs is None else Path(inputs)
    if not path.exists():
        raise BadInput(f"cannot read {path}: there is no such file")
    is_table = column or sheet or path.suffix.lower() in TABLE_SUFFIXES
    if is_table or path.is_dir() or holds_arrays(path):
        samples = read_samples(inputs, column, encoding, sheet)
        if samples is None or samples.kind != "text":
            raise BadInput(f"{path} holds no text; generate takes a text file, a table or JSON")
        text = "\n\n".join(part for item in samples.items for part in item)
    else:
        text = sheets.decoded(path, sheets.content_of(path), encoding)
    text = re.sub(r"\r\n?", "\n", text[:_MAX_CHARACTERS]).strip()
    if not text:
        raise BadInput(f"{path} holds no text")
    return text
