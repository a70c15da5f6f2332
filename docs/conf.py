"""Sphinx configuration for the site."""

from importlib.metadata import version as installed_version
from pathlib import Path

from sphinx_gallery.sorting import FunctionSortKey

FOLDERS = ["models", "kernels", "basics"]

project = html_title = "benchbook"
copyright = "2026, the benchbook authors"
release = installed_version("benchbook")

extensions = ["benchbook.sphinxext", "myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
source_suffix = {".rst": "restructuredtext", ".md": "markdown"}
# The landing page names its studies by path, which needs no back references, and orders
# them with a function, which Sphinx cannot cache.
suppress_warnings = ["sphinx_gallery.config", "config.cache"]
myst_heading_anchors = 2
autodoc_typehints = "none"

html_theme = "furo"
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["site.css"]

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "studies",
    "subsection_order": [f"../examples/{folder}" for folder in FOLDERS],
    "minigallery_sort_order": FunctionSortKey(
        lambda path: (FOLDERS.index(Path(path).parent.name), str(path))
    ),
}
