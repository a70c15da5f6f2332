"""Recognize the files of a saved Paddle model: a program, with its weights beside it."""

import os
from pathlib import Path

_PROGRAM_SUFFIXES = (".json", ".pdmodel")
_WEIGHTS_SUFFIX = ".pdiparams"
PADDLE_SUFFIXES = (*_PROGRAM_SUFFIXES, _WEIGHTS_SUFFIX)


def paddle_weights(program: str | Path) -> Path:
    return Path(program).with_suffix(_WEIGHTS_SUFFIX)


def paddle_program(path: Path) -> Path | None:
    """The program of a saved model, given any of its files or the prefix that they share."""
    if path.suffix != _WEIGHTS_SUFFIX and os.path.isfile(path):
        candidates = [path]
    else:
        prefix = str(path).removesuffix(_WEIGHTS_SUFFIX)
        candidates = [Path(prefix + suffix) for suffix in _PROGRAM_SUFFIXES]
    for file in candidates:
        if _is_program(file):
            return file
    return None


def paddle_programs_in(folder: Path) -> list[Path]:
    """The programs of the models in a folder. A model that is saved in both formats counts once."""
    programs = set()
    for file in folder.glob("[!.]*"):
        if file.suffix in PADDLE_SUFFIXES:
            program = paddle_program(file.with_suffix(""))
            if program:
                programs.add(program)
    return sorted(programs)


def _is_program(path: Path) -> bool:
    if path.suffix not in _PROGRAM_SUFFIXES or not os.path.isfile(path):
        return False
    if path.suffix == ".pdmodel":
        return True
    # Most JSON files are something else. Paddle's have weights beside them, or open with this key.
    try:
        with open(path, "rb") as file:
            return paddle_weights(path).is_file() or b'"base_code"' in file.read(64)
    except OSError:
        return False
