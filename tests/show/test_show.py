import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import benchbook as bb
from benchbook._core import files
from benchbook._core.errors import BadInput
from benchbook._core.records import CandidateRecord, ComparisonRecord, joint_digest, now
from benchbook._core.site_records import SiteRecord, StudyRecord, TableRecord
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._report import tables
from benchbook._show.show import show
from benchbook._show.sources import read

TESTS = Path(__file__).parents[1]
HOSTILE = "a|b <img src=x> **c** [d](http://e) \x1b[2J \ud800 @f"


@pytest.fixture
def saved(tmp_path):
    def candidate(name, seconds, place):
        if seconds is None:
            return CandidateRecord(name, "unavailable", "no NVIDIA GPU")
        rounds = [[seconds * (1 + (number + place) % 3 / 100)] for number in range(9)]
        return CandidateRecord(name, "ok", samples=[rounds])

    def save(name, model=None, inputs=None, digest=None, **seconds):
        candidates = [candidate(key, seconds[key], place) for place, key in enumerate(seconds)]
        machine = replace(bb.machine(), name=name, cpu=f"CPU of {name}")
        if model and not digest:
            digest = Path(model).name
        record = ComparisonRecord(
            candidates, 1, machine, now(), model=model, inputs=inputs, digest=digest
        )
        path = tmp_path / f"{len(name)}{name[0]}.json"
        bb.Comparison(record).save(path)
        return str(path)

    return save


def lines(text):
    return {line.split()[0]: re.split(r"  +", line)[1:] for line in text.splitlines() if line}


def test_speed_ups_are_compared_and_times_are_not(saved):
    slow = saved("slow", eager=10, ort=5, int8=5, cuda=None)
    text = show([slow, saved("quick", eager=1, ort=0.5, int8=0.2, cuda=0.1, more=1)])
    rows = lines(text)
    assert rows["eager"] == ["baseline", "baseline", "10.1 s", "1.01 s"]
    assert [cell[:4] for cell in rows["ort"][:3]] == ["1.98", "1.98", "not "]
    assert rows["int8"][2] == "B"
    assert (rows["cuda"][0], rows["more"][0]) == ("unavailable", "not run")
    for part in ("A is 4s.json. Measured 20", "on quick: CPU of quick", "numpy 2."):
        assert part in " ".join(text.split())


def test_other_baselines_and_other_models_are_not_compared(saved):
    one = saved("one", "a.onnx", eager=4, ort=2, int8=1)
    other = saved("other", "/home/me/a.onnx", eager=None, ort=2, int8=1)
    assert lines(show([one, other]))["int8"][2] == "the baselines differ"
    text = show([one, saved("third", "b.onnx", eager=9, ort=2, int8=1)])
    assert "A ran a.onnx. B ran b.onnx." in text
    assert "larger on " not in text


def test_other_input_sizes_are_named_and_not_compared(saved):
    one = saved("one", "a.onnx", "x 1×8 float32", eager=4, ort=2)
    other = saved("other", "a.onnx", "x 64×8 float32", digest="64 rows", eager=4, ort=1)
    text = show([one, other])
    assert "A ran a.onnx with x 1×8 float32. B ran a.onnx with x 64×8 float32." in text
    assert "larger on " not in text


def test_a_gap_that_two_runs_on_one_machine_can_show_is_not_clear(saved):
    one = saved("one", eager=100, ort=50, int8=50)
    rows = lines(show([one, saved("other", eager=100, ort=47, int8=40)]))
    assert (rows["ort"][2], rows["int8"][2]) == ("not clear", "B")


def test_runs_are_ranked_only_for_the_same_content_and_inputs(write_model, saved, tmp_path):
    graph = "(float[1, 8] x) => (float[1, 8] y) { y = MatMul(x, w) }"

    def model_and_inputs(name, weight, value):
        model = write_model(graph, f"{name}/model.onnx", w=np.eye(8) * weight)
        inputs = model.with_name("x.npy")
        np.save(inputs, np.full((1, 8), value, "f"))
        return model, inputs

    def made_up_run(name, weight, value):
        """A saved result with the digest that a real run would have, made without workers."""
        model, inputs = model_and_inputs(name, weight, value)
        preparer = Preparer(identify(model), InputOptions(path=str(inputs)), model.parent)
        digest = joint_digest([preparer.prepared().digest])
        return saved(name, "model.onnx", digest=digest, ort=1)

    model, inputs = model_and_inputs("first", weight=1, value=1)
    first = str(tmp_path / "first.json")
    bb.run(model, "ort", inputs=inputs, budget=0.02, processes=1).save(first)
    assert "not ranked" not in show([first, made_up_run("copy", weight=1, value=1)])
    assert "not ranked" in show([first, made_up_run("weights", weight=2, value=1)])
    assert "not ranked" in show([first, made_up_run("inputs", weight=1, value=2)])


