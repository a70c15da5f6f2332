"""Headings, sentences and tables, written as text, as Markdown or as HTML."""

import html
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from benchbook._core.privacy import redacted
from benchbook._report import tables, units

_LINE_WIDTH = 100
_MARKDOWN_TEMPLATES = {"heading": "### {}", "finding": "{}", "caption": "<sub>{}</sub>"}
_HTML_TEMPLATES = {
    "heading": '<h2 class="tex2jax_ignore">{}</h2>',
    "finding": '<p class="bb-finding tex2jax_ignore">{}</p>',
    "caption": '<p class="bb-caption tex2jax_ignore"><small>{}</small></p>',
}


class Words(NamedTuple):
    """A heading or a paragraph."""

    text: str
    #: ``heading``, ``finding`` or ``caption``.
    kind: str = "caption"


Block = Words | pd.DataFrame


def as_text(blocks: Iterable[Block]) -> str:
    return printable_lines("\n\n".join(_text_of(block) for block in blocks))


def as_markdown(blocks: Iterable[Block]) -> str:
    return printable_lines("\n\n".join(_markdown_of(block) for block in blocks))


def as_html(blocks: Iterable[Block]) -> str:
    markup = "".join(_html_of(block) for block in blocks)
    return printable_lines(redacted(markup))


def printable_lines(text: str) -> str:
    """The text with a space for each character that could steer a terminal or fail to encode."""
    kept = ("\n", tables.WORD_JOINER)
    return "".join(char if char.isprintable() or char in kept else " " for char in text)


def _text_of(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return tables.as_text(block)
    text = textwrap.fill(block.text, _LINE_WIDTH, break_on_hyphens=False)
    if block.kind == "heading":
        underline = "=" * min(len(text), _LINE_WIDTH)
        return f"{text}\n{underline}"
    return text


def _markdown_of(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return tables.as_markdown(block)
    text = tables.markdown(units.printable(block.text))
    return _MARKDOWN_TEMPLATES[block.kind].format(text)


def _html_of(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        return tables.as_html(block)
    return _HTML_TEMPLATES[block.kind].format(html.escape(block.text))
