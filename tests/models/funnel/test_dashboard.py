"""The dashboard, in a real browser with no network."""

import numpy as np
import pandas as pd
import pytest

import benchbook as bb

MARKUP = '</script><img src=x onerror="window.hit=1"><!--'
# One question for all the figures is far quicker than one for each.
SHOWN_FIGURES = """() => {
    const shown = {};
    for (const tile of document.querySelectorAll("[data-stage]")) {
        shown[tile.dataset.stage] = Number(tile.querySelector("b").innerText);
    }
    for (const cell of document.querySelectorAll("[data-figure]")) {
        const { device } = cell.closest("[data-device]").dataset;
        shown[`${device} ${cell.dataset.figure}`] = Number(cell.dataset.value);
    }
    return shown;
}"""


@pytest.fixture
def report():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"model_name": [MARKUP, *(f"m{n}" for n in range(1, 300))]})
    table["author"], table["task"] = [MARKUP, "bo", "cy"] * 100, ["text", "vision"] * 150
    table["params"] = np.geomspace(1e4, 5e9, 300).astype(int)
    table["onnx_exported"], table["assembles"] = table.index >= 100, table.index.isin([0, 150])
    errors = [MARKUP, *(f"no kernel for 'node{n}' at {n}" for n in range(9))]
    table["compiler_error"] = pd.Series(errors)
    table["groq_chips_used"] = random.choice([1, 2], 300)
    for name in ("x86_latency", "groq_latency", "nvidia_latency"):
        table[name] = np.where(random.random(300) < 0.8, random.lognormal(size=300), np.nan)
    table["groq_compute_latency"] = table["groq_latency"] * 0.75
    return table


@pytest.fixture(scope="module")
def shared_tab(browser):
    return browser.new_page(offline=True)


@pytest.fixture
def visit(shared_tab, tmp_path):
    """Open a table's page. Any error, console message or request for another file is a fault."""
    faults = []

    def on_fault(fault):
        faults.append(fault)

    def on_request(request):
        if "page.html" not in request.url:
            faults.append(request)

    def open_page(table, previous=None, width=1200):
        table.to_csv(tmp_path / "report.csv", index=False)
        previous_path = None
        if previous is not None:
            previous_path = tmp_path / "previous.csv"
            previous.to_csv(previous_path, index=False)
        bb.dashboard(tmp_path / "report.csv", tmp_path / "page.html", previous=previous_path)
        shared_tab.set_viewport_size({"width": width, "height": 800})
        shared_tab.goto((tmp_path / "page.html").as_uri())
        return shared_tab

    listeners = {"pageerror": on_fault, "console": on_fault, "request": on_request}
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    assert faults == []


def assert_same_figures(tab, table, baseline, tmp_path):
    table.to_csv(tmp_path / "part.csv", index=False)
    summary = bb.dashboard(tmp_path / "part.csv", baseline=baseline)
    assert len(summary["speedup"]) == 2
    expected = {"models": summary["models"], **summary["stages"]}
    for device, figures in summary["speedup"].items():
        expected |= {f"{device} {name}": value for name, value in figures.items()}
        ratios = (table[f"{baseline}_latency"] / table[f"{device}_latency"]).dropna()
        expected[f"{device} geomean"] = np.exp(np.log(ratios).mean())
    assert tab.evaluate(SHOWN_FIGURES) == pytest.approx(expected)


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


def two_reports():
    before = pd.DataFrame({"model_name": [*"abcdef"], "params": 10**5, "onnx_exported": True})
    before = before.assign(x86_latency=1.0, nvidia_latency=2.0, machine="one", target="cuda")
    before[["x86_latency_low", "x86_latency_high"]] = 0.8, 1.25
    after = before.set_index("model_name").astype(object)
    after.loc["a", "nvidia_latency"] = None
    x86 = ["x86_latency", "x86_latency_low", "x86_latency_high"]
    after.loc["b", x86], after.loc["c", x86] = (40, 39, 41), (1.4, 1.2, 1.6)
    after.loc["c", "nvidia_latency"], after.loc["d", "nvidia_latency"] = 2.1, 1.6
    after.loc["e", ["nvidia_latency", "machine"]] = 8, "another"
    after.loc["f"] = None
    after.loc["f", ["onnx_exported", "compiler_error"]] = False, f"no load\n\n{MARKUP} key.99"
    return after.reset_index(), before


