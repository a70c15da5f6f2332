"""The options and the output of ``benchbook dashboard``."""

import json
from argparse import ArgumentParser
from typing import Any

import benchbook as bb
from benchbook._cli import shared
from benchbook._core.errors import BadInput
from benchbook._core.log import stage


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "report", metavar="REPORT", help="a funnel's or MLAgility's report, as CSV or xlsx"
    )
    parser.add_argument("-o", "--output", metavar="FILE", dest="html", help="the page")
    parser.add_argument(
        "--previous", metavar="REPORT", help="an earlier report, to show what changed"
    )
    parser.add_argument(
        "--baseline", metavar="DEVICE", help="the device that speed-ups are against"
    )
    shared.add_reading_options(parser)
    shared.add_json_option(parser, "the main figures")


def main(as_json: bool = False, **options: Any) -> int:
    """Turn a funnel's report into one self-contained page."""
    if not as_json and "html" not in options:
        raise BadInput("give -o page.html, or --json")
    with stage("making the dashboard"):
        summary = bb.dashboard(**options)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        print(f"Wrote {options['html']}. Models: {summary['models']:,}.")
    return 0
