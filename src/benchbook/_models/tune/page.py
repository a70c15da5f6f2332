"""The page of ``benchbook tune --html``: what to ship, and speed against quality."""

import html
import textwrap
from collections.abc import Hashable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchbook._models.tune.record import LabelsRecord, TuningRecord
from benchbook._models.tune.result import Tuning, changes_of
from benchbook._report.document import document, section
from benchbook._report.marks import NO_CHANGE, Label, label_points
from benchbook._report.pictures import image
from benchbook._report.plots import colours, description, plot
from benchbook._report.result import _Result
from benchbook._report.tables import as_html

_MOST_LAYERS = 12
_LABEL_LETTERS = 22


def tune_page(result: Tuning) -> str:
    """The whole page, as HTML."""
    record = result._record
    # Without the user's own samples, a share of answers that stay would mean nothing.
    has_agreement = any(trial.held_out for trial in record.trials)
    images = image(_plot_speed(result))
    if has_agreement:
        images += image(_plot_speed_against_quality(result))
    finding = f'<p class="bb-finding">{html.escape(result.summary())}</p>'

    body = section("What to ship", f'{finding}<div class="grid">{images}</div>')
    table_without_summary = _Result._repr_html_(result)
    body += section("Everything that was tried", table_without_summary)
    if has_agreement and any(trial.changes for trial in record.trials):
        body += section("Samples that change", _changed_samples(record))
    if sum(record.harm.values()):
        body += section("The layers that int8 hurts most", _sensitive_layers(record.harm))
    return document(f"benchbook tune: {record.final.model}", body)


def _changed_samples(record: TuningRecord) -> str:
    """A folding table for each trial that changes answers. The chosen one's is first, and open."""
    chosen_first = sorted(record.trials, key=lambda trial: trial.name != record.chosen)
    tables = ""
    for trial in chosen_first:
        if not trial.changes:
            continue
        opening_tag = "<details open>" if trial.name == record.chosen else "<details>"
        title = html.escape(f"{trial.name}: {trial.changed_samples:,}")
        tables += f"{opening_tag}<summary>{title}</summary>{as_html(changes_of(trial))}</details>"
    return tables


def _sensitive_layers(sensitivity: dict[str, float]) -> str:
    most_sensitive = list(sensitivity.items())[:_MOST_LAYERS]
    table = pd.DataFrame(most_sensitive, columns=["layer", "sensitivity_share"])
    table["sensitivity_share"] /= sum(sensitivity.values())
    method = (
        "<p>A layer here is one operator with weights, such as a matrix multiplication. Each of "
        f"the {len(sensitivity)} was rounded to int8 alone, and its sensitivity is the squared "
        "error that this gives the outputs.</p>"
    )
    return method + as_html(table)


def _plot_speed(result: Tuning) -> Axes:
    table = result._shown().dropna(subset="speedup")
    ax = Figure((6, 1.2 + 0.38 * len(table)), layout="constrained").subplots()
    return plot(table, "speedup", label="speed-up over the float model", ax=ax)


def _plot_speed_against_quality(result: Tuning) -> Axes:
    """The finalists, and the trials that were faster than the chosen one but were dropped."""
    record = result._record
    quality = "score_change" if record.labels else "agreement"
    table = result.table.assign(candidate=result._shown()["candidate"])
    table["colour"] = pd.Series(colours(list(table["candidate"])))
    chosen_speedup = table["speedup"][table["chosen"]].item()
    table = table[table["finalist"] | (table["speedup"] > chosen_speedup)]
    table = table.query("status == 'ok'").dropna(subset=quality)

    ax = Figure((6, 4.2), layout="constrained").subplots()
    labels = []
    for row in table.to_dict("records"):
        _draw_trial(ax, row, quality)
        name = textwrap.fill(row["candidate"], _LABEL_LETTERS)
        labels.append(Label(row[quality], row["speedup"], name, row["colour"]))
    ax.axhline(1, **NO_CHANGE)
    ax.set_ylim(0, 1.25 * max([1, *table["speedup"]]))
    if record.labels:
        _score_axis(ax, table, record.labels)
    else:
        _agreement_axis(ax, table, record)
    label_points(ax, labels)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    ax.set_ylabel("speed-up over float (higher is better)")
    ax.set_label(description(table, quality, "speedup", by="candidate"))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax


def _draw_trial(ax: Axes, row: dict[Hashable, Any], quality: str) -> None:
    """Draw a trial as a point with whiskers both ways. The chosen trial is a star."""
    style: dict[str, Any] = {"marker": "o"}
    if row["chosen"]:
        style = {"marker": "*", "markersize": 17, "zorder": 3}
    ax.errorbar(
        x=row[quality],
        y=row["speedup"],
        xerr=_whiskers(row, quality),
        yerr=_whiskers(row, "speedup"),
        color=row["colour"],
        elinewidth=1,
        linestyle="none",
        **style,
    )


def _whiskers(row: dict[Hashable, Any], column: str) -> list[list[float]]:
    """The distances from a value to the ends of its interval, as Matplotlib takes them."""
    below = row[column] - row[f"{column}_low"]
    above = row[f"{column}_high"] - row[column]
    return [[below], [above]]


def _score_axis(ax: Axes, table: pd.DataFrame, labels: LabelsRecord) -> None:
    ax.set_xlabel(f"change in {labels.metric} (higher is better)")
    ax.locator_params(axis="x", nbins=4)
    chosen = table[table["chosen"]]
    if chosen.empty:  # The held-out samples made too few cases to score.
        return
    allowed_loss = (1 - labels.keep) * abs(chosen["float_score"].item())
    ax.axvline(
        -allowed_loss, color="0.4", linewidth=0.8, linestyle=":", label="largest loss allowed"
    )
    # The intervals of rows that were dropped early would hide the differences among the rest.
    ends = [-allowed_loss, *table["score_change"]]
    ends += [chosen["score_change_low"].item(), chosen["score_change_high"].item()]
    room = 0.15 * (max(ends) - min(ends)) or 0.01
    ax.set_xlim(min(ends) - room, max(ends) + room)


def _agreement_axis(ax: Axes, table: pd.DataFrame, record: TuningRecord) -> None:
    ax.axvline(record.goal, color="0.4", linewidth=0.8, linestyle=":", label="agreement asked for")
    ax.set_xlim(_agreement_limits(table, record.goal))
    ax.locator_params(axis="x", nbins=4)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel(f"{record.unit} that stay (higher is better)")


def _agreement_limits(table: pd.DataFrame, goal: float) -> tuple[float, float]:
    """The axis's ends, which hold the goal, every point, and the chosen trial's interval.

    The intervals of rows that were dropped early would hide the differences among the rest.
    """
    chosen_low = table["agreement_low"][table["chosen"]].min()
    lowest = min(goal, table["agreement"].min(), chosen_low)
    span = 1.01 - lowest
    return max(1 - 1.3 * span, -0.02), 1 + 0.05 * span
