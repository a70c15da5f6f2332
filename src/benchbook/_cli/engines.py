"""The options and the output of ``benchbook engines``."""

import json
from argparse import ArgumentParser
from typing import Any

from benchbook._cli import shared
from benchbook._core.log import stage


def add_options(parser: ArgumentParser) -> None:
    shared.add_json_option(parser, "the list")


def main(as_json: bool = False) -> int:
    """List the engines, with what each absent one needs."""
    from benchbook._models.engines.availability import listing

    with stage("asking each runtime for its engines"):
        rows = listing()
    if as_json:
        print(json.dumps(rows, indent=1))
        return 0

    width = max(len(row["name"]) for row in rows)
    print(f"{'engine':<{width}}  {'takes':<10}  {'tolerance':<9}  here")
    for row in rows:
        here = "yes" if row["available"] else f"no: {row['message']}"
        print(f"{row['name']:<{width}}  {row['form'] or '':<10}  {_tolerance(row):<9}  {here}")
    return 0


def _tolerance(row: dict[str, Any]) -> str:
    if not row["form"]:  # Nothing is known of a plug-in that did not load.
        return ""
    return "exact" if row["tolerance"] is None else f"{row['tolerance']:g}"
