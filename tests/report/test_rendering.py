import io
from pathlib import Path

import matplotlib.pyplot as plt
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook import page
from benchbook._core.records import (
    CandidateRecord,
    ComparisonRecord,
    MethodNote,
    PointRecord,
    SweepRecord,
    now,
)
from benchbook._models.run.advice import pick
from benchbook._models.run.choice import for_the_terminal
from benchbook._models.run.page import run_page
from benchbook._report import plots, spreadsheets, tables, units

HOSTILE = ["<script>x</script>", "=1+1", "$\\nothing$", "_hidden", "@a", "#N/A"]


@pytest.fixture
def runs():
    yield bb.load(Path(__file__).parents[1] / "core" / "format_1.json")
    plt.close("all")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(3.2e-6, "3.20 µs"), (0.0009996, "1.00 ms"), (75, "75.0 s"), (4e-8, "40.0 ns"), (0, "0 s")],
)
def test_a_duration_gets_its_unit(seconds, text):
    assert page.duration(seconds) == text


@given(st.floats(1e-12, 1e15))
def test_a_number_keeps_its_value(value):
    assert float(units.number(value).replace(",", "")) == pytest.approx(value, rel=0.05)


def test_a_table_has_units_intervals_and_origin_but_no_nan(runs):
    for text in (runs._repr_html_(), repr(runs)):
        for part in ("2.00 ms", "2.00×", "no NVIDIA GPU", "2026-01-02 03:04 UTC on Example CPU"):
            assert part in text
        assert "nan" not in text.lower()
        assert "None" not in text


def test_the_summary_says_what_the_table_says(runs):
    assert runs.comparisons[0].summary() == (
        "a takes 2.00 ms per call. Against it, b is faster, at 2.00× the speed (2.00× to 2.00×). "
        "c has no result (mismatch: output is 1, expected 2)."
    )


def test_a_plot_shows_values_units_and_missing_rows(runs):
    ax = runs.comparisons[0].plot()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([2, 1, 0])
    assert ax.get_xlabel() == "time per call, ms (lower is better)"
    assert ax.texts[-1].get_text() == "mismatch"
    assert {text.get_text() for text in runs.plot().texts} == {"a", "b", "c: mismatch"}


def test_a_candidate_keeps_its_colour_and_shares_it_with_no_neighbour():
    first = plots.colours(["one", "two"])
    assert plots.colours(["three", "two", "one"])[1:] == first[::-1]
    assert len(set(plots.colours([f"name {n}" for n in range(6)] + ["one", "two"]))) == 8


def test_names_stay_text_in_pages_plots_and_spreadsheets():
    result = bb.compare(dict.fromkeys(HOSTILE, int), 0.02)
    assert "<script>" not in result._repr_html_()
    for ax in (result.plot(), page.plot(result.table.assign(n=1), x="n")):
        ax.figure.savefig(io.BytesIO())
        plt.close(ax.figure)
    table = result.table.assign(negative=-1.5)
    read = pd.read_csv(io.BytesIO(spreadsheets.as_csv(table)))
    assert (read["candidate"][1], read["negative"][0]) == ("'=1+1", -1.5)
    cells = openpyxl.load_workbook(io.BytesIO(spreadsheets.as_xlsx(table))).active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(name, "s") for name in HOSTILE]


