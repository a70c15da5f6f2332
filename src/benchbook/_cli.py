"""The ``benchbook`` command. Each subcommand imports only what it needs."""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import benchbook as bb
from benchbook._core.arguments import require_amount, require_writable
from benchbook._core.errors import BadInput, NotWritten, as_failure, require_extra
from benchbook._process.cleanup import orderly_exit

# Files that the command could not write. It goes on, and ends with these as its errors.
_unwritten: list[NotWritten] = []


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    name, command = arguments.pop("name"), arguments.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Windows gives a pipe a narrow encoding.
    with orderly_exit(), warnings.catch_warnings():
        warnings.simplefilter("ignore", bb.ResultWarning)  # The rows say the same.
        warnings.simplefilter("always", NotWritten)
        warnings.showwarning = partial(_hold_unwritten, warnings.showwarning)
        _unwritten.clear()
        status = _status(name, command, arguments)
    for warning in _unwritten:
        status = _refuse(name, warning)
    return status


def _hold_unwritten(show: Callable[..., None], warning: Warning | str, *rest: Any) -> None:
    if isinstance(warning, NotWritten):
        _unwritten.append(warning)
    else:
        show(warning, *rest)


def _status(name: str, command: Callable[..., int], arguments: dict[str, Any]) -> int:
    try:
        status = command(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ModuleNotFoundError) as error:
        return _refuse(name, as_failure(error).message if isinstance(error, ImportError) else error)
    return status


def _refuse(name: str, cause: object) -> int:
    print(f"benchbook {name}: error: {cause}", file=sys.stderr)
    return 2


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="benchbook", description=bb.__doc__, allow_abbrev=False)
    commands = top.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(function: Callable[..., int]) -> Callable[..., object]:
        about = function.__doc__
        made = commands.add_parser(
            function.__name__.lstrip("_"),
            help=about,
            description=about,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # So the Python function's defaults apply.
        )
        made.set_defaults(command=function)

        def add(usage: str, about: str, to: str = "", **more: Any) -> None:
            """``usage`` is an argument's names, and then its placeholder unless it is a switch."""
            names = [word for word in usage.split() if word[0] == "-"] or [to]
            value = usage.split()[-1]
            more |= {"action": "store_true"} if value[0] == "-" else {"metavar": value}
            more |= {} if to in ("", *names) else {"dest": to}
            made.add_argument(*names, help=about, **more)

        return add

    def sizes(add: Callable[..., object]) -> None:
        add("--dim NAME=N", "a free size; repeat a name to sweep it", "dims", action="append")
        add("--shape INPUT=1,576", "an input's whole shape", "shapes", action="append")

    def reading(add: Callable[..., object]) -> None:
        add("--encoding NAME", "of a text or CSV file, such as cp1252 or utf-16 (default UTF-8)")
        add("--sheet NAME", "the sheet to read, in a workbook that has several")

    def inputs(add: Callable[..., object]) -> None:
        add(
            "--inputs PATH",
            "your samples: .txt, .csv, .jsonl, .npz, or a folder of images or arrays",
        )
        add(
            "--column NAME",
            "the texts' column, by name or number; twice for pairs",
            action="append",
        )
        reading(add)

    add = command(_run)
    kinds = "an .onnx file, a saved Paddle model, a Hugging Face id or folder, or file.py:function"
    add("MODEL", kinds, "model", nargs="+")
    add("--engines A,B", "the baseline first; benchbook engines lists them")
    sizes(add)
    inputs(add)
    add("--calibrate", "quantize statically, on half of the samples")
    add("--tolerance ERROR", "the error allowed to lossy engines and other models", type=float)
    add("--threads N", "repeat it to sweep", type=int, action="append")
    add("--budget S", "seconds of timing for each point (default: until settled)", type=float)
    add("--python EXE", "an interpreter or its environment; give two to compare", action="append")
    add("--fail-slower PERCENT", "exit 1 if a whole interval is this much slower", type=float)
    add("--processes N", "fresh processes for each engine", type=int)
    add("--timeout S", "seconds for any one step (default 600)", type=float)
    add("-o --output FILE", "save the results as JSON, with every sample")
    add("--html FILE", "write a page to share")
    add("--json", "print the table as JSON", "as_json")

    add = command(_tune)
    add("MODEL", kinds, "model")
    add("-o --output FOLDER", "where to write the model, with its predict.py", required=True)
    inputs(add)
    add("--agree PERCENT", "how many of the answers must stay (default 99)", type=float)
    add("--task KIND", "labels, tags, embeddings, score or other (default: its checkpoint's)")
    add("--class-axis N", "for labels, the output's axis of classes", type=int)
    add("--threshold VALUE", "for tags, the output above which a tag is on", type=float)
    add("--engines A,B", "those to try (default: all that can be shipped)")
    add(
        "--tolerance ERROR",
        "how far an output that no task covers may be off (default 0.05)",
        type=float,
    )
    add("--threads N", "the most threads to use", type=int)
    add("--budget S", "seconds of timing for the finalists (default: 5 for each)", type=float)
    add("--timeout S", "seconds for any one step (default 600)", type=float)
    add("--html FILE", "write a page to share")
    add("--json", "print the table as JSON", "as_json")

    add = command(_generate)
    add("MODEL", "a causal language model's Hugging Face id or folder", "model")
    add("--engines A,B", "the baseline first (default: eager, bf16, ONNX Runtime, and a GPU's)")
    add(
        "--prompt-tokens N",
        "its length (default 128); repeat it to sweep",
        type=int,
        action="append",
    )
    add("--new-tokens N", "how many to decode after the first (default 32)", type=int)
    add("--inputs PATH", "your own text, to judge quality on: .txt, .csv, .xlsx or .jsonl")
    add("--column NAME", "the texts' column, by name or number", action="append")
    reading(add)
    add("--tolerance ERROR", "the error allowed to float engines (default 0.002)", type=float)
    add("--threads N", "for each engine", type=int)
    add("--budget S", "seconds of timing in all (default: until settled)", type=float)
    add("--processes N", "fresh processes for each engine", type=int)
    add("--timeout S", "seconds for any one step (default 600)", type=float)
    add("-o --output FILE", "save the results as JSON, with every sample")
    add("--html FILE", "write a page to share")
    add("--json", "print the table as JSON", "as_json")

    add = command(_funnel)
    add("MODEL_OR_FOLDER", "what run takes, or folders to search", "models", nargs="+")
    add("-o --output FILE", "the CSV report", "report", required=True)
    targets = ["cpu", "cuda", "qnn"]
    add("--target {cpu,cuda,qnn}", "the provider to compile for (default cpu)", choices=targets)
    sizes(add)
    add("--tolerance ERROR", "the error allowed to float16 (default 0.01)", type=float)
    add("--budget S", "seconds of timing for each model (default 1)", type=float)
    add("--timeout S", "seconds for a model's stages (default 600)", type=float)
    add("--store FOLDER", "keep finished models, so that a rerun resumes")
    add("--scheduler ADDRESS", "run on a Dask cluster")

    add = command(_dashboard)
    add("REPORT", "a funnel's or MLAgility's report, as CSV or xlsx", "report")
    add("-o --output FILE", "the page", "html")
    add("--previous REPORT", "an earlier report, to show what changed")
    add("--baseline DEVICE", "the device that speed-ups are against")
    reading(add)
    add("--json", "print the main figures as JSON", "as_json")

    add = command(_gallery)
    add("FOLDER", "your own studies, in place of the bundled ones", "folder", nargs="?")
    add("-o --output SITE", "the site's folder", "site", required=True)
    add("--quick", "use small sizes")
    add("--only STUDY", "run this study again, and keep the other pages")
    add("--with SITE_OR_RESULTS", "show these beside each study's own", "others", action="append")

    add = command(_show)
    add(
        "RESULTS",
        "a saved result, tune's folder, a site, a sweep's store or a funnel's report",
        "paths",
        nargs="+",
    )
    reading(add)
    add("--markdown", "print Markdown, as for a pull request")
    add("--html FILE", "write a page to share")

    command(_engines)("--json", "print the list as JSON", "as_json")
    command(_machine)
    return top


