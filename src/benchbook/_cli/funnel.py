"""The options and the output of ``benchbook funnel``."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import benchbook as bb
from benchbook._cli import shared, unwritten
from benchbook._core.errors import require_extra


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="MODEL_OR_FOLDER", nargs="+", help="what run takes, or folders to search"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", dest="report", required=True, help="the CSV report"
    )
    parser.add_argument(
        "--target", choices=["cpu", "cuda", "qnn"], help="the provider to compile for (default cpu)"
    )
    shared.add_size_options(parser)
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=float,
        help="the error allowed to float16 (default 0.01)",
    )
    parser.add_argument(
        "--budget", metavar="S", type=float, help="seconds of timing for each model (default 1)"
    )
    parser.add_argument(
        "--timeout", metavar="S", type=float, help="seconds for a model's stages (default 600)"
    )
    parser.add_argument(
        "--store", metavar="FOLDER", help="keep finished models, so that a rerun resumes"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster")


def main(report: str, dims: Sequence[str] = (), shapes: Sequence[str] = (), **options: Any) -> int:
    """Take many models through export, conversion and compilation, and time them."""
    require_extra("onnxruntime", "onnx")
    from benchbook._models.funnel.columns import STAGES
    from benchbook._report.spreadsheets import as_csv

    options["dims"] = shared.parsed_dims(dims)
    options["shapes"] = shared.parsed_shapes(shapes)
    table = bb.funnel(report=report, **options)
    passed = table[STAGES[-1]].eq(True).sum()
    print(f"Models that pass every stage: {passed} of {len(table)}.\n")
    for name in STAGES:
        print(f"{name:<18} {table[name].eq(True).sum():>4} of {len(table)}")
    for row in table.dropna(subset="failed_stage").itertuples():
        first_line = str(row.compiler_error).partition("\n")[0]
        print(f"{row.model_name} stops at {row.failed_stage}: {first_line}")

    if unwritten.includes(report):
        print()
        print(as_csv(table, missing="-").decode(), end="")
    else:
        print(f"Wrote {report}; benchbook dashboard turns it into a page.")
    return 0
