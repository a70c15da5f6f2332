"""What holds for all the built-in engines."""

import ast
import json
from pathlib import Path

import onnx
import pytest

import benchbook as bb
from benchbook._core.errors import Failure
from benchbook._models.engines import BUILT_IN


def test_the_list_says_what_each_absent_engine_needs(command, in_workers):
    in_workers("import sys; sys.modules['openvino'] = None; import os; os.environ['CXX'] = 'none'")
    listed = {row["name"]: row for row in json.loads(command("engines", "--json")[1])}
    assert list(listed) == list(BUILT_IN)
    assert all(row["available"] == (row["message"] is None) for row in listed.values())
    assert all(listed[name]["available"] for name in ("eager", "ort", "ort-int4", "paddle"))
    assert "'openvino' extra" in listed["openvino"]["message"]
    assert "C++ compiler" in listed["inductor"]["message"]
    if not bb.machine().gpus:
        assert all("cuda" in listed[name]["message"] for name in ("eager-cuda", "inductor-cuda"))


def test_no_other_part_names_an_engine():
    package = Path(bb.__file__).parent
    for path in [*package.glob("_models/**/*.py"), *package.glob("_measure/**/*.py")]:
        if path.parent.name != "engines":
            texts = {getattr(node, "value", None) for node in ast.walk(ast.parse(path.read_text()))}
            assert not texts & (BUILT_IN.keys() - {"paddle"}), path  # That is a format's name too.


@pytest.mark.parametrize("name", ["eager-bf16", "openvino-bf16"])
def test_bfloat16_is_unavailable_without_its_instructions(name, monkeypatch):
    features = "benchbook._models.engines.requirements.cpu_features"
    monkeypatch.setattr(features, lambda: ("avx512f", "avx512_bf16"))
    BUILT_IN[name].require()
    monkeypatch.setattr(features, lambda: ("avx512f",))
    with pytest.raises(bb.Unavailable, match="bfloat16 instructions"):
        BUILT_IN[name].require()


@pytest.mark.parametrize("wrong", [{"form": "gguf"}, {"load": 3}, {"tolerance": -1}])
def test_an_engine_is_checked_as_it_is_made(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        bb.Engine(**{"form": "onnx", "load": id} | wrong)


def test_every_real_model_passes_its_check_or_gets_a_short_cause(corpus, check, in_worker):
    files_before = sorted(corpus.glob("models/**/*"))
    passed = 0
    for path in corpus.glob("models/**/*.onnx"):
        if "needs_extensions" in path.name or len(onnx.load(path).graph.node) == 1:
            continue
        for engine_name in ("openvino", "ort-int4"):
            try:
                in_worker(check, path, engine_name)
            except Failure as failure:
                assert_short_cause(failure, path)
            else:
                passed += 1
    assert passed >= 8
    assert sorted(corpus.glob("models/**/*")) == files_before


def assert_short_cause(failure, path):
    assert failure.status != "killed", (path, failure.message)
    assert 0 < len(failure.message) < 500, path
