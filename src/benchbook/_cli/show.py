"""The options and the output of ``benchbook show``."""

from argparse import ArgumentParser
from typing import Any

from benchbook._cli import shared
from benchbook._core.log import stage


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="RESULTS",
        nargs="+",
        help="a saved result, tune's folder, a site, a sweep's store or a funnel's report",
    )
    shared.add_reading_options(parser)
    parser.add_argument(
        "--markdown", action="store_true", help="print Markdown, as for a pull request"
    )
    shared.add_html_option(parser)


def main(**options: Any) -> int:
    """Print saved results, or several side by side."""
    from benchbook._show.show import show

    with stage("reading the results"):
        text = show(**options)
    print(text)
    return 0
