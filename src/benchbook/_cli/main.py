"""Parse the command line, run a subcommand, and turn its ending into an exit status."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import benchbook
from benchbook._cli import (
    dashboard,
    engines,
    funnel,
    gallery,
    generate,
    machine,
    run,
    show,
    tune,
    unwritten,
)
from benchbook._core import progress
from benchbook._core.errors import BadInput, is_from_an_extra, missing_extra
from benchbook._process.cleanup import orderly_exit

#: Each has ``add_options(parser)``, and ``main(**options)``, whose docstring is its help.
COMMANDS = {
    "run": run,
    "tune": tune,
    "generate": generate,
    "funnel": funnel,
    "dashboard": dashboard,
    "gallery": gallery,
    "show": show,
    "engines": engines,
    "machine": machine,
}

_BAD_INPUT = 2
_INTERNAL_ERROR = 70  # EX_SOFTWARE. Python's own 1 would look like a mismatch or a tripped gate.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_INPUT, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    name = options.pop("command")
    verbose = options.pop("verbose", False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Windows gives a pipe a narrow encoding.

    with orderly_exit(), unwritten.collecting() as lost_files, progress.reporting(name, verbose):
        status = _exit_status(name, COMMANDS[name].main, options)
    for lost in lost_files:
        status = _refuse(name, lost)
    return status


def _parser() -> argparse.ArgumentParser:
    top = _Parser(prog="benchbook", description=benchbook.__doc__, allow_abbrev=False)
    subparsers = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        parser = subparsers.add_parser(
            name,
            help=command.main.__doc__,
            description=command.main.__doc__,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # So that the Python function's defaults apply.
        )
        add_options(parser, name)
    return top


def add_options(parser: argparse.ArgumentParser, name: str) -> None:
    """Add a command's own options, and the one that all commands have."""
    COMMANDS[name].add_options(parser)
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="print the method's details, and log each stage to standard error",
    )


def _exit_status(name: str, command: Callable[..., int], options: dict[str, Any]) -> int:
    try:
        status = command(**options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (BadInput, OSError) as error:
        return _refuse(name, error)
    except Exception as error:
        if is_from_an_extra(error):
            return _refuse(name, missing_extra(str(error.name)))
        traceback.print_exc()
        print(
            f"benchbook {name}: internal error: benchbook did not foresee the error above; "
            "please report it, with what --verbose prints",
            file=sys.stderr,
        )
        return _INTERNAL_ERROR
    return status


def _refuse(name: str, cause: object) -> int:
    print(f"benchbook {name}: error: {cause}", file=sys.stderr)
    return _BAD_INPUT
