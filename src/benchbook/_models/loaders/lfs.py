"""Recognize a Git LFS pointer, which a clone holds in place of a large file."""

from pathlib import Path

from benchbook._core.errors import BadInput

_POINTER_START = b"version https://git-lfs"


def refuse_pointer(path: Path) -> None:
    with open(path, "rb") as file:
        start = file.read(len(_POINTER_START))
    if start == _POINTER_START:
        raise BadInput(f"{path} is a Git LFS pointer, not the model; run 'git lfs pull'")
