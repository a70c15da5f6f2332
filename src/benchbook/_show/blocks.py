"""Headings, sentences and tables, written as text, as Markdown or as HTML."""

import html
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from benchbook._core.privacy import redacted
from benchbook._report import tables, units


class Words(NamedTuple):
    text: str
    #: ``heading``, ``finding`` or ``caption``.
    kind: str = "caption"


Block = Words | pd.DataFrame


def as_text(blocks: Iterable[Block]) -> str:
    def write(block: Block) -> str:
        if not isinstance(block, Words):
            return tables.as_text(block)
        text = textwrap.fill(block.text, 100, break_on_hyphens=False)
        return f"{text}\n{'=' * min(len(text), 100)}" if block.kind == "heading" else text

    return harmless("\n\n".join(map(write, blocks)))


def as_markdown(blocks: Iterable[Block]) -> str:
    forms = {"heading": "### {}", "finding": "{}", "caption": "<sub>{}</sub>"}
    parts = (
        forms[block.kind].format(tables.markdown(units.printable(block.text)))
        if isinstance(block, Words)
        else tables.as_markdown(block)
        for block in blocks
    )
    return harmless("\n\n".join(parts))


def as_html(blocks: Iterable[Block], level: int = 2) -> str:
    forms = {
        "heading": f'<h{level} class="tex2jax_ignore">{{}}</h{level}>',
        "finding": '<p class="bb-finding tex2jax_ignore">{}</p>',
        "caption": '<p class="bb-caption tex2jax_ignore"><small>{}</small></p>',
    }
    parts = (
        forms[b.kind].format(html.escape(b.text)) if isinstance(b, Words) else tables.as_html(b)
        for b in blocks
    )
    return harmless(redacted("".join(parts)))


def harmless(text: str) -> str:
    """Others' text must not steer a terminal, or fail to encode."""
    return "\n".join(
        "\u2060".join(map(units.printable, line.split("\u2060"))) for line in text.split("\n")
    )
