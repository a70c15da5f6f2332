"""Sphinx configuration for the site."""

import subprocess
import sys
from importlib.metadata import version as installed_version
from pathlib import Path

project = html_title = "benchbook"
copyright = "2026, the benchbook authors"
release = installed_version("benchbook")

extensions = ["benchbook.sphinxext", "myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
source_suffix = {".rst": "restructuredtext", ".md": "markdown"}
myst_heading_anchors = 3
autodoc_typehints = "none"

html_theme = "furo"
html_copy_source = False

sphinx_gallery_conf = {"examples_dirs": "../examples", "gallery_dirs": "studies"}

# The command reference is the commands' own help.
COMMANDS = (
    "run",
    "tune",
    "generate",
    "engines",
    "funnel",
    "dashboard",
    "gallery",
    "show",
    "machine",
)
reference = Path(__file__).parent / "_build" / "commands.md"
reference.parent.mkdir(exist_ok=True)
with reference.open("w", encoding="utf-8") as file:
    for name in COMMANDS:
        command = [sys.executable, "-m", "benchbook", name, "--help"]
        print(
            f"## {name}\n\n```text\n{subprocess.check_output(command, text=True)}```\n", file=file
        )
