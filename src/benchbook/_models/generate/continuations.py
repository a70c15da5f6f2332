"""Show what each engine writes after the text's opening."""

import html
import os
import re
import textwrap

from benchbook._models.generate.record import GenerationRecord
from benchbook._report import units


def as_text(record: GenerationRecord) -> str:
    """The opening, and below it each engine's continuation."""
    opening = f'After "{units.printable(record.opening)}":'
    lines = [textwrap.fill(opening, 100, break_on_hyphens=False)]
    for name, decoder in record.decoders.items():
        line = f"{name}: {units.printable(decoder.continuation)}"
        lines.append(textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False))
    return "\n".join(lines)


def as_html(record: GenerationRecord) -> str:
    """The continuations side by side, each marked from where it leaves the first engine's."""
    first_name, first_decoder = next(iter(record.decoders.items()))
    cards = ""
    for name, decoder in record.decoders.items():
        marked = _marked(decoder.continuation, reference=first_decoder.continuation)
        cards += f"<div><b>{html.escape(name)}</b><p>{marked}</p></div>"
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><p>What each writes after '
        f"<q>{html.escape(record.opening)}</q>, marked from where it leaves "
        f'{html.escape(first_name)}:</p><div class="bb-written">{cards}</div></div>'
    )


def _marked(text: str, reference: str) -> str:
    """The text as HTML, marked from the start of the first word that is not the reference's."""
    shared = os.path.commonprefix([text, reference])  # noqa: RUF071
    if shared == text:
        return html.escape(text)
    shared_words = re.sub(r"\w+$", "", shared)
    rest = text[len(shared_words) :]
    return f"{html.escape(text[: len(shared_words)])}<mark>{html.escape(rest)}</mark>"
