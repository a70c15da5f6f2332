"""Turn a study's file name in a page's prose into a link to that study."""

from pathlib import Path, PurePosixPath

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from benchbook._site import findings


def link_studies(app: Sphinx, tree: nodes.document) -> None:
    """A notebook shows the same prose as Markdown, so a study cannot use Sphinx's own links."""
    pages = findings.pages(Path(app.srcdir), app.config)
    for literal in list(tree.findall(nodes.literal)):
        matches = [page for page in pages if f"{PurePosixPath(page).name}.py" == literal.astext()]
        # The button that downloads a study has its name too.
        is_in_prose = isinstance(literal.parent, nodes.paragraph)
        if is_in_prose and len(matches) == 1:
            link = addnodes.pending_xref(
                "",
                literal.deepcopy(),
                refdoc=app.env.docname,
                refdomain="std",
                reftype="doc",
                reftarget=f"/{matches[0]}",
                refexplicit=True,
            )
            literal.replace_self(link)
