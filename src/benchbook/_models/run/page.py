"""The page of ``benchbook run --html``: results, plots, and the operators that take the time."""

import html
from collections import Counter

import pandas as pd
from matplotlib.figure import Figure

from benchbook._core.records import CandidateRecord
from benchbook._models.run.advice import label_of, pick
from benchbook._models.run.choice import picks_by_point, with_picks_marked
from benchbook._report.document import document, section
from benchbook._report.pictures import image
from benchbook._report.plots import plot
from benchbook._report.results import Comparison, Sweep
from benchbook._report.tables import as_html

_MOST_OPERATORS = 10
_PROFILE_METHOD = (
    "<p>From a profiled run after the timing. Profiling adds a cost to every "
    "operator, so read the shares. Each engine has its own names for them. "
    "CUDA has none, since its profile times the launches and not the kernels.</p>"
)


def run_page(result: Comparison | Sweep) -> str:
    """The whole page, as HTML."""
    if isinstance(result, Comparison):
        body = _comparison_sections(result, point="")
    else:
        table = with_picks_marked(result)._repr_html_()
        picks = "".join(_finding(text) for text in picks_by_point(result))
        body = section("The sweep", picks + _sweep_plots(result) + table)
        for record, comparison in zip(result._record.points, result.comparisons, strict=True):
            if comparison:
                body += _comparison_sections(comparison, point=label_of(record.point))
    model = result._comparisons()[0].model
    return document(f"benchbook run: {model}", body)


def _finding(text: str) -> str:
    return f'<p class="bb-finding">{html.escape(text)}</p>'


def _sweep_plots(sweep: Sweep) -> str:
    """Plots against the last parameter, for each setting of the other parameters."""
    *others, x = sweep._parameters()
    row_titles = [label_of({name: row[name] for name in others}) for row in sweep.rows()]
    groups = sweep.table.groupby(pd.Series(row_titles), sort=False)
    return "".join(_plots(rows, x, title=str(title)) for title, rows in groups)


def _comparison_sections(comparison: Comparison, point: str) -> str:
    """One comparison's advice, plots and profiles. ``point`` is its label in a sweep, if any."""
    record = comparison._record
    content = _finding(pick(record))
    marked = with_picks_marked(comparison)
    content += _plots(marked._with_marks(comparison.table), x=None)
    content += f"<p>{html.escape(comparison.summary())}</p>"
    if not point:  # A point's rows are in the sweep's table.
        content += marked._repr_html_()
    sections = section(point or "Results", content)

    profiles = "".join(_profile(candidate) for candidate in record.candidates)
    if profiles:
        title = f"Where the time goes at {point}" if point else "Where the time goes"
        sections += section(title, f'{_PROFILE_METHOD}<div class="grid">{profiles}</div>')
    return sections


def _plots(table: pd.DataFrame, x: str | None, title: str = "") -> str:
    """The times and the speed-ups, as lines against ``x`` or else as bars."""
    timed_rows = table["median_s"].count()
    columns = []
    if timed_rows >= 1:
        # A larger batch takes longer, so its time says little.
        columns.append("samples_per_s" if "samples_per_s" in table else "median_s")
    if timed_rows >= 2:
        columns.append("speedup")

    height = 3.4 if x else 1.2 + 0.35 * len(table)
    images = ""
    for column in columns:
        ax = Figure((6, height), layout="constrained").subplots()
        images += image(plot(table, column, x, title=title, ax=ax))
    return f'<div class="grid">{images}</div>'


def _profile(candidate: CandidateRecord) -> str:
    """A table of the operators that take most of a candidate's time, if it was profiled."""
    total_s = sum(candidate.operators.values())
    if not total_s:
        return ""
    ranked = Counter(candidate.operators).most_common()
    rows: list[tuple[str, float]] = list(ranked[:_MOST_OPERATORS])
    rest = ranked[_MOST_OPERATORS:]
    if rest:
        rest_s = sum(seconds for _, seconds in rest)
        rows.append((f"{len(rest)} more", rest_s))
    table = pd.DataFrame(rows, columns=["operator", "time_s"])
    table["share"] = table["time_s"] / total_s
    return f"<div><h3>{html.escape(candidate.name)}</h3>{as_html(table)}</div>"