def _run(
    fail_slower: float | None = None,
    output: str | None = None,
    as_json: bool = False,
    **options: Any,
) -> int:
    """Check and time your models on several engines."""
    from benchbook._jobs.gate import doubts, slower

    if fail_slower is not None:
        require_amount("--fail-slower", fail_slower)
        several = max(len(options["model"]), len(options.get("python", ()))) > 1
        if not several and "," not in options.get("engines", ""):
            raise BadInput("--fail-slower needs two --python interpreters, --engines or models")
        options["_margin"] = fail_slower
    result = _measured(bb.run, _with_sizes(options), options["model"], output, as_json)
    comparisons = [result] if isinstance(result, bb.Comparison) else result.comparisons
    records = [comparison._record for comparison in comparisons if comparison]
    tripped = []
    if fail_slower is not None:
        tripped = [text for record in records for text in slower(record, fail_slower)]
        unproven = [text for record in records for text in doubts(record, fail_slower)]
        for text in dict.fromkeys(unproven + tripped):
            print(f"benchbook run: {text}", file=sys.stderr)
    return int(bool(tripped) or any(c.surprise() for record in records for c in record.candidates))


def _generate(output: str | None = None, as_json: bool = False, **options: Any) -> int:
    """Time a language model's first token and its decoding, beside the quality of each engine."""
    result = _measured(bb.generate, options, [options["model"]], output, as_json)
    if as_json:
        print(result.summary(), file=sys.stderr)
    return int(any(candidate.surprise() for candidate in result._record.timing.candidates))


