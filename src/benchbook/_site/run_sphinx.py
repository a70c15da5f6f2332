"""Run Sphinx for ``benchbook gallery``, with a study's error in place of Sphinx's crash report."""

import io
import sys
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.errors import SphinxError
from sphinx.util.console import nocolor
from sphinx.util.docutils import docutils_namespace, patch_docutils

from benchbook._process.cleanup import raise_on_interrupt
from benchbook._site import log_relay

_FAILED = 1
_INTERRUPTED = 130


def main(project: str, output: str, doctrees: str, log_file: str) -> int:
    """Build a Sphinx project as HTML, and return the exit status."""
    raise_on_interrupt()
    log_relay.send_to(Path(log_file))
    if not sys.stderr.isatty():
        nocolor()
    try:
        _build(project, output, doctrees)
    except SphinxError as error:
        cause = getattr(error, "orig_exc", None) or error
        print(f"benchbook gallery: the build stopped: {cause}", file=sys.stderr)
        return _FAILED
    except SystemExit:
        print("benchbook gallery: a study called sys.exit, which ends the build", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _build(project: str, output: str, doctrees: str) -> None:
    unread_status = io.StringIO()
    with patch_docutils(project), docutils_namespace():
        app = Sphinx(
            srcdir=project,
            confdir=project,
            outdir=output,
            doctreedir=doctrees,
            buildername="html",
            status=unread_status,
        )
        app.build()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
