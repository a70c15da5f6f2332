"""Recognize a Git LFS pointer, which a clone holds in place of a large file."""

from pathlib import Path

from benchbook._core.errors import BadInput


def refuse_pointer(path: Path) -> None:
    with open(path, "rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise BadInput(f"{path} is a Git LFS pointer, not the model; run 'git lfs pull'")
