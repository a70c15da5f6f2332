"""The page of ``benchbook tune --html``: what to ship, and speed against agreement."""

import html
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchbook._models.tune.result import Tuning, changes_of
from benchbook._report.document import document, section
from benchbook._report.pictures import image
from benchbook._report.plots import colours, plot
from benchbook._report.result import _Result
from benchbook._report.tables import as_html

_LAYERS = 12


def tune_page(result: Tuning) -> str:
    record = result._record
    finding = f'<p class="bb-finding">{html.escape(result.summary())}</p>'
    # Without the user's own samples, a share of answers that stay would mean nothing.
    has_agreement = any(trial.held_out for trial in record.trials)
    body = section("What to ship", finding + image((_plot if has_agreement else _speeds)(result)))
    body += section("Everything that was tried", _Result._repr_html_(result))
    lists = ""
    for trial in sorted(record.trials, key=lambda trial: trial.name != record.chosen):
        if trial.changes and has_agreement:
            title = html.escape(f"{trial.name}: {trial.changed_samples:,}")
            state = " open" * (trial.name == record.chosen)
            lists += (
                f"<details{state}><summary>{title}</summary>{as_html(changes_of(trial))}</details>"
            )
    body += section("Samples that change", lists) if lists else ""
    if total := sum(record.harm.values()):
        table = pd.DataFrame([*record.harm.items()][:_LAYERS], columns=["layer", "harm_share"])
        table["harm_share"] /= total
        method = (
            f"<p>Each of the {len(record.harm)} layers was rounded to int8 alone. Its harm is the "
            "squared error that this gives the outputs.</p>"
        )
        body += section("The layers that int8 hurts most", method + as_html(table))
    return document(f"benchbook tune: {record.final.model}", body)


def _speeds(result: Tuning) -> Axes:
    table = result._shown().dropna(subset="speedup")
    ax = Figure((7.5, 1.2 + 0.35 * len(table)), layout="constrained").subplots()
    return plot(table, "speedup", label="speed-up over the float model", ax=ax)


def _plot(result: Tuning) -> Axes:
    table = result.table.query("status == 'ok'").sort_values("speedup", ascending=False)
    ax = Figure((7.5, 4.4), layout="constrained").subplots()
    palette, shapes = colours(list(table["candidate"])), cycle("os^Dv")
    for row, colour, shape in zip(table.to_dict("records"), palette, shapes, strict=False):
        x, y = (
            [[row[name] - row[f"{name}_low"]], [row[f"{name}_high"] - row[name]]]
            for name in ("agreement", "speedup")
        )
        look = (
            {"marker": "*", "markersize": 17, "zorder": 3} if row["chosen"] else {"marker": shape}
        )
        label = row["candidate"] + " (chosen)" * row["chosen"]
        ax.errorbar(
            row["agreement"],
            row["speedup"],
            y,
            x,
            color=colour,
            elinewidth=0.7,
            ls="none",
            label=label,
            **look,
        )
    goal = result._record.goal
    ax.axvline(goal, color="0.4", linewidth=0.8, linestyle=":", label="agreement asked for")
    ax.axhline(1, color="0.4", linewidth=0.8, linestyle="--")
    # The intervals of rows that were dropped early would hide the differences among the rest.
    span = 1.01 - min(goal, table["agreement"].min(), table["agreement_low"][table["chosen"]].min())
    ax.set(xlim=(max(1 - 1.3 * span, -0.02), 1 + 0.05 * span), ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"{result._record.unit} that stay (higher is better)")
    ax.set_ylabel("speed-up over the float model (higher is better)")
    for text in ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set_parse_math(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax
