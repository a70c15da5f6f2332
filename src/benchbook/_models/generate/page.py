"""The page of ``benchbook generate --html``: speed against quality, and what each engine writes."""

import html

from matplotlib.figure import Figure

from benchbook._models.generate.result import Generation
from benchbook._report.document import document, section
from benchbook._report.pictures import image
from benchbook._report.result import _Result


def generation_page(result: Generation) -> str:
    plots = ""
    if (result.table["status"] == "ok").any():
        for draw in (result.tradeoff, lambda ax: result.plot("first_token_s", ax=ax)):
            plots += image(draw(ax=Figure((6, 3.6), layout="constrained").subplots()))
    if plots and result._record.prompt_tokens[1:]:
        plots += image(result.plot(ax=Figure((6, 3.6), layout="constrained").subplots()))
    finding = f'<p class="bb-finding">{html.escape(result.summary())}</p>'
    body = section("Which to pick", f'{finding}<div class="grid">{plots}</div>')
    body += section("Speed and quality", _Result._repr_html_(result))
    body += section("What they write", written) if (written := result._written()) else ""
    return document(f"benchbook generate: {result._record.timing.model}", body)
