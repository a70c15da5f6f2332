"""Run Sphinx for ``benchbook gallery``, with a study's error in place of Sphinx's crash report."""

import io
import sys

from sphinx.application import Sphinx
from sphinx.errors import SphinxError
from sphinx.util.console import nocolor
from sphinx.util.docutils import docutils_namespace, patch_docutils

from benchbook._process.cleanup import heed_interrupt


def main(source: str, output: str, work: str) -> int:
    heed_interrupt()
    if not sys.stderr.isatty():
        nocolor()
    try:
        with patch_docutils(source), docutils_namespace():
            Sphinx(source, source, output, f"{work}/doctrees", "html", status=io.StringIO()).build()
    except SphinxError as error:
        cause = getattr(error, "orig_exc", None) or error
        print(f"benchbook gallery: the build stopped: {cause}", file=sys.stderr)
        return 1
    except SystemExit:
        print("benchbook gallery: a study called sys.exit, which ends the build", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
