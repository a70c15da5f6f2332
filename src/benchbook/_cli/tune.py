"""The options and the output of ``benchbook tune``."""

import sys
from argparse import ArgumentParser
from typing import Any

import benchbook as bb
from benchbook._cli import shared


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=shared.MODEL_HELP)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER",
        required=True,
        help="where to write the model, with its predict.py",
    )
    shared.add_sample_options(parser)
    parser.add_argument(
        "--labels",
        metavar="COLUMN",
        help="the samples' true labels; for images, a column of metadata.csv, or any word for "
        "their subfolders' names",
    )
    parser.add_argument(
        "--keep",
        metavar="PERCENT",
        type=float,
        help="with --labels, how much of the float model's score must stay (default 99)",
    )
    parser.add_argument(
        "--throughput",
        action="store_true",
        help="aim for the most samples a second, in batches, and not for one sample's latency",
    )
    parser.add_argument(
        "--agree",
        metavar="PERCENT",
        type=float,
        help="how many of the answers must stay (default 99, or any share with --labels)",
    )
    parser.add_argument(
        "--task",
        metavar="KIND",
        help="labels, tags, embeddings, score or other (default: its checkpoint's)",
    )
    parser.add_argument(
        "--class-axis", metavar="N", type=int, help="for labels, the output's axis of classes"
    )
    parser.add_argument(
        "--threshold",
        metavar="VALUE",
        type=float,
        help="for tags, the output above which a tag is on",
    )
    parser.add_argument(
        "--engines", metavar="A,B", help="those to try (default: all that can be shipped)"
    )
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="how far an output that no task covers may be off (default 0.05)",
    )
    parser.add_argument("--threads", metavar="N", type=int, help="the most threads to use")
    parser.add_argument(
        "--budget",
        metavar="S",
        type=float,
        help="seconds of timing for the finalists (default: 5 for each)",
    )
    shared.add_timeout_option(parser)
    shared.add_html_option(parser)
    shared.add_json_option(parser, "the table")


def main(as_json: bool = False, **options: Any) -> int:
    """Find the fastest variant of your model that keeps its answers, and write it to a folder."""
    result = bb.tune(**options)
    shared.save_and_print(result, None, as_json, bb.Tuning._for_the_terminal)
    if as_json:
        print(result.summary(), file=sys.stderr)
    named_engine_failed = "engines" in options and result._failures()
    return 1 if named_engine_failed else 0
