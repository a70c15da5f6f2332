"""The options and the output of ``benchbook run``."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import benchbook as bb
from benchbook._cli import shared
from benchbook._core.arguments import require_amount
from benchbook._core.errors import BadInput


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="+", help=shared.MODEL_HELP)
    parser.add_argument(
        "--engines", metavar="A,B", help="the baseline first; benchbook engines lists them"
    )
    shared.add_size_options(parser)
    shared.add_sample_options(parser)
    parser.add_argument(
        "--batch",
        metavar="N",
        type=int,
        action="append",
        help="run your samples in batches of this size; repeat it to sweep",
    )
    parser.add_argument(
        "--calibrate", action="store_true", help="quantize statically, on half of the samples"
    )
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="the error allowed to lossy engines and other models",
    )
    parser.add_argument(
        "--threads", metavar="N", type=int, action="append", help="repeat it to sweep"
    )
    parser.add_argument(
        "--budget",
        metavar="S",
        type=float,
        help="seconds of timing for each point (default: until settled)",
    )
    parser.add_argument(
        "--python",
        metavar="EXE",
        action="append",
        help="an interpreter or its environment; give two to compare",
    )
    parser.add_argument(
        "--fail-slower",
        metavar="PERCENT",
        type=float,
        help="exit 1 if a whole interval is this much slower",
    )
    shared.add_processes_option(parser)
    shared.add_timeout_option(parser)
    shared.add_output_option(parser)
    shared.add_html_option(parser)
    shared.add_json_option(parser, "the table")


def main(
    model: list[str],
    dims: Sequence[str] = (),
    shapes: Sequence[str] = (),
    fail_slower: float | None = None,
    output: str | None = None,
    as_json: bool = False,
    **options: Any,
) -> int:
    """Check and time your models on several engines."""
    from benchbook._models.run.choice import for_the_terminal

    if fail_slower is not None:
        _require_gate(fail_slower, model, options)
    options["dims"] = shared.parsed_dims(dims)
    options["shapes"] = shared.parsed_shapes(shapes)
    shared.require_free_output(output, model, options)
    result = bb.run(model, _gate_percent=fail_slower, **options)
    shared.save_and_print(result, output, as_json, for_the_terminal)

    records = result._comparisons()
    if fail_slower is not None and _gate_trips(records, fail_slower):
        return 1
    candidates = [candidate for record in records for candidate in record.candidates]
    return 1 if any(candidate.surprise() for candidate in candidates) else 0


def _require_gate(percent: float, models: list[str], options: dict[str, Any]) -> None:
    require_amount("--fail-slower", percent)
    several_pythons = len(options.get("python", ())) > 1
    several_engines = "," in options.get("engines", "")
    if not (len(models) > 1 or several_pythons or several_engines):
        raise BadInput("--fail-slower needs two --python interpreters, --engines or models")


def _gate_trips(records: Sequence[Any], percent: float) -> bool:
    """Print what the gate could not prove and why it trips, and say whether it does."""
    from benchbook._models.run.gate import doubts, slower

    unproven = [text for record in records for text in doubts(record, percent)]
    causes = [text for record in records for text in slower(record, percent)]
    for text in dict.fromkeys(unproven + causes):
        print(f"benchbook run: {text}", file=sys.stderr)
    return bool(causes)