def test_a_saved_result_stands_beside_its_own_models_timed_table(saved, tmp_path):
    def table(model, ort):
        return read(saved("one", model, eager=4, ort=ort)).studies[0].tables[0]

    predicted = TableRecord([{"candidate": name} for name in ("eager", "ort")], ["candidate"])
    shown = [predicted, table("a.onnx", 4), table("b.onnx", 2), table(None, 2)]
    study = StudyRecord("x", "Title", "", [], None, shown)
    site = tmp_path / "results.json"
    files.write(site, "site", SiteRecord([study]))
    text = show([str(site), saved("other", "b.onnx", eager=4, ort=1)])
    assert re.search(r"^ort +1\.98× \(.*\) +3\.96× \(.*\) +B ", text, re.MULTILINE)
    assert "Only B has this" in show([str(site), saved("other", eager=4, ort=1, mine=2)])


@pytest.mark.parametrize("count", [1, 2])
def test_others_text_stays_text(saved, command, tmp_path, count):
    paths = [saved(HOSTILE, **{"base": 1, HOSTILE: 2})] * count
    page = tmp_path / "page.html"
    status, out, _ = command("show", *paths, "--html", page)
    assert (status, "\x1b" in out) == (0, False)
    rendered = MarkdownIt().enable("table").render(command("show", *paths, "--markdown")[1])
    for markup in (rendered, page.read_text()):
        assert "a|b &lt;img src=x&gt; **c** [d](http://e)" in markup
        assert not re.search("<img src=x|<a |<strong>c", markup)
    assert "@f" not in rendered


@given(st.text(st.sampled_from([*"ab1 _*`[]()<>&;#|~$\\!-+=.:/"]), max_size=12))
def test_any_text_comes_through_markdown_as_it_was(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(tables.markdown(text))
    parts = [part for token in tokens for part in token.children or ()]
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    assert "".join(part.content for part in parts).replace("\u2060", "") == " ".join(text.split())


@pytest.mark.parametrize(
    ("name", "words"),
    [("core/format_1.json", "no NVIDIA GPU"), ("models/funnel/format_1.csv", "pass")],
)
def test_the_released_formats_open_alone_and_side_by_side(name, words, tmp_path):
    for paths in ([str(TESTS / name)], [str(TESTS / name)] * 2):
        page = tmp_path / "page.html"
        for text in (show(paths), show(paths, markdown=True, html=str(page)), page.read_text()):
            assert words in " ".join(text.split())
            assert not re.search(r"\b(nan|None)\b", text)


def test_a_sweeps_store_opens(tmp_path):
    bb.sweep(lambda n: {"square": n * n}, bb.grid(n=[12]), tmp_path)
    assert lines(show([str(tmp_path)]))["12"] == ["144"]


@pytest.fixture
def results(saved, tmp_path):
    (study,) = read(saved("one", eager=2, ort=1)).studies
    path = tmp_path / "site/results.json"
    files.write(path, "site", SiteRecord([replace(study, name="x")]))
    return path


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version":1', '"format_version":2', "upgrade benchbook"),
        ('"studies"', '"others"', "studies is missing"),
        ('"candidate":"ort"', '"candidate":[]', "cannot hold"),
        ('"measured_at":"', '"measured_at":"x', "is damaged"),
        ("}]}\n", "", "is not JSON"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_before_any_study_runs(
    results, command, old, new, words
):
    results.write_text(results.read_text().replace(old, new))
    site = results.parent
    for arguments in (["show", site], ["gallery", "-o", site / "new", "--with", results]):
        status, out, err = command(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert words in err
        assert "results.json" in err


def places(value):
    """Every list or dict inside a JSON value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(data=st.data())
def test_any_edit_gives_a_result_or_is_refused_with_the_files_name(results, data):
    document = json.loads(results.read_text())
    holder, key = data.draw(st.sampled_from(list(places(document))))
    odd = [None, "", "x", -1, 0, 1e308, True, [], {}, {"$float": "nan"}, {"$float": "inf"}, 10**400]
    holder[key] = data.draw(st.sampled_from(odd))
    edited = results.with_name("edited.json")
    edited.write_text(json.dumps(document))
    paths = data.draw(st.sampled_from([[edited], [results, edited], [edited, results]]))
    try:
        text = show([str(path) for path in paths], html=str(results.with_name("page.html")))
    except BadInput as error:
        text = str(error)
    shows_the_table = paths == [edited] and "eager" in text
    assert "edited.json" in text or "Measured" in text or shows_the_table
