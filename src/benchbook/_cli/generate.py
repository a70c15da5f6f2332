"""The options and the output of ``benchbook generate``."""

import sys
from argparse import ArgumentParser
from typing import Any

import benchbook as bb
from benchbook._cli import shared


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a causal language model's Hugging Face id or folder"
    )
    parser.add_argument(
        "--engines",
        metavar="A,B",
        help="the baseline first (default: eager, bf16, ONNX Runtime, and a GPU's)",
    )
    parser.add_argument(
        "--prompt-tokens",
        metavar="N",
        type=int,
        action="append",
        help="its length (default 128); repeat it to sweep",
    )
    parser.add_argument(
        "--new-tokens",
        metavar="N",
        type=int,
        help="how many to decode after the first (default 32)",
    )
    parser.add_argument(
        "--inputs",
        metavar="PATH",
        help="your own text, to judge quality on: .txt, .csv, .xlsx or .jsonl",
    )
    parser.add_argument(
        "--column", metavar="NAME", action="append", help="the texts' column, by name or number"
    )
    shared.add_reading_options(parser)
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="the error allowed to float engines (default 0.002)",
    )
    parser.add_argument("--threads", metavar="N", type=int, help="for each engine")
    parser.add_argument(
        "--budget",
        metavar="S",
        type=float,
        help="seconds of timing in all (default: until settled)",
    )
    shared.add_processes_option(parser)
    shared.add_timeout_option(parser)
    parser.add_argument(
        "--save",
        metavar="FOLDER",
        help="write the picked engine's model for onnxruntime-genai, with a script that chats",
    )
    shared.add_output_option(parser)
    shared.add_html_option(parser)
    shared.add_json_option(parser, "the table")


def main(model: str, output: str | None = None, as_json: bool = False, **options: Any) -> int:
    """Time a language model's first token and its decoding, beside the quality of each engine."""
    from benchbook._models.generate.generate import checkpoint_named

    checkpoint_named(model)  # Its refusal names only the kinds of model that this command takes.
    shared.require_free_output(output, [model], options)
    if "save" in options:
        from benchbook._models.generate.saving import require_outside

        require_outside(options["save"], output)
    result = bb.generate(model, **options)
    shared.save_and_print(result, output, as_json, bb.Generation._for_the_terminal)
    if as_json:
        print(result.summary(), file=sys.stderr)
    candidates = result._record.timing.candidates
    return 1 if any(candidate.surprise() for candidate in candidates) else 0
