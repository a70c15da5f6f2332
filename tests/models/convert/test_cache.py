"""The cache of exported and converted models."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook._core.errors import BadInput
from benchbook._models.convert.cache import Cache, configured, fetch_or_write
from benchbook._models.convert.formats import Conversion
from benchbook._models.inputs import sample_file
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.prepare import prepare
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.signature import Sizes
from benchbook._models.variants import model_file
from benchbook._models.workspace import temporary_workspace

KEYS = [letter * 64 for letter in "abcd"]
NET = """
import os, torch

def make():
    layer = torch.nn.Linear(8, 8)
    torch.nn.init.eye_(layer.weight)
    torch.nn.init.constant_(layer.bias, float(os.environ["BIAS"]))
    return layer, torch.ones(2, 8)
"""
ENDLESS_STORES = """
import sys
from pathlib import Path
from benchbook._models.convert.cache import Cache

cache = Cache(Path(sys.argv[1]), 10**8)
path = Path(sys.argv[2])
path.write_bytes(path.parent.name.encode() * 10**6)
while True:
    cache.store("a" * 64, path, [path.parent.name])
"""


@pytest.fixture
def workspace(cache):
    with temporary_workspace(timeout=200) as workspace:
        yield workspace


@pytest.fixture
def function(tmp_path, monkeypatch):
    """A PyTorch function whose weights follow the variable BIAS."""
    (tmp_path / "net.py").write_text(NET)
    monkeypatch.setenv("BIAS", "1")
    return identify(f"{tmp_path}/net.py:make")


@pytest.fixture
def fetch_or_make(tmp_path):
    """Get a stand-in for a model, through the cache that the environment asks for."""

    def get():
        path = Path(tempfile.mkdtemp(dir=tmp_path), "m.onnx")

        def write():
            path.write_bytes(b"graph" * 1000)
            return []

        return fetch_or_write(configured(), "origin", path, write)

    return get


def store(cache, key, folder, weights=b"weights" * 1000):
    (folder / "m.onnx").write_bytes(b"graph")
    (folder / "m.onnx.data").write_bytes(weights)
    return cache.store(key, folder / "m.onnx", ["a note"])


def test_an_export_is_kept_from_one_process_to_the_next(function, workspace):
    first, second = (prepare(function, InputOptions(), ["onnx"], workspace) for _ in range(2))
    assert not first.file("onnx").from_cache
    assert second.file("onnx").from_cache


def test_an_export_is_kept_only_for_its_weights_and_shapes(function, tmp_path, monkeypatch):
    def fingerprint(**dims):
        return Preparer(function, InputOptions(Sizes(dims)), tmp_path).fingerprint()

    original = fingerprint()
    assert fingerprint() == original
    assert fingerprint(batch=3) != original
    monkeypatch.setenv("BIAS", "2")
    assert fingerprint() != original


def test_a_conversion_is_kept_for_its_file_and_still_checked(dense, write_model, workspace):
    def convert():
        model = prepare(identify(dense), InputOptions(), ["onnx-int8"], workspace)
        return model_file(model, Conversion("onnx-int8", model.samples_file), workspace)

    assert not convert().from_cache
    with pytest.warns(bb.ResultWarning):
        strict = bb.run(dense, "ort-int8", tolerance=1e-6, budget=0.02, processes=1)
    assert "from the cache" in str(strict)
    assert list(strict.table["status"]) == ["mismatch"]

    graph = "(float[batch, 64] x) => (float[batch, 64] y) { h = MatMul(x, w) y = Relu(h) }"
    write_model(graph, "dense/net.onnx", w=np.eye(64))
    assert not convert().from_cache


def test_a_conversion_is_kept_only_for_the_values_that_decide_it(tmp_path):
    ones, same, twos = (
        sample_file.write([(0, {"x": np.full(2, value)})], tmp_path / name)
        for name, value in [("ones", 1), ("same", 1), ("twos", 2)]
    )
    static = Conversion("onnx-int8", ones, calibration_file=ones)
    assert replace(static, calibration_file=same).fingerprint() == static.fingerprint()
    assert replace(static, samples_file=twos).fingerprint() == static.fingerprint()
    assert replace(static, calibration_file=twos).fingerprint() != static.fingerprint()
    assert replace(static, calibration_file=None).fingerprint() != static.fingerprint()
    assert replace(static, float_layers=("a",)).fingerprint() != static.fingerprint()
    # float16 is checked for overflow on the samples, so others must be checked anew.
    half = Conversion("onnx-fp16", ones)
    assert replace(half, samples_file=twos).fingerprint() != half.fingerprint()


def test_a_file_is_kept_only_for_the_installed_libraries(fetch_or_make, tmp_path, monkeypatch):
    assert not fetch_or_make().from_cache
    assert fetch_or_make().from_cache
    metadata = tmp_path / "site/onnxscript-9.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: onnxscript\nVersion: 9\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert not fetch_or_make().from_cache


def test_a_damaged_entry_is_written_again(fetch_or_make, cache):
    fetch_or_make()
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-2000])
    assert not fetch_or_make().from_cache
    assert fetch_or_make().from_cache


@given(st.randoms(), st.booleans())
def test_damage_anywhere_is_a_miss_or_harmless(random, cut):
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
        cache = Cache(Path(source, "cache"), 10**6)
        store(cache, KEYS[0], Path(source), b"weights")
        (entry,) = cache.folder.iterdir()
        content = bytearray(entry.read_bytes())
        place = random.randrange(len(content))
        content[place] ^= 1 << random.randrange(8)
        entry.write_bytes(content[:place] if cut else content)
        notes = cache.fetch(KEYS[0], Path(target, "m.onnx"))
        files = {file.name: file.read_bytes() for file in Path(target).iterdir()}
    if notes is None:
        assert files == {}
    else:
        assert notes == ["a note"]
        assert files == {"m.onnx": b"graph", "m.onnx.data": b"weights"}


def test_it_drops_the_least_recently_used_and_no_file_that_is_not_its_own(cache, tmp_path):
    small = Cache(cache, 20_000)
    (cache / "thesis.zip").write_bytes(bytes(50_000))
    abandoned = cache / f"{KEYS[3]}.{'0' * 16}.partial"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    for used_at, key in enumerate(KEYS[:2]):
        store(small, key, tmp_path)
        os.utime(cache / f"{key}.zip", (used_at, used_at))

    assert small.fetch(KEYS[0], tmp_path / "m.onnx") == ["a note"]
    store(small, KEYS[2], tmp_path)
    assert "larger than" in store(small, KEYS[3], tmp_path, bytes(30_000))
    assert sorted(os.listdir(cache)) == [f"{KEYS[0]}.zip", f"{KEYS[2]}.zip", "thesis.zip"]


def test_runs_that_race_or_are_killed_leave_only_whole_entries(cache, tmp_path, eventually):
    for name in "xyz":
        (tmp_path / name).mkdir()
    runs = [
        subprocess.Popen([sys.executable, "-c", ENDLESS_STORES, cache, tmp_path / name / "m"])
        for name in "xy"
    ]
    killed_at_turn = {50: runs[0], 90: runs[1]}
    try:
        eventually(lambda: any(cache.glob("*.zip")))
        for turn in range(100):
            (author,) = Cache(cache, 10**8).fetch(KEYS[0], tmp_path / "z/m")
            assert (tmp_path / "z/m").read_bytes() == author.encode() * 10**6
            if turn in killed_at_turn:
                killed_at_turn[turn].kill()
    finally:
        for run in runs:
            run.kill()
            run.wait()


def test_a_cache_that_is_off_keeps_nothing(fetch_or_make, cache, monkeypatch):
    monkeypatch.setenv("BENCHBOOK_CACHE_GB", "0")
    fetch_or_make()
    assert not fetch_or_make().from_cache
    assert os.listdir(cache) == []


@pytest.mark.parametrize("limit", ["lots", "-1", "inf", "nan"])
def test_a_limit_that_is_no_size_is_refused(limit, monkeypatch):
    monkeypatch.setenv("BENCHBOOK_CACHE_GB", limit)
    with pytest.raises(BadInput, match="BENCHBOOK_CACHE_GB must be a number"):
        configured()


def test_an_unwritable_cache_costs_only_a_note(fetch_or_make, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BENCHBOOK_CACHE", str(tmp_path / "file/cache"))
    (note,) = fetch_or_make().notes
    assert "did not keep" in note
