"""The page of ``benchbook generate --html``: speed against quality, and what each engine writes."""

import html

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchbook._models.generate import continuations
from benchbook._models.generate.result import Generation
from benchbook._report.document import document, section
from benchbook._report.pictures import image
from benchbook._report.result import _Result


def generation_page(result: Generation) -> str:
    """The whole page, as HTML."""
    result = result._with_pick_marked()
    record = result._record
    finding = f'<p class="bb-finding">{html.escape(result.summary())}</p>'
    body = section("Which to pick", f'{finding}<div class="grid">{_plots(result)}</div>')
    table_without_continuations = _Result._repr_html_(result)
    body += section("Speed and quality", table_without_continuations)
    if record.decoders:
        body += section("What they write", continuations.as_html(record))
    return document(f"benchbook generate: {record.timing.model}", body)


def _plots(result: Generation) -> str:
    """Speed against quality, the time to the first token, and speed by the prompt's length."""
    if not (result.table["status"] == "ok").any():
        return ""
    images = image(result.tradeoff(ax=_new_axes()))
    images += image(result.plot("first_token_s", ax=_new_axes()))
    if len(result._record.prompt_tokens) > 1:
        images += image(result.plot("tokens_per_s", ax=_new_axes()))
    return images


def _new_axes() -> Axes:
    return Figure((6, 3.6), layout="constrained").subplots()
