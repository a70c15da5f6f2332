"""What predict.py does on a machine that is unlike the one that wrote it."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import benchbook as bb
from benchbook._models.engines import RECIPES
from benchbook._models.inputs.batching import Batching
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.prepared import Preprocessing
from benchbook._models.quality.answer import Answer
from benchbook._models.tune.script import Script
from benchbook._ort.int8_probe import int8_overflows
from benchbook._ort.providers import is_real_device


@pytest.fixture
def load(dense, tmp_path):
    """Write the script for an engine, and return the errors that it prints as it loads."""
    import torch  # noqa: F401  Opening an ONNX file would keep it out of this process.

    model = Preparer(identify(dense), InputOptions(), tmp_path).prepared()

    def run(engine, guards_int8=False, under=()):
        path = tmp_path / "predict.py"
        script = Script(model, ["y"], RECIPES[engine], str(dense), 1, guards_int8=guards_int8)
        path.write_text(script.text())
        return subprocess.run([*under, sys.executable, "-O", path], capture_output=True).stderr

    return run


def test_int8_for_vnni_refuses_to_load_where_it_would_overflow(load):
    under = []
    if not int8_overflows():
        assert b"Traceback" not in load("ort-int8", guards_int8=True)
        if not shutil.which("valgrind"):
            pytest.skip("needs a CPU without VNNI, or valgrind, which offers one")
        under = ["valgrind", "--tool=none", "-q"]
    assert b"overflow on this CPU" in load("ort-int8", guards_int8=True, under=under)


def test_openvinos_int8_for_vnni_refuses_to_load_where_it_would_overflow(load):
    if platform.machine() != "x86_64":
        pytest.skip("only x86 overflows")
    if "avx512_vnni" in bb.machine().features:
        assert b"Traceback" not in load("openvino-int8", guards_int8=True)
    without_vnni = ["env", "ONEDNN_MAX_CPU_ISA=AVX2"]
    assert b"overflow on this CPU" in load("openvino-int8", guards_int8=True, under=without_vnni)


def test_a_cuda_script_does_not_run_on_the_cpu(load):
    assert (b"CUDA did not start" in load("ort-cuda")) != is_real_device("cuda")


@pytest.mark.parametrize("method", ["arrays", "strings", "text", "text by transformers", "image"])
def test_every_branch_of_the_template_defines_the_names_that_it_uses(method, dense, tmp_path):
    import torch  # noqa: F401

    model = Preparer(identify(dense), InputOptions(), tmp_path).prepared()
    if method != "arrays":
        names = [
            "PROMPT",
            "MAX_TOKENS",
            "CHECKED_TOKENS",
            "CUT_FROM",
            "PADDING",
            "MODE",
            "PIXELS",
            "TENSORS",
        ]
        preprocessing = Preprocessing(method, dict.fromkeys(names), "", tmp_path, model.reference)
        model = replace(model, preprocessing=preprocessing)
    for engine, recipe in RECIPES.items():
        script = Script(model, ["y"], recipe, "model", 1, guards_int8=True)
        (tmp_path / f"{engine}.py").write_text(script.text())
    for kind in ("labels", "tags"):
        answer = Answer(kind, "y", 64, {}, are_probabilities=False, threshold=0.0)
        in_batches = replace(
            script, model=replace(model, batching=Batching()), batch=8, answer=answer
        )
        (tmp_path / f"{kind}.py").write_text(in_batches.text())
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F82"]
    done = subprocess.run([*lint, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
