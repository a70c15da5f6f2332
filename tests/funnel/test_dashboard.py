"""The dashboard, in a real browser with no network."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import benchbook as bb

MARKUP = '</script><img src=x onerror="window.hit=1"><!--'


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def report():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"model_name": [MARKUP, *(f"m{n}" for n in range(1, 300))]})
    table["author"], table["task"] = [MARKUP, "bo", "cy"] * 100, ["text", "vision"] * 150
    table["params"] = np.geomspace(1e4, 5e9, 300).astype(int)
    table["onnx_exported"], table["assembles"] = table.index >= 100, table.index.isin([0, 150])
    table["compiler_error"] = [MARKUP, *(f"no kernel for 'node{n}' at {n}" for n in range(9))] + [
        None
    ] * 290
    table["groq_chips_used"] = random.choice([1, 2], 300)
    for name in ("x86_latency", "groq_latency", "nvidia_latency"):
        table[name] = np.where(random.random(300) < 0.8, random.lognormal(size=300), np.nan)
    table["groq_compute_latency"] = table["groq_latency"] * 0.75
    return table


@pytest.fixture
def visit(browser, tmp_path):
    faults = []

    def open_page(table, previous=None, width=1200):
        table.to_csv(tmp_path / "report.csv", index=False)
        if previous is not None:
            previous.to_csv(previous := tmp_path / "previous.csv", index=False)
        bb.dashboard(tmp_path / "report.csv", tmp_path / "page.html", previous=previous)
        tab = browser.new_page(offline=True, viewport={"width": width, "height": 800})
        tab.on("pageerror", faults.append)
        tab.on("console", faults.append)
        tab.on(
            "request", lambda request: request.url.endswith("page.html") or faults.append(request)
        )
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    yield open_page
    assert faults == []


def assert_same_figures(tab, table, baseline, tmp_path):
    table.to_csv(tmp_path / "part.csv", index=False)
    summary = bb.dashboard(tmp_path / "part.csv", baseline=baseline)
    for stage, count in {"models": summary["models"], **summary["stages"]}.items():
        assert tab.inner_text(f"[data-stage={stage}] b") == str(count)
    assert len(summary["speedup"]) == 2
    for device, figures in summary["speedup"].items():
        ratios = (table[f"{baseline}_latency"] / table[f"{device}_latency"]).dropna()
        for name, value in (figures | {"geomean": np.exp(np.log(ratios).mean())}).items():
            shown = tab.get_attribute(f"[data-device={device}] [data-figure={name}]", "data-value")
            assert float(shown) == pytest.approx(value)


def test_it_finds_the_figures_of_json_for_any_baseline_and_filter(visit, report, tmp_path):
    tab = visit(report)
    assert_same_figures(tab, report, "x86", tmp_path)
    tab.select_option("#baseline", "nvidia")
    for control, value in {"author": "bo", "task": "text", "size": "under 1M"}.items():
        tab.select_option(f"#{control}", value)
    part = report.query("author == 'bo' and task == 'text' and params < 1e6")
    assert_same_figures(tab, part, "nvidia", tmp_path)
    assert f"bo: {len(part)}" in tab.inner_text("#authors")
    tab.fill("#name", "M1")
    assert_same_figures(tab, part[part["model_name"].str.contains("m1")], "nvidia", tmp_path)
    tab.fill("#name", "nothing")
    assert tab.inner_text("#funnel") == "No model matches the filters."


def test_the_funnel_has_true_widths_and_admits_skipped_stages(visit, report):
    tab = visit(report)
    nodes = ("all models", "onnx_exported", "assembles", "groq")
    widths = np.array([float(tab.get_attribute(f"[data-node='{n}']", "width")) for n in nodes])
    assert 300 * widths / widths[0] == pytest.approx([300, 200, 2, report["groq_latency"].count()])
    assert "2 (< 1%)" in tab.text_content("#funnel")
    assert "without the one before it in 1 of" in tab.inner_text("#funnel")
    assert "groq, 2 chips: median 25.0%" in tab.text_content("#shares")


def test_markup_stays_text_errors_are_grouped_and_the_table_sorts(visit, report):
    tab = visit(report)
    assert tab.locator("#errors summary").all_inner_texts()[0] == "9 no kernel for … at #"
    tab.locator("#errors summary").nth(1).click()
    assert tab.inner_text("#errors li") == f"{MARKUP}: {MARKUP}"
    assert (tab.locator("img").count(), tab.evaluate("window.hit")) == (0, None)
    for first in (MARKUP, "m299"):
        tab.click("#table th button:has-text('params')")
        assert tab.text_content("#table td") == first


def test_it_shows_what_changed_since_the_previous_report(visit, report):
    previous = report.drop(index=299).assign(assembles=lambda table: table.index == 7)
    previous.loc[1, "model_name"] = "old"
    tab = visit(report, previous.iloc[::-1])
    assert tab.inner_text("[data-stage=assembles] small") == "+1"
    tab.wait_for_selector("#stages li")
    changes = {
        "m7 no longer passes assembles",
        "m150 now passes assembles",
        "m299 is new",
        "old is gone",
    }
    assert changes < set(tab.locator("#stages li").all_inner_texts())


def test_an_empty_panel_says_why(visit):
    tab = visit(pd.DataFrame({"model_name": ["a"], "assembles": [False]}))
    for panel in ("authors", "sizes", "speedups", "scatter", "shares", "errors"):
        assert "no" in tab.inner_text(f"#{panel}").lower()


def test_it_fits_a_phone(visit, report):
    assert visit(report, width=360).evaluate("document.documentElement.scrollWidth") == 360