def _measured(
    job: Callable[..., Any],
    options: dict[str, Any],
    models: list[str],
    output: str | None,
    as_json: bool,
) -> Any:
    """Run a job, then save and print its result."""
    from benchbook._core.files import sparing_results
    from benchbook._models.source import identify

    if output is not None:
        used = (file for model in models for file in identify(model).files())
        require_writable(output, *used, options.get("inputs"), options.get("html"))
    result = job(**options)
    if output is not None:
        with sparing_results(output):
            result.save(output)
    print(json.dumps(result._rows(), indent=1) if as_json else result)
    return result


def _tune(as_json: bool = False, **options: Any) -> int:
    """Find the fastest form of your model that keeps its answers, and write it to a folder."""
    result = bb.tune(**options)
    print(json.dumps(result._rows(), indent=1) if as_json else result)
    if as_json:
        print(result.summary(), file=sys.stderr)
    return int("engines" in options and bool(result._failures()))


def _funnel(**options: Any) -> int:
    """Take many models through export, conversion and compilation, and time them."""
    require_extra("onnxruntime", "onnx")
    from benchbook._funnel.columns import STAGES
    from benchbook._report.spreadsheets import as_csv

    table = bb.funnel(**_with_sizes(options))
    for stage in STAGES:
        print(f"{stage:<18} {table[stage].eq(True).sum():>4} of {len(table)}")
    for row in table.dropna(subset="failed_stage").itertuples():
        first = str(row.compiler_error).partition("\n")[0]
        print(f"{row.model_name} stops at {row.failed_stage}: {first}")
    if any(options["report"] in str(warning) for warning in _unwritten):
        print("", as_csv(table, missing="-").decode(), sep="\n", end="")
    else:
        print(f"Wrote {options['report']}; benchbook dashboard turns it into a page.")
    return 0


def _dashboard(as_json: bool = False, **options: Any) -> int:
    """Turn a funnel's report into one self-contained page."""
    if not as_json and "html" not in options:
        raise BadInput("give -o page.html, or --json")
    summary = bb.dashboard(**options)
    wrote = f"Wrote {options.get('html')}. Models: {summary['models']:,}."
    print(json.dumps(summary, indent=1) if as_json else wrote)
    return 0


def _gallery(**options: Any) -> int:
    """Run studies, and write them up as a site."""
    require_extra("sphinx", "sphinx_gallery", "furo")
    from benchbook._site.build import build

    return build(**options)


def _show(**options: Any) -> int:
    """Print saved results, or several side by side."""
    from benchbook._share.show import show

    print(show(**options))
    return 0


def _engines(as_json: bool = False) -> int:
    """List the engines, with what each absent one needs."""
    from benchbook._jobs.listing import listing

    rows = listing()
    if as_json:
        print(json.dumps(rows, indent=1))
        return 0
    width = max(len(row["name"]) for row in rows)
    print(f"{'engine':<{width}}  {'takes':<10}  {'tolerance':<9}  here")
    for row in rows:
        tolerance = "exact" if row["tolerance"] is None else f"{row['tolerance']:g}"
        traits = f"{row['form']:<10}  {tolerance:<9}" if row["form"] else " " * 21
        here = "yes" if row["available"] else f"no: {row['message']}"
        print(f"{row['name']:<{width}}  {traits}  {here}")
    return 0


def _machine() -> int:
    """Describe this machine, and measure its float32 rate and memory bandwidth."""
    here = bb.machine()
    facts = {
        "CPU": here.cpu,
        "Features": ", ".join(here.features) or "none of note",
        "Cores": here.cores,
        "Memory": f"{here.memory_bytes / 2**30:.0f} GiB",
        "GPU": "; ".join(here.gpus) or "no NVIDIA GPU",
        "System": here.system,
        "Compiler": here.compiler or "none",
        "Python": here.python,
        "Libraries": ", ".join(f"{name} {version}" for name, version in here.libraries.items()),
    }
    print(*(f"{name:<10} {value}" for name, value in facts.items()), "", sep="\n", flush=True)
    print(bb.limits())
    return 0


def _with_sizes(options: dict[str, Any]) -> dict[str, Any]:
    dims: dict[str, list[int]] = {}
    for text in options.pop("dims", ()):
        name, values = _assignment(text, "--dim", "batch=8")
        dims.setdefault(name, []).extend(values)
    shapes = [_assignment(text, "--shape", "input=1,576") for text in options.pop("shapes", ())]
    if len(dict(shapes)) < len(shapes):
        raise BadInput("--shape names an input twice; to sweep a size, repeat --dim")
    return options | {"dims": dims, "shapes": dict(shapes)}


def _assignment(text: str, flag: str, example: str) -> tuple[str, list[int]]:
    name, _, value = text.rpartition("=")
    separators = value if flag == "--dim" else value.replace("x", ",").replace("×", ",")
    parts = [part.strip() for part in separators.strip("[]() ").split(",")]
    if not name or not all(part.isdecimal() for part in parts):
        raise BadInput(f"{flag} takes a name and whole numbers, such as {example}, not {text!r}")
    return name.strip(), [int(part) for part in parts]