def test_devices_and_speeds_that_changed_are_listed(visit, tmp_path):
    tab = visit(*two_reports())
    changed = bb.dashboard(tmp_path / "report.csv", previous=tmp_path / "previous.csv")["changed"]
    listed = [f"{item['model_name']} {item['change']}" for item in changed]
    assert listed == [
        "a lost its latency on nvidia",
        "b is 40.0× (31.2× to 51.2×) slower on x86 (1.00 ms to 40.0 ms)",
        "d is 1.25× faster on nvidia (2.00 ms to 1.60 ms)",
        "e takes 8.00 ms on nvidia (it took 2.00 ms on another machine)",
        "f no longer passes onnx_exported",
        "f lost its latency on nvidia",
        "f lost its latency on x86",
    ]
    tab.wait_for_selector("#stages li")
    assert tab.locator("#stages li").all_inner_texts()[:4] == listed[:4]
    assert "for the cuda target" in tab.inner_text("#stages")


def test_a_whole_device_is_said_once_and_namesakes_are_told_apart(visit):
    before = pd.DataFrame({"model_name": [*"aabb"], "author": [*"xyzz"], "onnx_exported": True})
    before = before.assign(x86_latency=1.0, nvidia_latency=2.0)
    after = before.rename(columns={"nvidia_latency": "qnn_latency"})
    after["onnx_exported"] = [True, False, True, False]
    tab = visit(after, before)
    assert tab.locator("#stages .bb-finding").all_inner_texts() == [
        "The device qnn is new. Models timed on it: 4.",
        "The device nvidia is gone. Models timed on it before: 4.",
    ]
    tab.wait_for_selector("#stages li")
    assert tab.locator("#stages li").all_inner_texts() == [
        "a (by y) no longer passes onnx_exported",
        "b (number 4 in the report) no longer passes onnx_exported",
    ]


def test_paging_and_sorting_keep_the_sideways_scroll(visit, report):
    tab = visit(report, width=360)
    table = tab.locator("#table .bb-table")
    table.evaluate("table => table.scrollLeft = 150")
    tab.click("#table button[name=Next]")
    assert table.evaluate("table => table.scrollLeft") == 150
    tab.locator("#table th button").first.dispatch_event("click")
    assert table.evaluate("table => table.scrollLeft") == 150


def test_a_filter_keeps_a_model_that_stopped_loading_with_its_whole_error(visit):
    tab = visit(*two_reports())
    tab.select_option("#size", "under 1M")
    assert tab.inner_text("[data-stage=models] small") == "no change"
    tab.wait_for_selector("#stages li:has-text('f no longer passes')")
    tab.click("#errors summary")
    assert "key.99" not in tab.inner_text("#errors li")
    tab.click("#errors li summary")
    assert tab.inner_text("#errors pre") == f"no load\n\n{MARKUP} key.99"


def test_the_view_survives_back_and_a_reload_and_can_be_shared(visit, report, tmp_path):
    part = report.query("author == 'bo'")
    tab = visit(report)
    tab.select_option("#baseline", "nvidia")
    tab.select_option("#author", "bo")
    for _ in range(2):
        tab.click("#table th button:has-text('params')")
    address = tab.url

    def assert_same_view():
        assert_same_figures(tab, part, "nvidia", tmp_path)
        assert (tab.input_value("#author"), tab.text_content("#table td")) == ("bo", "m298")

    tab.goto("about:blank")
    tab.go_back()
    assert_same_view()
    tab.reload()
    assert_same_view()
    tab.goto("about:blank")
    tab.goto(address)
    assert_same_view()
    tab.goto(address.replace("nvidia", "absent").replace("=bo", "=nobody"))
    tab.wait_for_selector("#about:has-text('300 of 300')")
    assert_same_figures(tab, report, "x86", tmp_path)


def test_the_table_keeps_the_name_in_view_and_the_focus_on_its_last_page(visit, report):
    tab = visit(report.head(30), width=390)
    name = tab.locator("#table td").first
    left = name.bounding_box()["x"]
    tab.evaluate("document.querySelector('#table .bb-table').scrollLeft = 500")
    assert name.bounding_box()["x"] == pytest.approx(left, abs=1)
    tab.press("#table [name=Next]", "Enter")
    assert tab.evaluate("document.activeElement.name") == "Previous"
