"""The options and the output of ``benchbook gallery``."""

from argparse import ArgumentParser
from typing import Any

from benchbook._cli import shared
from benchbook._core.errors import require_extra
from benchbook._core.log import stage


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", help="your own studies, in place of the bundled ones"
    )
    parser.add_argument(
        "-o", "--output", metavar="SITE", dest="site", required=True, help="the site's folder"
    )
    parser.add_argument("--title", metavar="TEXT", help="the site's name and its first heading")
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    parser.add_argument(
        "--only", metavar="STUDY", help="run this study again, and keep the other pages"
    )
    parser.add_argument(
        "--with",
        metavar="SITE_OR_RESULTS",
        dest="others",
        action="append",
        help="show these beside each study's own",
    )
    shared.add_reading_options(parser)


def main(**options: Any) -> int:
    """Run studies, and write them up as a site."""
    require_extra("sphinx", "sphinx_gallery", "furo")
    from benchbook._site.build import build

    with stage("building the site"):
        return build(**options)
