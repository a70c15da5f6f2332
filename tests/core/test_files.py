import contextlib
import json
import math
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook._core.errors import BadInput

SAVED = Path(__file__).with_name("format_1.json")


@pytest.fixture(scope="module")
def result():
    return bb.compare({"a": lambda: 1, "é<b>": lambda: 2}, 0.01, expect={"é<b>": "mismatch"})


def test_a_comparison_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "new" / "run.json")
    loaded = bb.load(tmp_path / "new" / "run.json")
    pd.testing.assert_frame_equal(loaded.table, result.table)
    pd.testing.assert_frame_equal(loaded.samples, result.samples)
    assert loaded.machine == result.machine


def test_a_sweep_comes_back_whole_as_strict_json(tmp_path):
    def study(shape):
        return {"nan": math.nan, "inf": -math.inf, "nested": {"a": [1, 2]}, "big": 2**70}

    runs = bb.sweep(study, bb.grid(shape=[(2, 3)]))
    runs.save(tmp_path / "runs.json")
    json.loads((tmp_path / "runs.json").read_text(), parse_constant=pytest.fail)
    pd.testing.assert_frame_equal(bb.load(tmp_path / "runs.json").table, runs.table)


def test_a_file_in_format_1_opens():
    table = bb.load(SAVED).table
    assert list(table["status"]) == ["ok", "ok", "mismatch", "ok", "unavailable"]
    assert table["speedup"][1] == pytest.approx(2)
    assert table["size"][3] == 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(SAVED.read_text()), indent=2, sort_keys=True)
    (tmp_path / "run.json").write_text(text, encoding, newline="\r\n")
    pd.testing.assert_frame_equal(
        bb.load(tmp_path / "run.json").table, bb.load(SAVED).table, check_like=True
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged or is not JSON"),
        (lambda text: "", "damaged or is not JSON"),
        (lambda text: "[1]", "not a benchbook result"),
        (
            lambda text: text.replace('"format_version":1', '"format_version":2'),
            "upgrade benchbook",
        ),
        (lambda text: text.replace('"samples"', '"x"'), r"candidates\[0\].samples must hold"),
        (lambda text: text.replace('"status"', '"x"'), r"points\[0\].status is missing"),
        (lambda text: text.replace("0.002", "-1", 1), "cannot be -1"),
        (lambda text: text.replace('"mismatch"', '"fine"'), "status cannot be 'fine'"),
        (lambda text: text.replace('"point":{', '"point":{"status":1,'), "named 'status'"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, change, message):
    (tmp_path / "run.json").write_text(change(SAVED.read_text()))
    with pytest.raises(BadInput, match=f"run.json .*{message}"):
        bb.load(tmp_path / "run.json")


@given(st.randoms(), st.sampled_from([None, [], {}, "x", 0, -1, [[]], 1e308, True]))
def test_any_damage_is_refused_or_still_renders(tmp_path_factory, random, junk):
    parent = document = json.loads(SAVED.read_text())
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or not parent[key] or random.random() < 0.1:
            break
        parent = parent[key]
    parent[key] = junk
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))
    loaded = None
    with contextlib.suppress(BadInput):
        loaded = bb.load(path)
    assert loaded is None or "<table>" in loaded._repr_html_()


def test_a_field_with_a_default_may_be_newer_than_the_file():
    assert "counterpart" not in SAVED.read_text()
    assert bb.load(SAVED).comparisons[0]._record.candidates[0].counterpart is None


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "run.json", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(BadInput, match="1 GiB limit"):
        bb.load(tmp_path / "run.json")


def test_a_failed_save_keeps_the_old_file(result, tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    (tmp_path / "run.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        result.save(tmp_path / "run.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": "old"}
