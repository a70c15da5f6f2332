"""The cache of exported and converted models."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import benchbook as bb
from benchbook._models.convert.cache import Cache
from benchbook._models.loaders.torch_digest import digest
from benchbook._models.loaders.torch_model import TorchModel

KEYS = [letter * 64 for letter in "abcd"]
NET = """
import os, torch

def make():
    layer = torch.nn.Linear(8, 8)
    torch.nn.init.constant_(layer.bias, float(os.environ["BIAS"]))
    return layer, torch.ones(2, 8)
"""


@pytest.fixture
def hit():
    def run(model, engines="ort-int8", **options):
        result = bb.run(model, engines, budget=0.02, processes=1, **options)
        assert (result.table["status"] == "ok").all()
        return "from the cache" in str(result)

    return run


def stored(cache, key, folder, content=b"weights" * 1000):
    (folder / "m.onnx").write_bytes(b"graph")
    (folder / "m.onnx.data").write_bytes(content)
    return cache.store(key, folder / "m.onnx", ["a note"])


def test_an_export_is_kept_for_its_weights_and_shapes(hit, tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(NET)
    model = f"{tmp_path}/net.py:make"
    monkeypatch.setenv("BIAS", "1")
    assert [hit(model, "ort"), hit(model, "ort")] == [False, True]
    assert not hit(model, "ort", dims={"batch": 3})
    monkeypatch.setenv("BIAS", "2")
    assert not hit(model, "ort")


def test_a_conversion_is_kept_for_its_file_libraries_and_calibration(
    hit, dense, write_model, tmp_path, monkeypatch
):
    assert [hit(dense), hit(dense)] == [False, True]
    for seed, found in ((0, False), (0, True), (1, False)):
        np.savez(tmp_path / "x.npz", x=np.random.default_rng(seed).random((20, 1, 64)))
        assert hit(dense, inputs=tmp_path / "x.npz", calibrate=True) == found
    graph = "(float[batch, 64] x) => (float[batch, 64] y) { y = MatMul(x, w) }"
    assert not hit(write_model(graph, "dense/net.onnx", w=np.eye(64)))
    (about := tmp_path / "site/onnxscript-9.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: onnxscript\nVersion: 9\n")
    monkeypatch.syspath_prepend(about.parent)
    assert not hit(dense)


def test_float16_is_checked_for_overflow_on_each_runs_values(write_model, rows, tmp_path):
    model = write_model("(float[1] x) => (float[1] y) { a = Mul(x, k) y = Div(a, k) }", k=300)
    for value, status in ((1, 0), (300, 1)):
        np.save(tmp_path / "x.npy", [value])
        rows(model, "--engines", "ort-fp16", "--inputs", tmp_path / "x.npy", status=status)


def test_a_cached_form_is_still_checked_and_a_damaged_one_rebuilt(hit, dense, rows, cache):
    hit(dense)
    (row,) = rows(dense, "--engines", "ort-int8", "--tolerance", 1e-6, status=1)
    assert row["status"] == "mismatch"
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-2000])
    assert [hit(dense), hit(dense)] == [False, True]


@given(st.randoms(), st.booleans())
def test_damage_anywhere_is_a_miss_or_harmless(random, cut):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        cache = Cache(Path(one, "cache"), 10**6)
        stored(cache, KEYS[0], Path(one), b"weights")
        (entry,) = cache.folder.iterdir()
        content = bytearray(entry.read_bytes())
        content[at := random.randrange(len(content))] ^= 1 << random.randrange(8)
        entry.write_bytes(content[:at] if cut else content)
        notes = cache.fetch(KEYS[0], Path(two, "m.onnx"))
        found = {file.name: file.read_bytes() for file in Path(two).iterdir()}
    whole = ["a note"], {"m.onnx": b"graph", "m.onnx.data": b"weights"}
    assert (notes, found) in [(None, {}), whole]


def test_it_drops_the_least_recently_used_and_nothing_of_anothers(cache, tmp_path):
    kept = Cache(cache, 20_000)
    (cache / "thesis.zip").write_bytes(bytes(50_000))
    (left := cache / f"{KEYS[3]}.{'0' * 16}.partial").touch()
    os.utime(left, (0, 0))
    for age, key in enumerate(KEYS[:2]):
        stored(kept, key, tmp_path)
        os.utime(cache / f"{key}.zip", (age, age))
    assert kept.fetch(KEYS[0], tmp_path / "m.onnx") == ["a note"]
    stored(kept, KEYS[2], tmp_path)
    assert "larger than" in stored(kept, KEYS[3], tmp_path, bytes(30_000))
    assert sorted(os.listdir(cache)) == [f"{KEYS[0]}.zip", f"{KEYS[2]}.zip", "thesis.zip"]


def test_writers_that_race_or_are_killed_leave_only_whole_entries(cache, tmp_path, eventually):
    code = (
        "import sys; from pathlib import Path; from benchbook._models.convert.cache import Cache\n"
        "cache, path = Cache(Path(sys.argv[1]), 10**8), Path(sys.argv[2])\n"
        "path.write_bytes(path.parent.name.encode() * 10**6)\n"
        "while True: cache.store('a' * 64, path, [path.parent.name])"
    )
    for name in "xyz":
        (tmp_path / name).mkdir()
    writers = [
        subprocess.Popen([sys.executable, "-c", code, cache, tmp_path / n / "m"]) for n in "xy"
    ]
    try:
        eventually(lambda: any(cache.glob("*.zip")))
        for turn in range(200):
            (who,) = Cache(cache, 10**8).fetch(KEYS[0], tmp_path / "z/m")
            assert (tmp_path / "z/m").read_bytes() == who.encode() * 10**6
            if turn in (100, 190):
                writers[turn > 100].kill()
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()


def test_a_cache_that_is_off_or_unwritable_costs_nothing(dense, hit, cache, refusal, monkeypatch):
    monkeypatch.setenv("BENCHBOOK_CACHE_GB", "0")
    assert (hit(dense), os.listdir(cache)) == (False, [])
    monkeypatch.setenv("BENCHBOOK_CACHE_GB", "lots")
    assert "BENCHBOOK_CACHE_GB must be a number" in refusal(dense)
    monkeypatch.delenv("BENCHBOOK_CACHE_GB")
    monkeypatch.setenv("BENCHBOOK_CACHE", str(dense / "below a file"))
    assert "did not keep" in str(bb.run(dense, "ort-int8", budget=0.02))


def test_a_digest_follows_what_is_computed_and_not_the_inputs_values():
    def of(function, x=1.0):
        model = TorchModel(function, lambda module, given: module(given["x"]), [])
        return digest(model, {"x": np.full(2000, x, "f")})

    def closure(values):
        return lambda x: x * values

    weights, changed = torch.ones(2, 2000)
    changed[1000] = 2
    functions = [
        closure(weights),
        closure(changed),
        closure(weights.bfloat16()),
        closure(2),
        closure(3),
        lambda x: x * torch.from_numpy(weights.numpy() + 2),
        lambda x: x.exp() - x,
        lambda x: x - x.exp(),
        lambda x: x.sin() - x,
        lambda x: x[:5],
        lambda x: x[:6],
    ]
    assert len(set(map(of, functions)) - {None}) == len(functions)
    assert of(closure(weights)) == of(closure(weights.clone()), x=5)
    assert of(torch.nn.Sequential(torch.jit.script(torch.nn.ReLU()))) is None