def test_a_script_prints_and_keeps_files_out_of_its_folder(runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page.show(runs, "A finding.", runs.plot())
    page.download(runs, "runs.csv")
    printed = capsys.readouterr().out
    assert "A finding." in printed
    assert len(pd.read_csv(printed.split("Results: ")[1].strip())) == 5
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../runs.csv", "runs.txt"])
def test_a_download_needs_a_plain_file_name(runs, name):
    with pytest.raises(ValueError, match="must be a file name"):
        page.download(runs, name)


def test_control_characters_anywhere_leave_a_workbook_that_opens():
    table = pd.DataFrame({"\x1b[1mloss": [0.5], "=a": [("x", "y")], "b": ["\x00\uffff"]})
    head, row = openpyxl.load_workbook(io.BytesIO(spreadsheets.as_xlsx(table))).active.values
    assert (head, row) == ((" [1mloss", "=a", "b"), (0.5, "('x', 'y')", "  "))


def engines(**figures):
    """Each has its seconds and its error."""
    candidates = [
        CandidateRecord(name, "ok", error=error, samples=[[[seconds]] * 6])
        for name, (seconds, error) in figures.items()
    ]
    return ComparisonRecord(candidates, 1, bb.machine(), now(), model="m.onnx")


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({"b": (0.5, 1e-6)}, "Pick b, at 2.00× the speed (2.00× to 2.00×) against a."),
        ({"b": (10.1, 0)}, "Pick a, the baseline."),
        ({"b": (0.999, 0)}, "Pick a, the baseline. It is not clearly apart from b."),
        ({"b": (0.5, 0), "c": (0.499, 0.05)}, "Pick b, "),
        ({"b": (0.5, 0), "c": (0.2, 0.05)}, "Its error is 0.0500; if that is too much, pick b, "),
        ({}, "Only a was timed."),
    ],
)
def test_runs_page_says_which_engine_to_pick(figures, words):
    assert words in pick(engines(a=(1, 0), **figures))


def test_runs_page_writes_a_slowdown_as_a_time_and_keeps_each_engines_colour(monkeypatch):
    record = engines(a=(1, 0), b=(10.1, 0))
    seen = set()
    real_colours = plots.colours

    def colours(names):
        chosen = real_colours(names)
        seen.update(zip(names, chosen, strict=True))
        return chosen

    monkeypatch.setattr(plots, "colours", colours)
    point = PointRecord({"batch": 1, "threads": 2}, "ok", record.machine, now(), comparison=record)
    markup = run_page(bb.Sweep(SweepRecord([point])))
    assert "b is slower, taking 10.1× as long" in markup
    assert "Pick a" in markup
    assert len(seen) == len(dict(seen))
    assert dict(seen)["a (pick)"] == dict(seen)["a"] != dict(seen)["b"]


def test_runs_output_opens_and_ends_with_its_pick_and_leaves_the_method_to_verbose():
    record = engines(a=(1, 0), b=(0.5, 0))
    record.notes.extend([MethodNote("How it was checked."), "Rows were left out."])
    brief = for_the_terminal(bb.Comparison(record), verbose=False)
    verbose = for_the_terminal(bb.Comparison(record), verbose=True)
    for text in (brief, verbose):
        assert text.startswith("Pick b.\n")
        assert text.splitlines()[-1].startswith("Pick b, at 2.00× the speed")
        assert "\nb (pick) " in text
        assert "Rows were left out." in text
    for detail in ("How it was checked.", "paired rounds", "Measured "):
        assert (detail in brief, detail in verbose) == (False, True)


def test_rows_are_chosen_by_value_and_figures_follow_with_their_intervals(runs):
    row = runs.rows(candidate="b")[0]
    assert "Example CPU" in row["measured_on"]
    assert runs.rows(status="unavailable")[0]["median_s"] is None
    with pytest.raises(ValueError, match="0 rows have"):
        runs.row(candidate="absent")
    with pytest.raises(ValueError, match="no column 'speed'"):
        page.table(runs, "speed")
    slow, quick = ({"median_s": t, "median_low_s": t / 2, "median_high_s": 2 * t} for t in (4, 1))
    assert page.cell(page.rate(slow, 8, "GOP/s"), "GOP/s") == "2 (1 to 4)"
    assert page.cell(page.speedup(slow, quick), "speedup") == "4.00× (1.00× to 16.0×)"
    assert page.speedup(slow, {"median_s": float("nan")})["speedup"] is None
    assert list(page.table([slow], "median_s")) == list(slow)


def test_a_figure_before_the_candidate_keeps_its_column_and_its_interval():
    row = {"speedup": 1.5, "speedup_low": 1.4, "speedup_high": 1.6, "candidate": "a"}
    assert "1.50× <small>(1.40× to 1.60×)" in tables.as_html(pd.DataFrame([row]))
    assert "a 1.50× (1.40× to 1.60×)" in page.plot([row], "speedup").get_label()
    plt.close("all")
