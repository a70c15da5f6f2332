"""Build the site, and run the tests, the linters and the benchmarks."""

import argparse
import compileall
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import nox

nox.needs_version = ">=2025.2"
nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "none"

# Every session uses this one environment, since it takes gigabytes.
ENVIRONMENT = Path(".nox/env").absolute()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
# Installed without their requirements, which would replace onnxruntime-gpu and onnx.
ALONE = {
    "onnxruntime-genai": "language models will decode only in PyTorch",
    "onnxruntime-qnn": "NPU rows will be unavailable",
    "paddle2onnx": "Paddle models will run only in Paddle",
}


def has_nvidia_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def prepare(session: nox.Session) -> None:
    """Make the environment, unless it is already there for the same requirements."""
    runtime = "cuda" if has_nvidia_gpu() else "cpu"
    files = [Path(name).read_text("utf-8") for name in ("pyproject.toml", "constraints.txt")]
    wanted = "\n".join([sys.version, str(ENVIRONMENT), runtime, *files])
    stamp = ENVIRONMENT / "installed.txt"
    session.env["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"
    session.env["ORT_DISABLE_TELEMETRY"] = "1"
    # Every worker imports the package, and PYTHONDONTWRITEBYTECODE would have each compile it.
    compileall.compile_dir("src", quiet=2)
    if stamp.exists() and stamp.read_text("utf-8") == wanted:
        return
    # Start afresh: onnxruntime and onnxruntime-gpu overwrite each other's files.
    session.run(sys.executable, "-m", "venv", "--clear", str(ENVIRONMENT))
    project = nox.project.load_toml("pyproject.toml")
    tools = nox.project.dependency_groups(project, "test", "lint", "benchmarks")
    extras = f".[{runtime},gallery,cluster]"
    session.log("Installing the frameworks, which takes a few minutes the first time")
    python(
        session, "-m", "pip", "install", "-c", "constraints.txt", "-e", extras, *tools, silent=True
    )
    for package, loss in ALONE.items():
        alone = ("-c", "constraints.txt", "--no-deps", "--only-binary=:all:", package)
        said = python(session, "-m", "pip", "install", *alone, silent=True, success_codes=[0, 1])
        if "Successfully installed" not in said:
            session.warn(f"pip found no {package} for this system: {loss}")
    stamp.write_text(wanted, "utf-8")


def python(session: nox.Session, *arguments: str, **options: Any) -> str:
    return str(session.run(str(PYTHON), *arguments, **options))


@nox.session
def docs(session: nox.Session) -> None:
    """Run the studies and write the site. After `--`: `--quick`, `--only` and `--with`."""
    parser = argparse.ArgumentParser(prog="nox -s docs --")
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    names = [path.stem.removeprefix("plot_") for path in Path("examples").glob("*/plot_*.py")]
    parser.add_argument("--only", choices=sorted(names), help="keep the other studies' pages")
    parser.add_argument("--with", dest="others", action="append", help="another site or results")
    options = parser.parse_args(session.posargs)
    prepare(session)
    session.env["BENCHBOOK_QUICK"] = str(int(options.quick))
    session.env["BENCHBOOK_ONLY"] = options.only or ""
    session.env["BENCHBOOK_WITH"] = "\n".join(map(os.path.abspath, options.others or ()))
    for generated in ["docs/_build/new", "docs/_build/doctrees"] + ["docs/studies"] * (
        not options.only
    ):
        shutil.rmtree(generated, ignore_errors=True)
    python(session, "-m", "sphinx", "-W", "-d", "docs/_build/doctrees", "docs", "docs/_build/new")
    # Only a build that succeeds replaces the last site.
    shutil.rmtree("docs/_build/html", ignore_errors=True)
    Path("docs/_build/new").rename("docs/_build/html")
    session.log("Open docs/_build/html/index.html")


@nox.session
def record(session: nox.Session) -> None:
    """Build the whole site, and keep its results as this CPU's. After `--`: `--only`."""
    docs(session)
    built = Path("docs/_build/html/results.json")
    studies = json.loads(built.read_text("utf-8"))["studies"]
    if len(studies) < len(list(Path("examples").glob("*/plot_*.py"))):
        session.error("some studies have not run; leave out --only")
    unfit = [study["name"] for study in studies if study["quick"] or study["busy"]]
    if unfit:
        session.error(f"quick, or on a busy machine: {', '.join(unfit)}; run those with --only")

    machine = studies[0]["machines"][0]
    description = f"{machine['cpu']} {machine['cores']} cores".lower()
    name = "-".join(re.findall(r"[a-z0-9]+", description))
    kept = Path("examples/recorded_results", f"{name}.json")
    kept.parent.mkdir(exist_ok=True)
    shutil.copyfile(built, kept)
    generate_docs(session)
    session.log(f"Commit {kept} and README.md")


@nox.session
def generate_docs(session: nox.Session) -> None:
    """Write docs/commands.md, docs/api.md and the README's answers."""
    prepare(session)
    python(session, "docs/_generate")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests that need no network. Arguments after `--` go to pytest, in place of that."""
    prepare(session)
    session.env["OMP_WAIT_POLICY"] = "PASSIVE"  # Or two tests' threads spin on each other's cores.
    usual = ["-n", "2", "--dist", "loadfile", "-m", "not whole"]
    python(session, "-m", "pytest", *(session.posargs or usual))


@nox.session
def whole(session: nox.Session) -> None:
    """Run the other tests: those that run a whole study, install packages or download a model."""
    prepare(session)
    python(session, "-m", "pytest", "-n", "2", "--dist", "worksteal", "-m", "whole")


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the tests of the CUDA paths, where there is an NVIDIA GPU."""
    if not has_nvidia_gpu():
        session.skip("nvidia-smi lists no GPU")
    prepare(session)
    session.env["BENCHBOOK_REQUIRE_CUDA"] = "1"  # A provider that cannot start must not skip them.
    python(session, "-m", "pytest", "-k", "cuda", *session.posargs)


@nox.session
def gpu_wheel(session: nox.Session) -> None:
    """Build the quick backend study under onnxruntime-gpu, on a card that has no kernels."""
    prepare(session)
    card = python(session, "tests/stand_ins/card.py", ".nox/card", silent=True, stderr=None)
    session.env.update(json.loads(card), CARD_FAULT="kernels")
    study = ("--quick", "--only", "llama_training")
    python(session, "-m", "benchbook", "gallery", "-o", "build/gpu_wheel", *study)


@nox.session
def windows(session: nox.Session) -> None:
    """Run the tests of processes in a Windows Python, under Wine. It needs wine and micromamba."""
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        session.error(f"this needs {missing[0]}, which is not on the path")
    prepare(session)
    tests = session.posargs or ["tests/process"]
    python(session, "tests/stand_ins/wine.py", ".nox/wine", "-m", "pytest", *tests)


@nox.session
def notebooks(session: nox.Session) -> None:
    """Write every study as a notebook, in build/notebooks."""
    prepare(session)
    Path("build/notebooks").mkdir(parents=True, exist_ok=True)
    kernel = json.dumps({"kernelspec": {"name": "python3", "display_name": "Python 3"}})
    for study in sorted(Path("examples").glob("*/plot_*.py")):
        output = f"build/notebooks/{study.stem}.ipynb"
        python(
            session, "-m", "jupytext", "-q", "--update-metadata", kernel, "-o", output, str(study)
        )


@nox.session
def lab(session: nox.Session) -> None:
    """Open the studies in JupyterLab, through jupytext."""
    prepare(session)
    python(session, "-m", "pip", "install", "-c", "constraints.txt", "jupyterlab", silent=True)
    # With this setting, a double click opens a script as a notebook.
    settings = ENVIRONMENT / "share/jupyter/lab/settings/overrides.json"
    settings.parent.mkdir(parents=True, exist_ok=True)
    viewers = {"defaultViewers": {"python": "Jupytext Notebook"}}
    settings.write_text(json.dumps({"@jupyterlab/docmanager-extension:plugin": viewers}))
    python(session, "-m", "jupyterlab", "examples", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all the code, import-linter and mypy on the package, and check the docs."""
    prepare(session)
    python(session, "-m", "ruff", "check", ".")
    python(session, "-m", "ruff", "format", "--check", ".")
    python(session, "docs/_generate", "--check")
    session.run(str(PYTHON.with_name("lint-imports")), "--no-cache")
    python(session, "-m", "mypy")
    python(session, "-m", "mypy", "--platform", "win32", "src/benchbook/_process")


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Measure benchbook against its targets. Name some after `--` to run only those."""
    prepare(session)
    known = sorted(path.stem for path in Path("benchmarks").glob("[!_]*.py"))
    if unknown := [name for name in session.posargs if name not in known]:
        session.error(f"unknown benchmark {unknown[0]}; choose from {', '.join(known)}")
    for name in session.posargs or known:
        python(session, f"benchmarks/{name}.py")
