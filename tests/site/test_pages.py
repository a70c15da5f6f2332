"""The bundled studies' pages in a real browser, with made-up rows for a GPU and an NPU."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.whole
ROOT = Path(__file__).parents[2]
STUDIES = ["models/plot_llama_training", "kernels/plot_matmul_npu", "kernels/plot_matmul"]
MARKUP = "<img src=x onerror=alert(1)> *x* :doc:`y` $z$"
SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It is built twice, the second time with the first, edited, as another machine's."""
    studies = (folder := tmp_path_factory.mktemp("pages")) / "studies"
    studies.mkdir()
    shutil.copy(ROOT / "tests/stand_ins/made_up.py", studies)
    for name in STUDIES:
        text = (ROOT / f"examples/{name}.py").read_text()
        text = text.replace("import benchbook as bb", "import made_up\nimport benchbook as bb")
        (studies / f"{Path(name).name}.py").write_text(text)
    (studies / "contents.txt").write_text("\n".join(f"{Path(n).name}.py" for n in STUDIES))
    command = [sys.executable, "-m", "benchbook", "gallery", "studies", "-o", "site", "--quick"]
    subprocess.run(command, cwd=folder, check=True)

    theirs = json.loads((folder / "site/results.json").read_text())
    training, npu, matmul = theirs["studies"]
    training["machines"][0]["cpu"] = training["finding"] = MARKUP
    rows = training["tables"][0]["rows"]
    rows[1] |= {"speedup": 3.0, "speedup_low": 2.9, "speedup_high": 3.1}
    rows[3:6] = [{"device": "cuda", "precision": "float32", "layers": 2, "status": "unavailable"}]
    theirs["studies"] = [training, matmul, npu | {"name": "another", "title": MARKUP}]
    (folder / "theirs.json").write_text(json.dumps(theirs))
    subprocess.run([*command, "--only", "matmul", "--with", "theirs.json"], cwd=folder, check=True)
    return folder / "site"


@pytest.fixture
def visit(browser, site):
    faults = []

    def open_page(name, width=1200):
        tab = browser.new_page(offline=True, viewport={"width": width, "height": 800})
        for event in ("pageerror", "dialog"):
            tab.on(event, faults.append)
        tab.goto(f"{site.as_uri()}/{name}")
        return tab

    yield open_page
    assert faults == []


@pytest.mark.parametrize("number", range(len(STUDIES)))
def test_the_answer_comes_first_and_the_landing_page_and_the_results_agree(visit, site, number):
    name = Path(STUDIES[number]).name
    tab, record = visit(f"studies/{name}.html"), json.loads((site / "results.json").read_text())
    finding = tab.inner_text("h1 + .bb-answer .bb-finding")
    assert finding == record["studies"][number]["finding"]
    assert finding in visit("index.html").locator(".bb-study").nth(number).inner_text()
    assert "Made-up GPU" in tab.inner_text(".bb-answer")
    assert tab.locator(".bb-answer img").bounding_box()["y"] < 600
    assert tab.locator(".bb-aside.bb-finding").count() == 0 < tab.locator(".bb-aside").count()
    assert ("ONNX nodes are" in tab.inner_text("article")) == ("matmul" in name)
    link = tab.get_attribute("a[href$='.csv']", "href")
    rows = csv.DictReader((site / "studies" / link).open())
    assert all("Made-up GPU" in row["measured_on"] for row in rows)


@pytest.mark.parametrize("name", STUDIES)
def test_a_phone_shows_each_rows_name_and_speed_up_and_a_plot_of_its_own(visit, name):
    tab = visit(f"studies/{Path(name).name}.html", 390)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    for image in tab.locator("article img").all():
        assert re.search(r"\d", image.get_attribute("alt"))
        assert image.evaluate("image => image.naturalWidth") < 800
    timed = tab.locator(".bb-table:has(th:text-is('speed-up'))").all()
    assert timed
    for table in timed:
        box = table.locator("th:text-is('speed-up')").bounding_box()
        assert box["x"] + box["width"] <= 390
        assert table.evaluate("table => parseFloat(getComputedStyle(table, ':before').height)") > 0
        left = (first := table.locator("th").first).bounding_box()["x"]
        table.evaluate("table => table.scrollLeft = 200")
        assert first.bounding_box()["x"] == pytest.approx(left, abs=1)


def test_the_payback_follows_from_the_times_on_the_page(visit):
    tab = visit("studies/plot_llama_training.html")
    found = re.search(r"after about ([\d,]+) steps, with (.*?)\.", tab.inner_text(".bb-answer"))
    steps, backend = int(found[1].replace(",", "")), found[2]
    rows = tab.locator(".bb-table:has(th:text-is('first call')) tbody tr")

    def step_and_first_call(name):
        text = rows.filter(has_text=name).first.inner_text()
        without_intervals = re.sub(r"\(.*?\)", "", text)
        times = re.findall(r"([\d.]+) (s|ms|µs)\b", without_intervals)
        return [float(value) * SECONDS[unit] for value, unit in times]

    eager_step, eager_first_call = step_and_first_call("eager")
    step, first_call = step_and_first_call(backend)
    # The answer has two digits, and the saving is a small gap between two rounded times.
    assert steps == pytest.approx((first_call - eager_first_call) / (eager_step - step), rel=0.06)


def test_another_machine_stands_beside_this_one_and_its_text_stays_text(visit, site):
    tab = visit("studies/plot_llama_training.html")
    assert tab.inner_text("#bb-others").count(MARKUP) == 2
    rows = [" ".join(text.split()) for text in tab.locator("#bb-others tr").all_inner_texts()]
    assert re.match(r"Inductor 1\.0.× \(.*?\) 3\.00× \(2\.90× to 3\.10×\) B ", rows[3])
    assert "not clear" in rows[4]
    assert rows[6].startswith("eager baseline unavailable")
    assert visit("studies/plot_matmul_npu.html").locator("#bb-others").count() == 0
    assert f"From elsewhere: {MARKUP}" in visit("index.html").inner_text("article")
    assert "onerror" not in (site / "results.json").read_text()


def test_a_search_ranks_by_what_a_page_says_and_quotes_it(visit):
    tab = visit("search.html?q=CUDA")
    tab.wait_for_selector(".search-summary:has-text('found')")
    assert "plot_matmul.html" in tab.get_attribute("ul.search a", "href")
    assert all("cuda" in t.lower() for t in tab.locator("ul.search li > span").all_inner_texts())
    assert tab.locator("ul.search li > span").count() == tab.locator("ul.search li").count()
