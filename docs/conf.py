"""Sphinx configuration for the site."""

from importlib.metadata import version as installed_version

project = html_title = "benchbook"
copyright = "2026, the benchbook authors"
release = installed_version("benchbook")

extensions = ["benchbook.sphinxext", "myst_parser"]
exclude_patterns = ["_build", "_generate"]
source_suffix = {".rst": "restructuredtext", ".md": "markdown"}
myst_heading_anchors = 3

html_theme = "furo"
html_copy_source = False
html_use_index = False

sphinx_gallery_conf = {"examples_dirs": "../examples", "gallery_dirs": "studies"}
