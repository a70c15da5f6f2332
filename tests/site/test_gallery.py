"""``benchbook gallery``. A build takes seconds, so most of these tests read one shared site."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

CELL = "#" * 79
MEASURING = """
import logging
import os

import benchbook as bb
from benchbook import page
from helper import ANSWER

logging.basicConfig(level=logging.INFO)
candidates = {"a": lambda: ANSWER, "<img src=x>": lambda: open("data.txt").read()}
result = bb.compare(candidates, 0.01)
open("log.txt", "a").write("ran ")
page.finding(f"<b>Run {os.environ['RUN']}</b> of NAME.")
page.show(result, result.plot(), "An aside about walruses.")
print(os.path.expanduser("~/data"))
"""
PRINTING = """
import os

from benchbook import page

open("log.txt", "a").write("ran ")
page.finding(f"<b>Run {os.environ['RUN']}</b> of NAME.")
"""
ENDING = f"""
import benchbook as bb
from benchbook import page

page.show("Before the end.")
ANSWER
raise bb.Unavailable("there is no <b>GPU</b>")

{CELL}
# Later prose.

print(never_defined)
"""
TITLE = '"""\nIs it quick?\n============\n"""'
SITE_TITLE = '*My* <b>site</b> -- \\ `a_` |b| "c"'
SECTION = f"\n{CELL}\n# Its limits\n# ----------\n"
FILES = {
    "contents.txt": "plot_titled.py\nplot_bare.py\nsecond/plot_b.py\nfirst/plot_a.py",
    "first/GALLERY_HEADER.rst": ".. _a_label:\n\nThe start\n=========\n\nIt teaches *walking*.\n",
    "helper.py": "ANSWER = '1'",
    "data.txt": "1",
    "plot_bare.py": MEASURING.replace("NAME", "bare"),
    "plot_titled.py": TITLE + PRINTING.replace("NAME", "titled") + SECTION,
    "plot_edited.py": PRINTING.replace("NAME", "edited"),
    "plot_lacking.py": ENDING.replace("ANSWER", ""),
    "plot_answered.py": ENDING.replace("ANSWER", 'page.finding("Yes. It is.", busy=True)'),
    "first/helper.py": "NAME = 'first'",
    "first/plot_a.py": "import helper\nprint('The helper is the', helper.NAME)",
    "second/helper.py": "NAME = 'second'",
    "second/plot_b.py": "import helper\nprint('The helper is the', helper.NAME)",
}


@dataclass
class Gallery:
    """A folder of studies and its site, within a home folder of their own."""

    home: Path
    last_build: subprocess.CompletedProcess | None = None

    @property
    def studies(self):
        return self.home / "my_studies"

    @property
    def site(self):
        return self.home / "site"

    def build(self, *flags, run):
        command = [sys.executable, "-m", "benchbook", "gallery", self.studies, "-o", self.site]
        environment = os.environ | {"RUN": str(run), "HOME": str(self.home)}
        self.last_build = subprocess.run(
            [*command, *flags], env=environment, capture_output=True, text=True
        )
        return self.last_build

    def copy_into(self, folder):
        return Gallery(shutil.copytree(self.home, folder / "home"))

    def page(self, name):
        return (self.site / f"{name}.html").read_text()

    def results(self):
        studies = json.loads((self.site / "results.json").read_text())["studies"]
        return {study["name"]: study for study in studies}

    def files_that_hold(self, text):
        files = [path for path in self.site.rglob("*") if path.is_file()]
        return [path for path in files if text.encode() in path.read_bytes()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    gallery = Gallery(tmp_path_factory.mktemp("home"))
    for name, text in FILES.items():
        (gallery.studies / name).parent.mkdir(parents=True, exist_ok=True)
        (gallery.studies / name).write_text(text)
    done = gallery.build("--quick", "--verbose", "--title", SITE_TITLE, run=1)
    assert done.returncode == 0, done.stderr
    return gallery


@pytest.fixture(scope="module")
def rebuilt(built, tmp_path_factory):
    """A copy in which one study was edited, one added and one run again, beside the first site."""
    gallery = built.copy_into(tmp_path_factory.mktemp("again"))
    (gallery.studies / "plot_edited.py").write_text(FILES["plot_edited.py"] + "print('edited')")
    (gallery.studies / "plot_added.py").write_text(FILES["plot_edited.py"])
    recorded = json.loads((built.site / "results.json").read_text())
    recorded["studies"] = [recorded["studies"][0] | {"name": "added", "finding": "From afar."}]
    (gallery.studies / "recorded_results").mkdir()
    (gallery.studies / "recorded_results/afar.json").write_text(json.dumps(recorded))
    (gallery.home / ".site.benchbook").rename(gallery.site / ".benchbook")  # As released.
    done = gallery.build("--only", "titled", "--with", built.site, run=2)
    assert done.returncode == 0, done.stderr
    return gallery


def test_the_landing_page_has_each_title_and_answer_as_text(built):
    index = built.page("index")
    assert "Is it quick?" in index
    assert "&lt;b&gt;Run 1&lt;/b&gt; of bare." in index


def test_the_contents_set_the_order_and_other_studies_follow_by_name(built):
    assert list(built.results()) == ["titled", "bare", "answered", "edited", "lacking", "b", "a"]


def test_no_file_of_the_site_holds_a_local_path_or_is_a_link(built):
    assert "~/data" in built.page("studies/plot_bare")
    assert built.files_that_hold(str(built.home)) == []
    assert not any(path.is_symlink() for path in built.site.rglob("*"))


def test_the_users_folder_stays_as_it_was(built):
    files = [path for path in built.studies.rglob("*") if path.is_file()]
    assert sorted(path.relative_to(built.studies).as_posix() for path in files) == sorted(FILES)


def test_each_folder_has_its_own_helper_which_gets_no_page(built):
    assert "The helper is the first" in built.page("studies/first/plot_a")
    assert "The helper is the second" in built.page("studies/second/plot_b")
    assert list(built.site.rglob("helper.html")) == []


def test_verbose_logs_each_study_as_it_starts_and_then_its_time(built):
    log = built.last_build.stderr
    lines = re.findall(r"^gallery \d+:\d\d running (\S+)( took [\d.]+ s)?$", log, re.MULTILINE)
    expected = []
    for name in built.results():
        expected += [(f"plot_{name}.py", False), (f"plot_{name}.py", True)]
    assert [(script, bool(took)) for script, took in lines] == expected


def test_a_studys_stages_are_logged_but_never_in_a_page_even_if_it_sets_up_logging(built):
    assert "timing, part 1" in built.last_build.stderr
    assert built.files_that_hold("timing, part 1") == []
    assert built.files_that_hold("running plot_") == []


def test_a_study_that_lacks_something_gives_the_reason_unless_it_has_an_answer(built):
    results = built.results()
    assert results["lacking"]["finding"] == "Nothing was measured, because there is no <b>GPU</b>."
    assert results["answered"]["finding"] == "Yes. It is."
    assert "<strong>Yes. </strong>It is." in built.page("studies/plot_answered")


@pytest.mark.parametrize("name", ["lacking", "answered"])
def test_a_study_that_ends_early_still_shows_its_prose_and_its_code(built, name):
    html = built.page(f"studies/plot_{name}")
    for part in ("Before the end.</p>", "no &lt;b&gt;GPU", "Later prose.", "never_defined"):
        assert part in html
    assert "Traceback" not in html


def test_the_landing_page_says_which_answer_is_from_a_busy_machine(built):
    results = built.results()
    assert results["answered"]["busy"]
    assert not results["lacking"]["busy"]
    busy_studies = sum(study["busy"] for study in results.values())
    assert built.page("index").count("machine was busy") == busy_studies


def test_a_browser_shows_the_table_with_names_as_text(built, browser):
    tab = browser.new_page(offline=True)
    tab.goto((built.site / "studies/plot_bare.html").as_uri())
    assert "<img src=x>" in tab.locator("td.bb-text").all_inner_texts()


def test_a_search_quotes_the_paragraph_that_matches(built, browser):
    tab = browser.new_page(offline=True)
    tab.goto(f"{(built.site / 'search.html').as_uri()}?q=walruses")
    tab.wait_for_selector(".search-summary:has-text('found')")
    assert "plot_bare.html" in tab.get_attribute("ul.search a", "href")
    assert "An aside about walruses." in tab.inner_text("ul.search li > span")


@pytest.mark.parametrize("query", ["basicConfig", "ipynb", "<img src=x>", "the"])
def test_a_search_finds_no_code_and_no_files_name(built, browser, query):
    tab = browser.new_page(offline=True)
    tab.goto(f"{(built.site / 'search.html').as_uri()}?q={query}")
    tab.wait_for_selector(".search-summary:has-text('found')")
    assert tab.locator("ul.search li").count() == 0


def test_only_runs_one_study_and_those_that_were_edited_and_keeps_the_other_pages(rebuilt):
    for name, run in {"titled": 2, "edited": 2, "bare": 1}.items():
        assert f"Run {run}&lt;/b&gt; of {name}" in rebuilt.page("index")
        is_from_the_quick_build = run == 1
        assert ("Quick build" in rebuilt.page(f"studies/plot_{name}")) == is_from_the_quick_build
    assert (rebuilt.home / ".site.benchbook/scripts/log.txt").read_text() == "ran " * 5


def test_only_refuses_a_site_whose_other_pages_it_would_lose(built, command, tmp_path):
    moved = shutil.copytree(built.site, tmp_path / "moved")
    status, _, err = command("gallery", built.studies, "-o", moved, "--only", "bare")
    assert status == 2
    assert "would lose the other pages" in err


def test_only_refuses_a_site_that_another_build_has_replaced(built, rebuilt, tmp_path):
    copy = built.copy_into(tmp_path)
    shutil.copytree(rebuilt.site, copy.site, dirs_exist_ok=True)
    assert "would lose the other pages" in copy.build("--only", "bare", run=3).stderr
    assert copy.page("index") == rebuilt.page("index")


def test_the_site_holds_only_what_is_to_be_published(built, rebuilt):
    for gallery in (built, rebuilt):
        assert [path.name for path in gallery.site.rglob(".*")] == [".nojekyll"]
        assert list(gallery.site.rglob("log.txt")) == []


def test_a_study_that_has_not_run_shows_a_recorded_answer(rebuilt):
    assert "On another machine, it answered: From afar." in rebuilt.page("index")
    assert "C: From afar." in rebuilt.page("studies/plot_added")
    assert "added" not in rebuilt.results()


def test_another_machines_answer_says_if_the_study_has_changed_since(rebuilt):
    for name, has_changed in {"edited": True, "added": True, "titled": False}.items():
        assert ("has changed since" in rebuilt.page(f"studies/plot_{name}")) == has_changed


def test_the_landing_page_has_the_title_as_text_and_sections_and_plots_that_link(built, browser):
    tab = browser.new_page(offline=True)
    tab.goto((built.site / "index.html").as_uri())
    assert tab.title() == tab.text_content(".sidebar-brand-text") == SITE_TITLE
    assert tab.text_content("article h1").startswith(SITE_TITLE)
    assert tab.locator("h2.bb-section").all_inner_texts() == ["Second", "The start"]
    assert "It teaches walking." in tab.inner_text("article")
    tab.click(".bb-thumbnail")
    assert tab.url.endswith("plot_bare.html")


def test_the_notebooks_button_saves_the_file_from_a_local_page(built, browser):
    tab = browser.new_page(offline=True)
    tab.goto((built.site / "studies/plot_bare.html").as_uri())
    with tab.expect_download() as download:
        tab.click(".sphx-glr-download-jupyter a")
    assert download.value.suggested_filename == "plot_bare.ipynb"
    (offered,) = built.site.rglob("plot_bare.ipynb")
    assert Path(download.value.path()).read_text() == offered.read_text()


def test_without_verbose_no_study_is_timed_in_the_log(rebuilt):
    assert " took " not in rebuilt.last_build.stderr


def test_another_sites_answer_stands_before_the_first_section_or_else_below_the_answer(rebuilt):
    with_a_section = rebuilt.page("studies/plot_titled")
    assert "B: &lt;b&gt;Run 1&lt;/b&gt; of titled" in with_a_section
    assert with_a_section.index('id="bb-others"') < with_a_section.index('id="its-limits"')
    without_sections = rebuilt.page("studies/plot_edited")
    assert '<p class="rubric">On other machines</p>' in without_sections


def test_a_row_that_the_study_did_not_expect_fails_the_build_and_the_last_site_stays(
    built, tmp_path
):
    copy = built.copy_into(tmp_path)
    (copy.studies / "data.txt").write_text("2")
    done = copy.build(run=2)
    assert done.returncode == 1
    assert "mismatch: output is '2', expected '1'" in done.stderr
    assert copy.page("index") == built.page("index")


def test_a_study_that_exits_is_no_success(command, tmp_path):
    (tmp_path / "plot_a.py").write_text("raise SystemExit(0)")
    status, _, _ = command("gallery", tmp_path, "-o", tmp_path / "site")
    assert status == 1


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        ({"notes.txt": b""}, [], "holds no studies"),
        ({"plot_a.py": b"def"}, [], "plot_a.py is not valid Python"),
        ({"plot_a.py": b"\n\n'\xe9'"}, [], "plot_a.py is not valid Python"),
        ({"plot_a.py": b""}, ["--only", "b"], "there is no study 'b'; choose from plot_a"),
        ({"plot_a.py": b""}, ["--title", "a\nb"], "--title needs one line of text"),
        ({"plot_a.py": b"", "recorded_results/a.json": b"{"}, [], "a.json"),
        ({"plot_a.py": b"", "contents.txt": b"\xe9"}, [], "contents.txt is not UTF-8"),
        ({"plot_a.py": b"", "site/mine.txt": b""}, [], "site holds other files"),
        ({"plot_a.py": b"", "site/index.html": b""}, [], "site holds other files"),
        ({"plot_a.py": b"", "site": b""}, [], "is not a writable folder"),
        pytest.param(
            {"caf\udce9/plot_a.py": b""},
            [],
            "is not valid UTF-8; rename it",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs names of any bytes"),
        ),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_reason(command, tmp_path, files, flags, words):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    status, _, err = command("gallery", tmp_path, "-o", tmp_path / "site", *flags)
    assert status == 2
    assert words in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_a_folder_that_is_a_loop_of_links_is_refused(command, tmp_path):
    loop = tmp_path / "loop"
    loop.symlink_to(loop)
    status, _, err = command("gallery", loop, "-o", tmp_path / "site")
    assert status == 2
    assert str(loop) in err
