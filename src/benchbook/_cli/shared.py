"""The options and the output that several commands have in common."""

import json
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from typing import Any

from benchbook._core import log
from benchbook._core.arguments import require_writable
from benchbook._core.errors import BadInput

MODEL_HELP = "an .onnx file, a saved Paddle model, a Hugging Face id or folder, or file.py:function"


def add_size_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        metavar="NAME=N",
        dest="dims",
        action="append",
        help="a free size; repeat a name to sweep it",
    )
    parser.add_argument(
        "--shape",
        metavar="INPUT=1,576",
        dest="shapes",
        action="append",
        help="an input's whole shape",
    )


def add_reading_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of a text or CSV file, such as cp1252 or utf-16 (default UTF-8)",
    )
    parser.add_argument(
        "--sheet", metavar="NAME", help="the sheet to read, in a workbook that has several"
    )


def add_sample_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--inputs",
        metavar="PATH",
        help="your samples: .txt, .csv, .jsonl, .npz, or a folder of images or arrays",
    )
    parser.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="the texts' column, by name or number; twice for pairs",
    )
    add_reading_options(parser)


def add_processes_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--processes", metavar="N", type=int, help="fresh processes for each engine"
    )


def add_timeout_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", metavar="S", type=float, help="seconds for any one step (default 600)"
    )


def add_output_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="save the results as JSON, with every sample"
    )


def add_html_option(parser: ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="write a page to share")


def add_json_option(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help=f"print {what} as JSON")


def parsed_dims(texts: Iterable[str]) -> dict[str, list[int]]:
    """The values of each name in the ``--dim`` options."""
    dims: dict[str, list[int]] = {}
    for text in texts:
        name, values = _name_and_numbers(text, "--dim", example="batch=8", separators=",")
        dims.setdefault(name, []).extend(values)
    return dims


def parsed_shapes(texts: Iterable[str]) -> dict[str, list[int]]:
    """The shape of each input in the ``--shape`` options."""
    shapes = {}
    for text in texts:
        name, shape = _name_and_numbers(text, "--shape", example="input=1,576", separators=",x×")
        if name in shapes:
            raise BadInput("--shape names an input twice; to sweep a size, repeat --dim")
        shapes[name] = shape
    return shapes


def _name_and_numbers(text: str, flag: str, example: str, separators: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    parts = [part.strip() for part in re.split(f"[{separators}]", numbers.strip("[]() "))]
    if not name or not all(part.isdecimal() for part in parts):
        raise BadInput(f"{flag} takes a name and whole numbers, such as {example}, not {text!r}")
    return name.strip(), [int(part) for part in parts]


def require_free_output(output: str | None, models: Iterable[str], options: dict[str, Any]) -> None:
    """Refuse an ``--output`` that cannot be written, or is one of the command's other files."""
    from benchbook._models.loaders.source import identify

    if output is None:
        return
    model_files = [file for model in models for file in identify(model).files()]
    require_writable(output, *model_files, options.get("inputs"), options.get("html"))


def save_and_print(
    result: Any, output: str | None, as_json: bool, as_text: Callable[[Any, bool], str]
) -> None:
    """``as_text`` takes the result, and whether the user asked for ``--verbose``."""
    from benchbook._core.files import warn_if_not_written

    if output is not None:
        with warn_if_not_written(output):
            result.save(output)
    print(json.dumps(result._rows(), indent=1) if as_json else as_text(result, log.is_verbose()))
