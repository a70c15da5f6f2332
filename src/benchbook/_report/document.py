"""A whole page, which the browser keeps from loading anything else."""

import html
from pathlib import Path

from benchbook._core.privacy import redacted

_STYLE_SHEETS = (
    Path(__file__).parents[1] / "_static/benchbook.css",
    Path(__file__).parent / "page.css",
)
_CONTENT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
)


def document(title: str, body: str) -> str:
    """An HTML file with its styles inside. The title is plain text, and the body is HTML."""
    style = "".join(sheet.read_text(encoding="utf-8") for sheet in _STYLE_SHEETS)
    return redacted(
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">'
        f'<link rel="icon" href="data:,"><title>{html.escape(title)}</title><style>{style}</style>'
        f"</head><body><h1>{html.escape(title)}</h1>{body}</body></html>\n"
    )


def section(title: str, content: str) -> str:
    """A part of a page. The title is plain text, and the content is HTML."""
    return f"<section><h2>{html.escape(title)}</h2>{content}</section>"
