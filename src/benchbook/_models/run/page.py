"""The page of ``benchbook run --html``: results, plots, and the operators that take the time."""

import html
from collections import Counter

import pandas as pd
from matplotlib.figure import Figure

from benchbook._core.records import CandidateRecord
from benchbook._models.run.advice import pick
from benchbook._report.document import document, section
from benchbook._report.pictures import image
from benchbook._report.plots import plot
from benchbook._report.results import Comparison, Sweep
from benchbook._report.tables import as_html

_OPERATORS = 10


def run_page(result: Comparison | Sweep) -> str:
    if isinstance(result, Comparison):
        parts, body = [("", result)], ""
    else:
        labels = [", ".join(f"{k}={v}" for k, v in p.point.items()) for p in result._record.points]
        parts = [(label, c) for label, c in zip(labels, result.comparisons, strict=True) if c]
        *others, x = result._parameters()
        table = result.table
        titles = pd.Series([", ".join(f"{n}={row[n]}" for n in others) for row in result.rows()])
        plots = (_plots(rows, x, str(title)) for title, rows in table.groupby(titles, sort=False))
        body = section("The sweep", result._repr_html_() + "".join(plots))
    for label, comparison in parts:
        finding = f'<p class="bb-finding">{html.escape(pick(comparison._record))}</p>'
        finding += f"<p>{html.escape(comparison.summary())}</p>"
        shown = "" if label else comparison._repr_html_()
        body += section(label or "Results", finding + shown + _plots(comparison.table, None))
        profiles = "".join(map(_operators, comparison._record.candidates))
        if profiles:
            method = (
                "<p>From a profiled run after the timing. Profiling adds a cost to every "
                "operator, so read the shares. Each engine has its own names for them. "
                "CUDA has none, since its profile times the launches and not the kernels.</p>"
            )
            title = f"Where the time goes{f' at {label}' if label else ''}"
            body += section(title, f'{method}<div class="grid">{profiles}</div>')
    return document(f"benchbook run: {parts[0][1]._record.model}", body)


def _plots(table: pd.DataFrame, x: str | None, title: str = "") -> str:
    images = ""
    for y in ("median_s", "speedup")[: min(2, table["median_s"].count())]:
        size = (6, 3.4 if x else 1.2 + 0.35 * len(table))
        ax = Figure(size, layout="constrained").subplots()
        images += image(plot(table, y, x, title=title, ax=ax))
    return f'<div class="grid">{images}</div>'


def _operators(candidate: CandidateRecord) -> str:
    if not (total := sum(candidate.operators.values())):
        return ""
    ranked = Counter(candidate.operators).most_common()
    rows: list[tuple[str, float]] = [*ranked[:_OPERATORS]]
    if rest := ranked[_OPERATORS:]:
        rows.append((f"{len(rest)} more", sum(seconds for _, seconds in rest)))
    table = pd.DataFrame(rows, columns=["operator", "time_s"])
    table["share"] = table["time_s"] / total
    return f"<div><h3>{html.escape(candidate.name)}</h3>{as_html(table)}</div>"
